"""The method `"sgld"` (Welling and Teh 2011), with control variates (Baker et al. 2019)."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp

from credibly.methods.tall.langevin import Langevin
from credibly.methods.tall.program import Estimate, Noise, State, Visit


@dataclass(frozen=True, kw_only=True)
class SGLD(Langevin):
    """Stochastic gradient Langevin dynamics, for models with many rows.

    Attributes:
        chains: The number of chains.
        draws: The draws of each chain. By default, as many as the verdict needs.
        max_evaluations: Without `draws`, the batches after which sampling stops.
        batch_size: The rows in a batch. By default, enough to make the noise small.
        step_size: In coordinates where Laplace's approximation is a standard normal, so it must
            be under 2. By default 1, and less where noise or skew would cause a bias.
    """

    name: ClassVar[str] = "sgld"
    _step_sizes: ClassVar[tuple[float, float]] = (0.01, 1.0)

    @staticmethod
    def _step(
        estimate: Estimate, state: State, noise: Noise, step_size: jax.Array
    ) -> tuple[State, Visit]:
        """Two steps share each noise (Leimkuhler and Matthews 2013): exact on a normal."""
        log_density, gradient = estimate(state.position)
        kick = jnp.sqrt(step_size / 2) * (state.memory + noise.normals)
        moved = State(state.position + step_size * gradient + kick, noise.normals, log_density)
        return moved, Visit(state.position, gradient, log_density)
