"""The method `"hmc"`."""

from dataclasses import dataclass
from typing import ClassVar

from credibly.common.options import check_fraction, check_integer
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.funnel import tuned_chains
from credibly.methods.mcmc.hamiltonian import Hamiltonian
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.mcmc.warmup import Chains
from credibly.methods.method import Run


@dataclass(frozen=True, kw_only=True)
class HMC(Sampler):
    """Hamiltonian Monte Carlo, tuned as `NUTS` is. It takes that method's first three options.

    Attributes:
        target_accept: The mean acceptance rate to tune the step size for.
        steps: The leapfrog steps of every trajectory. By default their number is tuned, and varies.
    """

    name: ClassVar[str] = "hmc"

    target_accept: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None:
            check_integer("steps", self.steps, 1, 100_000)
        if self.target_accept is not None:
            check_fraction("target_accept", self.target_accept)

    @property
    def _kernel(self) -> Hamiltonian:
        return Hamiltonian(self.steps and int(self.steps))

    def _warm_up(self, crew: Crew, run: Run) -> Chains:
        return tuned_chains(crew, run, self.chains, self.target_accept)
