"""The error that modes which the draws never visit imply."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.precision import Precision, centre_and_width

_LEAST_ODDS = 1e-4  # a lighter mode, however far, is a heavy tail and moves no quantile


class Omission(NamedTuple):
    """The share of the mass that is missed, and the entry that this harms most."""

    share: float
    error: float
    entry: int
    drawn_at: float
    missed_at: float


def omission(result: Result, precision: Precision) -> Omission | None:
    modes = [mode for mode in result.missed_modes or () if mode.log_odds > np.log(_LEAST_ODDS)]
    if not modes:
        return None
    weights = softmax([0.0, *(mode.log_odds for mode in modes)])
    moments = []
    for draws in (result.draws, *(mode.draws for mode in modes)):
        parts, done = [], 0
        for values in Scalars(Result(result.method, draws)).blocks(precision.entries):
            parts.append(centre_and_width(values, precision.heavy[done : done + len(values)]))
            done += len(values)
        moments.append(np.concatenate(parts, axis=1))
    centres, widths = np.swapaxes(moments, 0, 1)
    centre = weights @ centres
    width = np.sqrt(weights @ (widths**2 + (centres - centre) ** 2))
    errors = np.fmax(np.abs(centres[0] - centre) / width, np.abs(np.log(widths[0] / width)))
    errors = np.where(np.isfinite(errors), errors, 0)
    worst = int(np.argmax(errors))
    missed = centres[1 + np.argmax(weights[1:] * np.abs(centres[1:, worst] - centres[0, worst]))]
    entry = int(precision.entries[worst])
    return Omission(1 - weights[0], float(errors[worst]), entry, centres[0, worst], missed[worst])
