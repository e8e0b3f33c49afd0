"""How far an approximation's draws are from a reference, entry by entry, with standard errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from credibly.results.scalars import Scalars
from credibly.trust.diagnostics import Floats
from credibly.trust.precision import CENTRAL_68, HEAVY_KURTOSIS, ROUNDING, centre_and_width

_BLOCK_NUMBERS = 1_000_000
_HALF_WINDOW = 0.05  # of probability, for the slope of a quantile function
_MOST_ERROR = 1e6
_SPARE_ERRORS = 2.0
_SUSPECT_KURTOSIS, _MOST_KURTOSIS_WITH_TIES = 5.0, 100.0
_FALSE_ALARMS = 0.05


class Discrepancy(NamedTuple):
    """Of each entry that varies. An array of two rows has the location, then the spread.

    Attributes:
        entries: Their numbers among the `Scalars`.
        drawn, reference: The mean and sd, or if `heavy` the median and half the central 68%.
        errors: In the reference's widths, and as the log of the ratio of widths.
        doubts: Their standard errors.
        if_heavy: The size of the errors, should a tail that is only suspect be heavy.
        if_light: Likewise, should one that is only likely to be heavy be light.
    """

    entries: NDArray[np.intp]
    heavy: NDArray[np.bool_]
    drawn: Floats
    reference: Floats
    errors: Floats
    doubts: Floats
    if_heavy: Floats
    if_light: Floats

    @property
    def otherwise(self) -> Floats:
        return np.maximum(self.if_heavy, self.if_light)

    @property
    def upper(self) -> Floats:
        """Every entry must pass, so this limit needs no allowance for their number."""
        limit = np.abs(self.errors) + _SPARE_ERRORS * self.doubts
        return np.maximum(limit, self.otherwise)

    @property
    def lower(self) -> Floats:
        """Any entry may fail, so this one is Bonferroni's."""
        limit = np.abs(self.errors) + ndtri(_FALSE_ALARMS / 2 / self.errors.size) * self.doubts
        return np.minimum(limit, self.if_light)


def _summed_by_group(influences: Floats, weights: Floats) -> Floats:
    """The standard error of a weighted mean, if the groups are independent."""
    sums = np.einsum("egk,gk->eg", influences, weights)
    return np.sqrt((sums**2).sum(axis=1) * len(weights) / (len(weights) - 1))


def _by_quantiles(values: Floats, weights: Floats) -> Floats:
    """The median, the width, their errors, and whether a quantile lies on a tie."""
    levels = np.add.outer([0, -_HALF_WINDOW, _HALF_WINDOW], CENTRAL_68)
    flat = values.reshape(len(values), -1)
    at, below, above = np.quantile(
        flat, levels.ravel(), axis=1, weights=weights.ravel(), method="inverted_cdf"
    ).reshape(3, 3, -1, 1, 1)
    beyond = values > at
    shares = np.einsum("qegk,gk->qe", beyond, weights)[..., None, None]
    width = (at[2] - at[0]) / 2
    pulls = (beyond - shares) * np.nan_to_num((above - below) / (2 * _HALF_WINDOW * width))
    doubts = [_summed_by_group(pull, weights) for pull in (pulls[1], (pulls[2] - pulls[0]) / 2)]
    return np.array([at[1].ravel(), width.ravel(), *doubts, (above == below).any(axis=0).ravel()])


def _of_block(drawn: Floats, values: Floats, weights: Floats) -> Floats:
    def mean(numbers: Floats) -> Floats:
        return np.einsum("egk,gk->e", numbers, weights)

    centre, extent = mean(values), np.ptp(values, axis=(1, 2))
    standard = (values - centre[:, None, None]) / extent[:, None, None]  # so no power overflows
    width = np.sqrt(mean(standard**2))
    standard /= width[:, None, None]
    squares = standard**2
    doubts = [_summed_by_group(pull, weights) for pull in (standard, (squares - 1) / 2)]
    figures = np.array([centre, width * extent, *doubts])
    # A sample understates a heavy tail's kurtosis, so one that may be over the limit counts.
    kurtosis = mean(squares**2)
    doubt = _summed_by_group(squares**2 - kurtosis[:, None, None] * (2 * squares - 1), weights)
    heavy = ~(kurtosis + np.minimum(_SPARE_ERRORS * doubt, kurtosis) <= HEAVY_KURTOSIS)
    robust, suspect = figures.copy(), ~(kurtosis <= _SUSPECT_KURTOSIS)
    if suspect.any():
        *robust[:, suspect], is_tied = _by_quantiles(values[suspect], weights)
        # A quantile jumps at a tie, so moments are the steadier measure for as long as they work.
        suspect[suspect] = ~((is_tied > 0) & (kurtosis[suspect] <= _MOST_KURTOSIS_WITH_TIES))
    heavy &= suspect
    rounding = ROUNDING * np.abs(drawn).max(axis=(1, 2))
    varies = ~(np.maximum(extent, np.ptp(drawn, axis=(1, 2))) <= rounding)
    varies &= np.isfinite(drawn).all(axis=(1, 2))
    readings = [
        (*centre_and_width(drawn, by_quantiles), *np.where(by_quantiles, robust, figures))
        for by_quantiles in (heavy, suspect, heavy & ~(kurtosis <= HEAVY_KURTOSIS))
    ]
    return np.vstack([varies, heavy, *readings])


def _errors(own: Floats, true: Floats, doubts: Floats) -> tuple[Floats, Floats]:
    errors = np.array([(own[0] - true[0]) / true[1], np.log(own[1] / true[1])])
    errors = np.where(own == true, 0, errors)  # as where a rare event leaves both widths 0
    doubts = np.array([np.hypot(doubts[0], errors[0] * doubts[1]), doubts[1]])
    doubts = np.where(np.isnan(errors), np.inf, np.nan_to_num(doubts, nan=0.0))
    return np.nan_to_num(errors).clip(-_MOST_ERROR, _MOST_ERROR), doubts


def compare(drawn: Scalars, reference: Scalars, weights: Floats) -> Discrepancy:
    """The reference's chains are independent, and `weights`, of its shape, sum to 1."""
    size = max(1, _BLOCK_NUMBERS // max(weights.size, drawn.chains * drawn.draws))
    blocks = np.array_split(np.arange(len(drawn)), -(-len(drawn) // size))
    rows = np.hstack([_of_block(drawn.take(b), reference.take(b), weights) for b in blocks])
    entries = np.flatnonzero(rows[0])
    judged, *others = rows[2:, entries].reshape(3, 3, 2, len(entries))
    otherwise = (np.abs(_errors(*reading)[0]) for reading in others)
    heavy = rows[1, entries] > 0
    return Discrepancy(entries, heavy, judged[0], judged[1], *_errors(*judged), *otherwise)
