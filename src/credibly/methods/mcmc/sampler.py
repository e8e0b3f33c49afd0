"""What every sampler is: the options of its chains, and the parts that the driver runs."""

from dataclasses import dataclass
from typing import Any, ClassVar

from credibly.common.options import check_integer
from credibly.methods.mcmc import scouts
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.driver import sample
from credibly.methods.mcmc.metric import Floats
from credibly.methods.mcmc.warmup import Chains
from credibly.methods.method import Run
from credibly.methods.target import Target
from credibly.modeling.protocols import Differentiable
from credibly.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Sampler:
    name: ClassVar[str]
    needs: ClassVar[type] = Differentiable
    _most_chains: ClassVar[int] = 1024

    chains: int = 4
    draws: int | None = None
    max_evaluations: int = 2_000_000

    def __post_init__(self) -> None:
        check_integer("chains", self.chains, 1, self._most_chains)
        check_integer("max_evaluations", self.max_evaluations, 1)
        if self.draws is not None:
            check_integer("draws", self.draws, 1)

    def _program(self, target: Target) -> Any:
        """What moves the chains: a `Program`, or else a `Mover`."""
        raise NotImplementedError

    def _warm_up(self, crew: Crew, run: Run) -> Chains:
        """Chains that are in the posterior, and tuned. A resumed run skips it."""
        raise NotImplementedError

    def _search(
        self, crew: Crew, chains: Chains, visited: Floats, log_densities: Floats
    ) -> scouts.Findings:
        return scouts.search(crew, chains, visited, log_densities)

    def _notes(self, crew: Crew, chains: Chains) -> dict[str, Any]:
        """More for the result's record."""
        return {}

    def _solve(self, target: Target, run: Run) -> Result:
        return sample(self, target, run)
