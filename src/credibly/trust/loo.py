"""Leave-one-out cross-validation by Pareto-smoothed importance sampling.

Vehtari, Gelman and Gabry (2017); Vehtari, Simpson, Gelman, Yao and Gabry (2024).
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from credibly.modeling.protocols import Draws, Pointwise
from credibly.modeling.tempering import power_of
from credibly.trust.diagnostics import Floats

_CHUNK_NUMBERS = 8_000_000
_NARROW = 1.0  # log weights within this range need no smoothing, which takes most of the time


class Loo(NamedTuple):
    """Of each row.

    Attributes:
        left_out, kept: The log predictive density without the row, and with it.
        unreliable: Whether its Pareto k is too high for this number of draws.
    """

    left_out: Floats
    kept: Floats
    unreliable: np.ndarray


def _of_chunk(log_likelihood: Floats, power: float) -> tuple[Floats, Floats, Floats]:
    from arviz_stats.base import array_stats  # slow to import

    log_weights, shapes = -power * log_likelihood, np.zeros(len(log_likelihood))
    for row in np.flatnonzero(~(np.ptp(log_weights, axis=1) < _NARROW)):
        shapes[row] = np.inf  # a tail with ties, as from a stuck chain or a label, has no fit
        with suppress(ValueError):
            smoothed, shape = array_stats.psislw(-log_weights[row])
            if not np.isnan(smoothed).any():
                log_weights[row], shapes[row] = smoothed, shape
    left_out = logsumexp(log_weights + log_likelihood, axis=1) - logsumexp(log_weights, axis=1)
    return left_out, logsumexp(log_likelihood, axis=1, b=1 / log_likelihood.shape[1]), shapes


def leave_one_out(model: Pointwise, draws: Draws) -> Loo:
    count, rows = len(next(iter(draws.values()))), np.arange(len(model.observations().values))
    chunks = np.array_split(rows, min(-(-len(rows) * count // _CHUNK_NUMBERS), len(rows)))
    with np.errstate(all="ignore"):
        tables = (np.array(model.log_likelihood(draws, c).T, order="C") for c in chunks)
        parts = [_of_chunk(table, power_of(model)) for table in tables]
    left_out, kept, shapes = map(np.concatenate, zip(*parts, strict=True))
    return Loo(left_out, kept, ~(shapes <= min(1 - 1 / np.log10(count), 0.7)))
