"""The method `"chees"`."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import numpy as np

from credibly.common.options import check_choice, check_integer
from credibly.methods.mcmc import scouts
from credibly.methods.mcmc.chees_warmup import warm_up
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.lockstep import Lockstep, LockstepCrew
from credibly.methods.mcmc.metric import Floats
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.mcmc.warmup import Chains, first_chains
from credibly.methods.method import Run
from credibly.methods.target import Target
from credibly.results.result import Result

_FEWEST_CHAINS, _CHAINS_ON_A_CPU, _CHAINS_ON_AN_ACCELERATOR = 16, 128, 1024
_WORK_OF_ALL = 2e10  # of one gradient of every chain, which bounds the memory too
_SUPERCHAINS = (8, 7, 9, 6, 10, 5, 11, 12, 13, 4)
_ROUNDED_POINTS = 32


def _has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def many_chains_pay(target: Target) -> bool:
    """An accelerator moves them as fast as one, unless one fills it or can hold the others up."""
    is_light = target.work * _CHAINS_ON_A_CPU < _WORK_OF_ALL
    return _has_accelerator() and is_light and not target.may_stall


@dataclass(frozen=True, kw_only=True)
class ChEES(Sampler):
    """Hamiltonian Monte Carlo on many short chains in lockstep, judged by nested R-hat.

    Attributes:
        chains: By default 128 on a CPU, and up to 1,024 on an accelerator.
        precision: `"float32"` computes the model's arrays in it, which most GPUs do far faster. The
            verdict then checks that rounding has not spoilt the acceptance step.
    """

    name: ClassVar[str] = "chees"
    _fewest_draws: ClassVar[int] = 16

    chains: Any = None
    max_evaluations: int = 20_000_000
    precision: str = "float64"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("precision", self.precision, ("float64", "float32"))

    def _check_chains(self) -> None:
        if self.chains is not None:
            check_integer("chains", self.chains, 2, 65_536)

    @property
    def _superchains(self) -> int:
        """How many groups there are of chains that share a start."""
        return next((n for n in _SUPERCHAINS if self.chains % n == 0), self.chains)

    def _solve(self, target: Target, run: Run) -> Result:
        most = _CHAINS_ON_AN_ACCELERATOR if _has_accelerator() else _CHAINS_ON_A_CPU
        affordable = np.clip(
            2 ** int(np.log2(_WORK_OF_ALL / (target.work + 1))), _FEWEST_CHAINS, most
        )
        return Sampler._solve(replace(self, chains=int(self.chains or affordable)), target, run)

    def _crew(self, target: Target, seed: int) -> Crew:
        program: Any = Lockstep(target, self.chains, self.precision)
        return LockstepCrew(program, seed)

    def _warm_up(self, crew: Any, run: Run) -> Chains:
        starts = first_chains(Crew(crew.program.single, run.seed), run, self._superchains)
        each = self.chains // self._superchains
        positions, step_sizes = (
            np.repeat(x, each, axis=0) for x in (starts.positions, starts.step_sizes)
        )
        return warm_up(
            crew, replace(starts, positions=positions, step_sizes=step_sizes), run.progress
        )

    def _search(
        self, crew: Any, chains: Chains, visited: Floats, log_densities: Floats
    ) -> scouts.Findings:
        with Crew(crew.program.single, crew.seed) as single:
            return scouts.search(single, chains, visited, log_densities)

    def _notes(self, crew: Any, chains: Chains) -> dict[str, Any]:
        notes: dict[str, Any] = {"superchains": self._superchains}
        if self.precision == "float32":
            every = np.s_[:: max(self.chains // _ROUNDED_POINTS, 1)]
            rounded = crew.program.swarm_at(chains.positions, chains.metric).log_densities[every]
            errors = rounded - crew.program.evaluate(chains.positions[every])[0]
            notes["rounding"] = float(np.nan_to_num(errors.std(), nan=np.inf))
        return notes
