"""The method `"nuts"`."""

from dataclasses import dataclass
from typing import ClassVar

from credibly.common.options import check_fraction, check_integer
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.funnel import tuned_chains
from credibly.methods.mcmc.no_u_turn import NoUTurn
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.mcmc.warmup import Chains
from credibly.methods.method import Run


@dataclass(frozen=True, kw_only=True)
class NUTS(Sampler):
    """The No-U-Turn sampler, with a metric that is fitted to draws and gradients.

    Attributes:
        chains: The number of chains.
        draws: The draws of each chain. By default, as many as the verdict needs.
        max_evaluations: Without `draws`, the gradient evaluations after which sampling stops.
        target_accept: The mean acceptance rate to tune the step size for. By default 0.9, and
            higher if the warm-up diverges.
        max_depth: A trajectory doubles at most this many times.
    """

    name: ClassVar[str] = "nuts"

    target_accept: float | None = None
    max_depth: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("max_depth", self.max_depth, 1, 20)
        if self.target_accept is not None:
            check_fraction("target_accept", self.target_accept)

    @property
    def _kernel(self) -> NoUTurn:
        return NoUTurn(int(self.max_depth))

    def _warm_up(self, crew: Crew, run: Run) -> Chains:
        return tuned_chains(crew, run, self.chains, self.target_accept)
