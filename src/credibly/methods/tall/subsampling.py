"""The method `"subsampling"` (Quiroz, Kohn, Villani and Tran 2019)."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from credibly.methods.mcmc.kernel import UNEVALUATED, choose
from credibly.methods.mcmc.program import Segment
from credibly.methods.tall.estimator import Estimator
from credibly.methods.tall.program import Estimate, Noise, State, Visit
from credibly.methods.tall.sampler import TallSampler

_WALK = 2.38  # over the root of the dimension (Roberts, Gelman and Gilks 1997)
_LEAST_ACCEPT, _LEAST_STEP_SIZE = 0.25, 0.02


@dataclass(frozen=True, kw_only=True)
class Subsampling(TallSampler):
    """Metropolis-Hastings on an estimate of the likelihood from a batch of rows.

    Attributes:
        chains: The number of chains.
        draws: The draws of each chain. By default, as many as the verdict needs.
        max_evaluations: Without `draws`, the batches after which sampling stops.
        batch_size: The rows in a batch. By default, enough to make the noise small.
    """

    name: ClassVar[str] = "subsampling"
    _uses_gradient: ClassVar[bool] = False

    @staticmethod
    def _step(
        estimate: Estimate, state: State, noise: Noise, step_size: jax.Array
    ) -> tuple[State, Visit]:
        """Two proposals take turns. One keeps Laplace's approximation, and at a step size of 1 is
        a fresh draw of it. The other is a random walk, which gets out of a heavier tail.
        """
        here = state.position
        kept = jnp.where(noise.is_odd, jnp.sqrt(1 - step_size**2), 1.0)
        spread = step_size * jnp.where(noise.is_odd, 1.0, _WALK / np.sqrt(len(here)))
        there = kept * here + spread * noise.normals
        hastings = jnp.where(noise.is_odd, jnp.sum(there**2 - here**2) / 2, 0.0)
        # The first step only gives the start an estimate, which the chain then keeps.
        is_first = state.log_density <= UNEVALUATED
        there = choose(is_first, here, there)
        log_density, variance = estimate(there)
        log_density -= variance / 2  # so that its exponential is nearly unbiased
        rate = jnp.exp(jnp.minimum(log_density - state.log_density + hastings, 0.0))
        rate = jnp.where(jnp.isfinite(log_density), rate, 0.0)
        is_accepted = (noise.uniform < rate) | is_first
        state = choose(is_accepted, State(there, state.memory, log_density), state)
        return state, Visit(state.position, jnp.zeros_like(here), state.log_density, rate)

    def _first_step_size(self) -> float:
        return 1.0

    def _better_step_size(self, step_size: float, segment: Segment, estimator: Estimator) -> float:
        if segment.statistic("acceptance_rate").mean() >= _LEAST_ACCEPT:
            return step_size
        return max(step_size / 2, _LEAST_STEP_SIZE)

    def _steps_per_draw(self, step_size: float) -> float:
        return 2 * np.ceil(2 / step_size**2)
