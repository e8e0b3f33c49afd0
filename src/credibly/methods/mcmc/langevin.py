"""The Langevin transition, with and without its correction (Roberts and Tweedie 1996)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from credibly.methods.mcmc.hastings import MOST_STEPS, diffuse
from credibly.methods.mcmc.kernel import LogDensityAndGradient, Point, Stride, Transition, Uniforms

_TIME = 6.0  # for about 0.8 effective draws in a draw, on a normal target
_BLOWN_UP = 1e12


def _log_hastings(noise: jax.Array, noise_back: jax.Array) -> jax.Array:
    return (noise - noise_back) @ (noise + noise_back) / 2


@dataclass(frozen=True)
class Langevin:
    """The kernel behind `"mala"`, and if not `adjusted` behind `"ula"`."""

    adjusted: bool = True
    uses_gradient = True
    max_effort = MOST_STEPS

    def best_acceptance(self, size: int) -> float:
        """Roberts and Rosenthal (1998)."""
        return 0.574

    def step(
        self,
        target: LogDensityAndGradient,
        point: Point,
        *,
        normals: jax.Array,
        uniforms: Uniforms,
        stride: Stride,
    ) -> tuple[Point, Transition, Uniforms]:
        def propose(here: Point, noise: jax.Array) -> tuple[Point, jax.Array]:
            half = stride.step_size / 2
            position = here.position + stride.step_size * (half * here.gradient + noise)
            log_density, gradient = target(position)
            noise_back = -noise - half * (here.gradient + gradient)
            log_hastings = _log_hastings(noise, noise_back)
            log_ratio = log_density - here.log_density + log_hastings
            if not self.adjusted:  # only a step that has blown up is refused
                is_sound = jnp.isfinite(log_ratio) & (jnp.abs(log_hastings) < _BLOWN_UP)
                log_ratio = jnp.where(is_sound, 0.0, -jnp.inf)
            return Point(position, gradient, log_density), log_ratio

        point, transition, uniforms = diffuse(propose, point, uniforms, stride, _TIME)
        if not self.adjusted:
            transition = transition._replace(diverging=transition.acceptance_rate < 1)
        return point, transition, uniforms
