"""The No-U-Turn transition (Hoffman and Gelman 2014), with multinomial sampling (Betancourt 2017).

The tree is built without recursion. Its leaves are numbered from 0 in the order of their making,
and a stack holds, for each height, the finished subtree that waits for its sibling. Leaf `n`
completes one subtree for each trailing 1 in the binary form of `n`. When the trajectory doubles,
its old half waits on the stack like any other subtree, so one piece of code checks every U-turn.

A trajectory that turns before it has `stride.least` steps is completed to that length, and ends.
Whether a tree of that size holds a U-turn does not depend on which of its leaves was the start, so
the transition stays reversible.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.methods.mcmc.kernel import (
    DIVERGENCE,
    LogDensityAndGradient,
    Point,
    Stride,
    Transition,
    Uniforms,
    choose,
    dot_products,
    read_row,
    write_row,
)

_LARGEST_LOG_WEIGHT = 600.0  # reached only on the way in from the tails; keeps sums finite


class _End(NamedTuple):
    position: jax.Array
    momentum: jax.Array
    gradient: jax.Array


class _Span(NamedTuple):
    """The momenta of a subtree."""

    first: jax.Array
    last: jax.Array
    total: jax.Array


class _Growth(NamedTuple):
    """The half of the trajectory that is being built."""

    end: _End
    proposal: Point
    weight: jax.Array
    stack: jax.Array
    leaves: jax.Array
    height: jax.Array  # of the last subtree that was checked
    turning: jax.Array
    diverging: jax.Array
    acceptance: jax.Array
    uniforms: Uniforms


class _Trajectory(NamedTuple):
    growth: _Growth
    other_end: _End
    step_size: jax.Array  # its sign is the direction of growth
    sample: Point
    weight: jax.Array


def _is_turning(earlier: _Span, later: _Span) -> jax.Array:
    """The criterion on the joined tree, and Stan's two more across the seam."""
    whole = earlier.total + later.total
    to_seam = earlier.total + later.first
    from_seam = earlier.last + later.total
    spans = [whole, whole, to_seam, to_seam, from_seam, from_seam]
    ends = [earlier.first, later.last, earlier.first, later.first, earlier.last, later.last]
    return reduce(lax.min, dot_products(spans, ends)) <= 0


def _join_subtrees(
    stack: jax.Array, leaf: jax.Array, momentum: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Joins the subtrees that `leaf` completes. Returns the stack, the height, and a U-turn."""
    Joining = tuple[jax.Array, jax.Array, jax.Array, jax.Array]

    def has_sibling(state: Joining) -> jax.Array:
        _, _, height, turning = state
        return ((leaf >> height) & 1 == 1) & ~turning

    def join(state: Joining) -> Joining:
        first, total, height, _ = state
        earlier = _Span(*read_row(stack, height))
        turning = _is_turning(earlier, _Span(first, momentum, total))
        return earlier.first, earlier.total + total, height + 1, turning

    start = (momentum, momentum, jnp.int64(0), jnp.bool_(False))
    first, total, height, turning = lax.while_loop(has_sibling, join, start)
    return write_row(stack, height, jnp.stack([first, momentum, total])), height, turning


def _goes_on(growth: _Growth, stride: Stride) -> jax.Array:
    return ~(growth.diverging | (growth.turning & (growth.leaves > stride.least)))


def _add_leaf(
    target: LogDensityAndGradient, step_size: jax.Array, energy: jax.Array, growth: _Growth
) -> _Growth:
    position, momentum, gradient = growth.end
    momentum += step_size / 2 * gradient
    position += step_size * momentum
    log_density, gradient = target(position)
    momentum += step_size / 2 * gradient

    log_weight = energy + log_density - momentum @ momentum / 2
    diverging = ~((log_weight > -DIVERGENCE) & (log_weight < jnp.inf))  # NaN diverges too
    weight = lax.select(diverging, 0.0, lax.exp(lax.min(log_weight, _LARGEST_LOG_WEIGHT)))
    total = growth.weight + weight
    uniform, uniforms = growth.uniforms.next()
    leaf = Point(position, gradient, log_density)
    stack, height, turning = _join_subtrees(growth.stack, growth.leaves, momentum)
    return _Growth(
        end=_End(position, momentum, gradient),
        proposal=choose(uniform * total < weight, leaf, growth.proposal),
        weight=total,
        stack=stack,
        leaves=growth.leaves + 1,
        height=height,
        turning=growth.turning | turning,
        diverging=diverging,
        acceptance=growth.acceptance + lax.min(weight, 1.0),
        uniforms=uniforms,
    )


def _double(
    target: LogDensityAndGradient, stride: Stride, energy: jax.Array, old: _Trajectory
) -> _Trajectory:
    growth = old.growth
    direction, uniforms = growth.uniforms.next()
    end, other_end, step_size = choose(
        direction < 0.5,
        (growth.end, old.other_end, old.step_size),
        (old.other_end, growth.end, -old.step_size),
    )
    total = read_row(growth.stack, growth.height)[2]
    stack = write_row(
        growth.stack, growth.height, jnp.stack([other_end.momentum, end.momentum, total])
    )
    leaves = 2 * growth.leaves
    new = lax.while_loop(
        lambda growth: (growth.leaves < leaves) & _goes_on(growth, stride),
        lambda growth: _add_leaf(target, step_size, energy, growth),
        growth._replace(end=end, weight=jnp.float64(0), stack=stack, uniforms=uniforms),
    )

    # A U-turn of the whole ends the trajectory; only one within the new half rules that half out.
    usable = ((new.height > growth.height) | (growth.leaves <= stride.least)) & ~new.diverging
    uniform, uniforms = new.uniforms.next()
    sample = choose(usable & (uniform * old.weight < new.weight), new.proposal, old.sample)
    new = new._replace(uniforms=uniforms)
    return _Trajectory(new, other_end, step_size, sample, old.weight + new.weight)


@dataclass(frozen=True)
class NoUTurn:
    """The kernel behind `"nuts"`."""

    max_depth: int
    uses_gradient = True

    @property
    def max_effort(self) -> int:
        return 2**self.max_depth - 1

    def best_acceptance(self, size: int) -> float:
        return 0.8

    def effort_for(self, steps: float) -> int:
        """The least effort that makes a trajectory this long."""
        return int(2 ** np.ceil(np.log2(steps))) - 1

    def step(
        self,
        target: LogDensityAndGradient,
        point: Point,
        *,
        normals: jax.Array,
        uniforms: Uniforms,
        stride: Stride,
    ) -> tuple[Point, Transition, Uniforms]:
        energy = normals @ normals / 2 - point.log_density
        start = _End(point.position, normals, point.gradient)
        root = _Growth(
            end=start,
            proposal=point,
            weight=jnp.float64(0),
            stack=lax.broadcast(normals, (self.max_depth + 1, len(_Span._fields))),
            leaves=jnp.int64(1),
            height=jnp.int64(0),
            turning=jnp.bool_(False),
            diverging=jnp.bool_(False),
            acceptance=jnp.float64(0),
            uniforms=uniforms,
        )
        trajectory = lax.while_loop(
            lambda trajectory: (
                (trajectory.growth.leaves <= stride.most) & _goes_on(trajectory.growth, stride)
            ),
            lambda trajectory: _double(target, stride, energy, trajectory),
            _Trajectory(root, start, stride.step_size, point, jnp.float64(1)),
        )
        growth = trajectory.growth
        steps = growth.leaves - 1
        transition = Transition(growth.acceptance / steps, steps, growth.diverging, energy)
        return trajectory.sample, transition, growth.uniforms
