"""Monte Carlo batch normalisation (Teye, Azizpour and Smith 2018)."""

from dataclasses import dataclass
from itertools import chain, islice, repeat

from credibly.deep.core.drawn import Drawn, batch_statistics, norm_layers, stacked
from credibly.deep.core.problem import Problem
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
        size, rows = self._size(run.problem), run.problem.census.rows
        if not 2 <= size < rows:
            raise InputError(
                f"Batches of {size} from {rows} rows have no statistics that vary. Set batch_size "
                "to the one that the network was trained with, and give its training data."
            )

    def _solve(self, problem: Problem, run: Run) -> Solution:
        network, size, count = problem.network, self._size(problem), self.draws(problem.network)
        passes = chain.from_iterable(data.batches(size, True) for data in repeat(problem.data))
        draws = []
        for done, batch in enumerate(islice(passes, count)):
            run.progress("Batch statistics", done, count)
            draws.append(batch_statistics(network, norm_layers(network), {}, [batch]))
        likelihood = problem.with_noise().likelihood
        return sampled(self.name, Drawn(network, likelihood, count, stacked(draws)))
