"""Smooth by sampling paths backwards through a particle filter's history.

Drawing a path's previous particle exactly takes every particle's transition density. A few
Metropolis steps from its own parent do as well, at a cost that does not grow with the number of
particles (Bunch and Godsill 2013; Dau and Chopin 2023).
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler import elementary, splitmix
from credibly.errors import CrediblyWarning, InputError, listed
from credibly.methods.weights import effective_size, resampled
from credibly.statespace.dynamics import Proposal
from credibly.statespace.filtering import ParticleResult
from credibly.statespace.series import as_series, is_traced
from credibly.statespace.staging import Piece, run
from credibly.statespace.swarm import BLOCK, SUMMARIES, Model, Swarm, check_room, collapsed

_SMOOTHING, _MOVES = 1, 8
_HISTORY = ("states", "log_weights", "parents")


@dataclass(frozen=True, eq=False)
class ParticlePaths(ParticleResult):
    """The state at each time given all rows.

    Attributes:
        ess: The effective number of particles that the paths pass through.
        draws: Equally weighted paths, `(draw, time, ...)`.
    """

    draws: Any = field(repr=False)


def _backwards(
    pieces: Sequence[Piece], last: Any, states: Any, cumulative: Any, parents: Any, key: Any
) -> Any:
    """The index of each path's particle at every time but the last."""

    def step(later: Any, time: Any) -> Any:
        targets, keys = states[time][later], splitmix.split(splitmix.fold_in(key, time), (_MOVES,))
        sources, ends = states[time - 1], cumulative[time - 1]

        def density(chosen: Any) -> Any:
            return pieces[0](time, jnp.zeros(len(last), np.uint64), sources[chosen], targets)[0]

        def move(held: Any, key: Any) -> Any:
            marks, tosses = splitmix.uniform(key, (2, len(last)))
            other = jnp.searchsorted(ends, marks * ends[-1], side="right").astype(np.int32)
            found = density(other)
            is_taken = elementary.log(tosses) < found - held[1]
            return (jnp.where(is_taken, other, held[0]), jnp.where(is_taken, found, held[1])), None

        own = parents[time][later]
        return (lax.scan(move, (own, density(own)), keys)[0][0],) * 2

    return lax.scan(step, last, jnp.arange(1, len(states)), reverse=True)[1]


def particle_smoother(
    model: Model,
    y: Any,
    particles: int = 1000,
    seed: Any = 0,
    *,
    proposal: Proposal | None = None,
    resample_below: float = 0.5,
) -> ParticlePaths:
    """One path of states for each particle, given all of `y`.

    The arguments are as for `particle_filter`. The transition must have a density. It warns where
    the paths pass through few particles, and it cannot be traced.

    Returns:
        The paths as `draws` `(draw, time, ...)`; their `mean`, `variance` and `ess`, with the time
        first; and the filter's `log_likelihood`.
    """
    with jax.enable_x64():
        swarm, series = Swarm(model, particles, seed, proposal, resample_below), as_series(y)
        numbers = 3 * len(series) * swarm.particles * (prod(swarm.dynamics.shape) + 1)
        check_room(numbers, "Use fewer particles, or smooth the series in parts.")
        density = swarm.dynamics.transition_density()
        history = swarm.take(series, SUMMARIES + _HISTORY, min(BLOCK, len(series)))
        if is_traced(history):
            raise InputError("particle_smoother cannot be traced. Call it outside jax.jit.")
        states, weights, key = history["states"], history["log_weights"], swarm.side_key(_SMOOTHING)
        np.exp(weights, out=weights)
        last = resampled(weights[-1], swarm.particles, np.random.default_rng(key)).astype(np.int32)
        np.cumsum(weights, axis=1, out=weights)
        earlier = run(_backwards, [density], last, states, weights, history["parents"], key)

    chosen = np.vstack([earlier, last])
    ess = np.array([effective_size(np.bincount(row) / len(row)) for row in chosen])
    if (
        times := np.setdiff1d(*(collapsed(e, swarm.particles) for e in (ess, history["ess"])))
    ).size:
        warnings.warn(
            f"The paths pass through as few as {ess[times].min():.1f} effective particles, at t = "
            f"{listed(times, 5)}, so the smoother is unreliable there. A transition with little or "
            "no noise causes this. Use more particles.",
            CrediblyWarning,
            stacklevel=2,
        )
    draws = states[np.arange(len(states)), chosen.T]
    return ParticlePaths(draws.mean(axis=0), draws.var(axis=0), swarm.log_likelihood, ess, draws)
