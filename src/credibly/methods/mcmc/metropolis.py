"""The method `"metropolis"`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from credibly.methods.mcmc.program import Program
from credibly.methods.mcmc.random_walk import RandomWalk
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.mcmc.sweep import Sweep
from credibly.methods.mcmc.user_moves import Proposed
from credibly.methods.target import Target
from credibly.modeling.arguments import check_function
from credibly.modeling.protocols import Density


@dataclass(frozen=True, kw_only=True)
class Metropolis(Sampler):
    """Metropolis-Hastings, which needs no gradient. A draw is several steps.

    Attributes:
        proposal: `proposal(params, rng)` returns a dict of proposed values on the natural scale,
            and log q(old | new) - log q(new | old). It is any Python code, and gets NumPy arrays
            and a NumPy generator. By default, a random walk that learns its covariance.
    """

    name: ClassVar[str] = "metropolis"
    needs: ClassVar[type] = Density
    _moves_discrete: ClassVar[bool] = True

    proposal: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.proposal is not None:
            check_function(self.proposal, "proposal")

    @property
    def _kernel(self) -> RandomWalk:
        return RandomWalk()

    def _program(self, target: Target) -> Program:
        if self.proposal is None:
            return Program(self._kernel, target)
        move = Proposed(target, tuple(target.model.layout.shapes), self.proposal)
        return Sweep([move], target, partial(self._program, target))
