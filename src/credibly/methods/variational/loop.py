"""The one loop of stochastic optimisation. It sets its own rate, and stops by a test.

It works in rounds. One that still gains is repeated, one that only jitters is followed by one with
twice the draws, and one that loses much is undone and tried with shorter steps.
"""

from typing import Any, NamedTuple

import numpy as np

from credibly.common.progress import Progress
from credibly.methods.numerics import Floats
from credibly.methods.variational.divergences import Divergence
from credibly.methods.variational.family import Family

_MOST_EFFORT = 32
_TOLERANCE, _TOLERANCE_PER_PARAMETER = 0.004, 0.0005  # nats
_SETBACK = 20  # tolerances
_LEAST_BOLDNESS, _RECOVERY = 1e-3, 1.5


class Optimum(NamedTuple):
    q: Any
    converged: bool
    draws: int


def _round(q: Family, divergence: Divergence, rates: Floats, count: int, rng: Any) -> Family | None:
    """`None` if it runs into draws that have no density, or overflows."""
    try:
        for rate in rates:
            q = q.stepped(divergence.variation(q, q.draw(rng, count, paired=True), rng), rate)
    except (FloatingPointError, np.linalg.LinAlgError):
        return None
    return q


def optimise(
    q: Family, divergence: Divergence, most_draws: int, rng: np.random.Generator, progress: Progress
) -> Optimum:
    tolerance = _TOLERANCE + _TOLERANCE_PER_PARAMETER * len(q.metric.scale)
    effort, boldness, draws = 1, 1.0, 0
    while draws < most_draws and boldness > _LEAST_BOLDNESS:
        progress("Optimising")
        q = divergence.prepared(q)
        rates, count = q.plan(effort, small_batches=divergence.is_unbiased)
        count *= divergence.appetite
        rates = boldness * rates[(draws - most_draws) // count :]
        new, draws = _round(q, divergence, rates, count, rng), draws + len(rates) * count
        gain, doubt = (-np.inf, 0.0) if new is None else divergence.change(q, new)
        if new is None or not gain > -_SETBACK * tolerance:
            boldness, effort = boldness / 2, min(2 * effort, _MOST_EFFORT)
            continue
        q = new if gain + 2 * doubt > 0 else q
        if abs(gain) + 2 * doubt < tolerance * boldness:
            return Optimum(q, True, draws)
        if gain - 2 * doubt > tolerance * effort:  # a dearer round must gain more to be repeated
            boldness = min(boldness * _RECOVERY, 1)
        elif effort == _MOST_EFFORT:
            return Optimum(q, doubt < _SETBACK * tolerance, draws)
        else:
            effort *= 2
    return Optimum(q, False, draws)
