"""A linear model's log likelihood, with its gradient in closed form (Koopman and Shephard 1992).

A square root has no derivative where its covariance is singular, though the likelihood has one.
This backward pass needs none, and is also quicker than differentiating the filter.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from credibly.statespace.backward import Link, linked
from credibly.statespace.linear import LinearGaussian, Matrices, matrices_at
from credibly.statespace.recursion import Update, rooted, updates
from credibly.statespace.series import to_trace


class _Later(NamedTuple):
    """How the log likelihood of the rows from some time on depends on the mean predicted for it.

    Attributes:
        rooted: The slope and the curvature times the predicted root. After a diffuse start that
            product would keep no digits, so it has a recursion of its own.
    """

    slope: Any
    curvature: Any
    rooted: tuple[Any, Any] | None


def _outer(first: jax.Array, second: jax.Array) -> jax.Array:
    return first[:, None] * second


def _back(
    later: _Later, transition: Any, observation: Any, found: Update, link: Link | None
) -> tuple[_Later, dict[str, jax.Array]]:
    """Over one row and the transition that follows it, with their shares of the gradient.

    In Koopman and Shephard's letters, `later` is r and N, and the row's slope and curvature are u
    and D. By Fisher's identity a matrix's share is the smoothed mean of its noise's score times
    the state: r x' - N T P for the transition and u x' - K' (I - T' N T P) for the observation,
    with x the smoothed mean, P the filtered covariance and K the gain.
    """
    *_, gain, whitener, surprise = found
    slope, curvature = later.slope @ transition, transition.T @ later.curvature @ transition
    pulled = gain.T @ curvature
    row_slope = surprise @ whitener - slope @ gain
    row_curvature = whitener.T @ whitener + pulled @ gain
    shares = {
        "transition_cov": (_outer(later.slope, later.slope) - later.curvature) / 2,
        "observation_cov": (_outer(row_slope, row_slope) - row_curvature) / 2,
        "y": -row_slope,
    }
    half = curvature / 2 + observation.T @ (row_curvature @ observation / 2 - pulled)
    now = _Later(slope + row_slope @ observation, half + half.T, None)
    if link is None or later.rooted is None:
        return now, shares

    (mean, root), (shift, bend) = link.predicted, later.rooted
    shift, ahead = link.shift + link.pull @ shift, bend @ link.pull.T
    smoothed, behind = mean + root @ shift, transition.T @ ahead
    unexplained = link.gain.T - gain.T @ behind
    shares["transition"] = _outer(later.slope, smoothed) - ahead @ root.T
    shares["observation"] = _outer(row_slope, smoothed) - unexplained @ root.T
    return now._replace(rooted=(shift, behind + observation.T @ unexplained)), shares


@partial(jax.jit, static_argnums=2)
def _with_score(model: LinearGaussian, series: Any, wanted: tuple[str, ...]) -> Any:
    """The value, and the gradient for each of the model's arrays, or `"y"`, that is `wanted`."""

    def step(carried: tuple[_Later, Any], now: Any) -> Any:
        (later, sums), (time, *rest) = carried, now
        matrices = matrices_at(model, time + 1).transition, matrices_at(model, time).observation
        later, shares = _back(later, *matrices, *rest)
        sums = {name: total + shares[name] for name, total in sums.items()}
        return (later, sums), {k: v for k, v in shares.items() if k in wanted and k not in sums}

    needs_roots, roots = bool({"transition", "observation"} & set(wanted)), rooted(model)
    found, links = linked(roots, series) if needs_roots else (updates(roots, series), None)
    size, times = len(model.initial_mean), len(series)
    steady = [name for name in Matrices._fields if getattr(model, name).ndim == 2]
    sums = {name: jnp.zeros(getattr(model, name).shape) for name in steady if name in wanted}
    zeros = jnp.zeros(size), jnp.zeros((size, size))
    last = _Later(*zeros, zeros if needs_roots else None)
    scanned = np.arange(times, dtype=np.int32), found, links
    (first, score), each = lax.scan(step, (last, sums), scanned, reverse=True)
    for name, rows in each.items():
        rows = jnp.roll(rows, 1, axis=0) if name.startswith("transition") else rows  # the last is 0
        spare = 0 if name == "y" else len(getattr(model, name)) - times
        score[name] = jnp.pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1))
    score["initial_mean"] = first.slope
    score["initial_cov"] = (_outer(first.slope, first.slope) - first.curvature) / 2
    return found.log_likelihood.sum(), [score[name] for name in wanted]


@jax.custom_jvp
def _log_likelihood(model: LinearGaussian, series: Any) -> jax.Array:
    return updates(rooted(model), series).log_likelihood.sum()


@partial(_log_likelihood.defjvp, symbolic_zeros=True)
def _derivative(arguments: Any, changes: Any) -> tuple[jax.Array, jax.Array]:
    named = vars(changes[0]) | {"y": changes[1]}
    moved = {name: x for name, x in named.items() if not isinstance(x, SymbolicZero)}
    value, score = _with_score(*arguments, tuple(moved))
    terms = (jnp.sum(part * x) for part, x in zip(score, moved.values(), strict=True))
    return value, sum(terms, jnp.zeros_like(value))


def log_likelihood(model: LinearGaussian, series: Any) -> jax.Array:
    return _log_likelihood(*to_trace(model, series))
