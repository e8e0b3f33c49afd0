"""The particle filter (Gordon, Salmond and Smith 1993), for either kind of model."""

from dataclasses import dataclass, field
from typing import Any

import jax

from credibly.compiler.island import in_float64
from credibly.statespace.dynamics import Proposal
from credibly.statespace.series import as_series
from credibly.statespace.swarm import SUMMARIES, Model, Swarm


@dataclass(frozen=True, eq=False)
class ParticleResult:
    """The state at each time, which is the first axis, given the rows up to that time.

    Attributes:
        mean: `(time, ...)`, with the shape of a state last.
        variance: Of each component of the state.
        log_likelihood: The log of an unbiased estimate of p(y).
        ess: The effective number of particles after each row, before any resampling.
    """

    mean: Any = field(repr=False)
    variance: Any = field(repr=False)
    log_likelihood: Any
    ess: Any = field(repr=False)


def particle_filter(
    model: Model,
    y: Any,
    particles: int = 1000,
    seed: Any = 0,
    *,
    proposal: Proposal | None = None,
    resample_below: float = 0.5,
) -> ParticleResult:
    """The state at each time given the rows up to it, and the likelihood.

    Args:
        model: A `StateSpace` or a `LinearGaussian`.
        y: `(time, dimension)` or `(time,)`. NaN is missing, also in part of a row.
        particles: How many. The errors fall as 1 over their square root.
        seed: A whole number or a JAX key.
        proposal: Takes `(state, t, y)`, the state at `t - 1` and row `t`, and returns the
            distribution to draw the state at `t` from, in place of the transition. It is not
            used at `t = 0` or at a row with a NaN.
        resample_below: The share of effective particles under which they are resampled.

    Returns:
        `mean`, `variance` and `ess`, with the time first; and `log_likelihood`, which is the log of
        an unbiased estimate.
    """

    def filtered() -> tuple[Any, ...]:
        swarm = Swarm(model, particles, seed, proposal, resample_below)
        found = swarm.take(as_series(y), SUMMARIES)
        return found["mean"], found["variance"], swarm.log_likelihood, found["ess"]

    return ParticleResult(*in_float64(filtered))


def log_estimate(model: Model, y: Any, key: Any, particles: int) -> Any:
    """The filter's log likelihood alone, to be traced into a program of `xla.compiled`.

    It is `-inf` if all weights vanish.
    """
    with jax.enable_x64():
        return Swarm(model, particles, key).estimate(as_series(y))
