"""The method `"sghmc"` (Chen, Fox and Guestrin 2014), with control variates."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from credibly.methods.tall.langevin import Langevin
from credibly.methods.tall.program import Estimate, Noise, State, Visit

_FRICTION = 1.0


@dataclass(frozen=True, kw_only=True)
class SGHMC(Langevin):
    """Stochastic gradient Hamiltonian Monte Carlo, for models with many rows.

    Attributes:
        chains: The number of chains.
        draws: The draws of each chain. By default, as many as the verdict needs.
        max_evaluations: Without `draws`, the batches after which sampling stops.
        batch_size: The rows in a batch. By default, enough to make the noise small.
        step_size: In coordinates where Laplace's approximation is a standard normal, so it must
            be under 2. By default 1.1, and less where noise or skew would cause a bias.
    """

    name: ClassVar[str] = "sghmc"
    _step_sizes: ClassVar[tuple[float, float]] = (0.03, 1.1)

    @staticmethod
    def _step(
        estimate: Estimate, state: State, noise: Noise, step_size: jax.Array
    ) -> tuple[State, Visit]:
        """Friction acts halfway along (BAOAB, Leimkuhler and Matthews 2013): exact on a normal."""
        log_density, gradient = estimate(state.position)
        pushed, kept = state.memory + step_size * gradient, jnp.exp(-_FRICTION * step_size)
        momentum = kept * pushed + jnp.sqrt(1 - kept**2) * noise.normals
        moved = State(state.position + step_size * (pushed + momentum) / 2, momentum, log_density)
        return moved, Visit(state.position, gradient, log_density)
