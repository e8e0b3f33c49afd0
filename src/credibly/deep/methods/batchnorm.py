"""Monte Carlo batch normalisation (Teye, Azizpour and Smith 2018)."""

from dataclasses import dataclass

import torch

from credibly.deep.core.drawn import Drawn, batch_statistics, norm_layers, stacked
from credibly.deep.core.problem import Problem
from credibly.deep.core.randomness import generator
from credibly.deep.methods.method import PostHoc, Sampling, Solution, sampled
from credibly.deep.training.run import Run
from credibly.errors import InputError

_BATCH_SIZE = 32


@dataclass(frozen=True, kw_only=True)
class BatchNorm(Sampling, PostHoc):
    """Each draw normalises by one batch of training rows, whatever rows it then predicts."""

    name = "batchnorm"

    def _size(self, problem: Problem) -> int:
        return problem.data.size_for(self.batch_size, _BATCH_SIZE)

    def check(self, run: Run) -> None:
        if not norm_layers(run.problem.network):
            raise InputError(
                "The module has no batch normalisation with running statistics, so every draw "
                'would be the same. Use "laplace".'
            )
        size, rows = self._size(run.problem), run.problem.census.rows_by_rank
        if not all(run.problem.ranks.gathered(2 <= size < min(rows))):
            raise InputError(
                f"Batches of {size} from {min(rows)} rows have no statistics that vary. Set "
                "batch_size to the one that the network was trained with, and give its "
                "training data."
            )

    def _solve(self, problem: Problem, run: Run) -> Solution:
        network, size, count = problem.network, self._size(problem), self.draws(problem.network)
        ranks, layers, batches = problem.ranks, norm_layers(network), problem.data.endless(size)
        rows = torch.tensor(run.problem.census.rows_by_rank, dtype=torch.float64)
        owners = torch.multinomial(rows, count, True, generator=generator(run.seed, "owners"))
        draws = []
        with ranks.failing_together():
            for done, owner in enumerate(owners.tolist()):
                run.progress("Batch statistics", done, count)
                own = [next(batches)] if owner == ranks.rank else []
                draws.append(batch_statistics(network, layers, {}, own))
        stacks = stacked(draws)
        for stack in stacks.values():
            stack[owners != ranks.rank] = 0
            ranks.add_up([stack])
        likelihood = problem.with_noise().likelihood
        return sampled(self.name, Drawn(network, likelihood, count, stacks))
