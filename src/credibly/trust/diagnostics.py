"""Rank-normalised R-hat and ESS (Vehtari, Gelman, Simpson, Carpenter and Buerkner 2021).

Values are `(entry, chain, draw)`. The estimators are NumPyro's, which take all entries at once;
arviz-stats takes longer to import than most fits take to run. Its R-hat is the same, and its ESS
sums one more autocorrelation.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

Floats = NDArray[np.float64]

FEWEST_DRAWS = 8
"""With fewer draws in a chain, every diagnostic is NaN."""
_TAILS = (0.05, 0.95)


class Diagnostics(NamedTuple):
    """One value for each entry: NaN where it is constant or not finite."""

    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats


def halves(values: Floats) -> Floats:
    """Each chain as two, so that a drifting chain disagrees with itself."""
    half = values.shape[2] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=1)


def ess(split: Floats) -> Floats:
    """The effective sample size of the mean of chains that are already split."""
    count = split[0].size
    with np.errstate(all="ignore"):
        times = count / effective_sample_size(np.moveaxis(split, 0, 2), bias=True)
    return count / np.maximum(times, 1 / np.log10(count))  # Stan's cap for antithetic chains


@lru_cache(maxsize=4)
def _scores(count: int) -> Floats:
    """Normal scores by twice the rank, as a tie has a rank that ends in a half."""
    return ndtri((np.arange(2 * count + 1).clip(2) / 2 - 3 / 8) / (count + 1 / 4))


def _normalised(split: Floats) -> Floats:
    """`np.unique` ranks several times faster than SciPy, whose sort must be stable."""
    normal = np.empty(split.shape)
    for entry, values in enumerate(split):
        _, which, ties = np.unique(values, return_inverse=True, return_counts=True)
        normal[entry] = _scores(values.size)[2 * np.cumsum(ties) - ties + 1][which]
    return normal


def _r_hat(split: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return gelman_rubin(np.moveaxis(split, 0, 2))


def diagnose(values: Floats) -> Diagnostics:
    found = Diagnostics(*np.full((3, len(values)), np.nan))
    usable = np.asarray(np.isfinite(values).all(axis=(1, 2)))
    usable[usable] = np.ptp(values[usable], axis=(1, 2)) > 0
    if values.shape[2] < FEWEST_DRAWS or not usable.any():
        return found
    split = halves(values[usable])
    low, median, high = np.quantile(split, [_TAILS[0], 0.5, _TAILS[1]], axis=(1, 2), keepdims=True)
    bulk = _normalised(split)
    found.ess_bulk[usable] = ess(bulk)
    # An indicator that never changes, as a discrete value's may, has no ESS.
    found.ess_tail[usable] = np.fmin(*(ess((split <= q).astype(float)) for q in (low, high)))
    found.r_hat[usable] = np.fmax(_r_hat(bulk), _r_hat(_normalised(np.abs(split - median))))
    return found
