"""The Metropolis-Hastings rule, and draws that are each many small steps of it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.methods.mcmc.kernel import Point, Stride, Transition, Uniforms, choose

MOST_STEPS = 4095

Propose = Callable[[Point, jax.Array], tuple[Point, jax.Array]]
"""From a point and normal noise to a proposal, and the log of the ratio that accepts it."""


def chance_of(log_ratio: jax.Array) -> jax.Array:
    """Of acceptance. A density that is NaN or infinite has none."""
    return lax.select(log_ratio < np.inf, lax.exp(lax.min(log_ratio, 0.0)), 0.0)


def accept_or_stay(
    point: Any, proposal: Any, log_ratio: jax.Array, uniforms: Uniforms
) -> tuple[Any, jax.Array, Uniforms]:
    chance, (uniform, uniforms) = chance_of(log_ratio), uniforms.next()
    return choose(uniform < chance, proposal, point), chance, uniforms


def steps_within(stride: Stride, wanted: jax.Array) -> jax.Array:
    """`wanted` may be infinite."""
    return lax.min(lax.max(lax.min(wanted, 1e9).astype(np.int64), stride.least), stride.most)


def diffuse(
    propose: Propose, point: Point, uniforms: Uniforms, stride: Stride, time: float
) -> tuple[Point, Transition, Uniforms]:
    """Steps until their squared sizes add up to `time`, so that each draw is worth keeping."""

    def advance(_: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        point, chances, uniforms = state
        noise, uniforms = uniforms.normals(len(point.position))
        point, chance, uniforms = accept_or_stay(point, *propose(point, noise), uniforms)
        return point, chances + chance, uniforms

    steps = steps_within(stride, time / stride.step_size**2 + 1)
    start = (point, jnp.float64(0), uniforms)
    point, chances, uniforms = lax.fori_loop(jnp.int64(0), steps, advance, start)
    return (
        point,
        Transition(chances / steps, steps, jnp.bool_(False), jnp.float64(np.nan)),
        uniforms,
    )
