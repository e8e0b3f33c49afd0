"""The random-walk Metropolis transition."""

from dataclasses import dataclass

import jax

from credibly.methods.mcmc.hastings import MOST_STEPS, diffuse
from credibly.methods.mcmc.kernel import LogDensityAndGradient, Point, Stride, Transition, Uniforms

_TIME = 20.0  # for about 0.8 effective draws in a draw, on a normal target


@dataclass(frozen=True)
class RandomWalk:
    """The kernel behind `"metropolis"`."""

    uses_gradient = False
    max_effort = MOST_STEPS

    def best_acceptance(self, size: int) -> float:
        """From 0.44 in one dimension to 0.234 in many (Gelman, Roberts and Gilks 1996)."""
        return 0.234 + 0.206 / size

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
            position = here.position + stride.step_size * noise
            log_density, gradient = target(position)
            return Point(position, gradient, log_density), log_density - here.log_density

        return diffuse(propose, point, uniforms, stride, _TIME)
