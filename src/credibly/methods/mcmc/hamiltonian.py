"""The Hamiltonian transition of a set length (Duane, Kennedy, Pendleton and Roweth 1987)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.methods.mcmc.hastings import accept_or_stay, steps_within
from credibly.methods.mcmc.kernel import (
    DIVERGENCE,
    LogDensityAndGradient,
    Point,
    Stride,
    Transition,
    Uniforms,
)

# Trajectories of a third of this time up to all of it suit both means and tails of a normal.
_TIME, _SHORTEST = 2.7, 1 / 3
_SHARE_OF_NUTS = 0.75
_JITTER = 0.15  # of the step size, so that no orbit closes every time


def leapfrog(
    target: LogDensityAndGradient,
    point: Point,
    momentum: jax.Array,
    step_size: jax.Array,
    steps: jax.Array,
) -> tuple[Point, jax.Array]:
    def advance(_: jax.Array, state: tuple[Point, jax.Array]) -> tuple[Point, jax.Array]:
        point, momentum = state
        momentum += step_size / 2 * point.gradient
        position = point.position + step_size * momentum
        log_density, gradient = target(position)
        return Point(position, gradient, log_density), momentum + step_size / 2 * gradient

    return lax.fori_loop(jnp.int64(0), steps, advance, (point, momentum))


def _kinetic(momentum: jax.Array) -> jax.Array:
    return momentum @ momentum / 2


@dataclass(frozen=True)
class Hamiltonian:
    """The kernel behind `"hmc"`. Without `steps`, their number is random."""

    steps: int | None = None
    uses_gradient = True

    @property
    def max_effort(self) -> int:
        return self.steps or 1023

    def best_acceptance(self, size: int) -> float:
        return 0.8

    def effort_for(self, steps: float) -> int:
        """The longest trajectory that takes the place of one of this many steps in NUTS."""
        return round(_SHARE_OF_NUTS * steps)

    def step(
        self,
        target: LogDensityAndGradient,
        point: Point,
        *,
        normals: jax.Array,
        uniforms: Uniforms,
        stride: Stride,
    ) -> tuple[Point, Transition, Uniforms]:
        jitter, uniforms = uniforms.next()
        share, uniforms = uniforms.next()
        step_size, steps = stride.step_size * (1 + _JITTER * (2 * jitter - 1)), stride.most
        if self.steps is None:
            longest = steps_within(stride, _TIME / stride.step_size + 0.5)
            steps = lax.ceil(longest * (1 - (1 - _SHORTEST) * share)).astype(np.int64)
        proposal, momentum = leapfrog(target, point, normals, step_size, steps)
        energy = _kinetic(normals) - point.log_density
        log_ratio = energy + proposal.log_density - _kinetic(momentum)
        point, chance, uniforms = accept_or_stay(point, proposal, log_ratio, uniforms)
        return point, Transition(chance, steps, ~(log_ratio > -DIVERGENCE), energy), uniforms
