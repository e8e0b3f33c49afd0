"""How precisely chains know each entry's mean and spread.

Rank statistics cost a millisecond an entry, which is more than many models take to sample. So a
quick pass over all entries finds the worst, and only those get the full diagnostics.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import erf

from credibly.errors import listed
from credibly.results.scalars import Scalars
from credibly.trust.diagnostics import Diagnostics, Floats, diagnose, ess, halves
from credibly.trust.findings import NAMED, Finding
from credibly.trust.unchecked import non_finite

HEAVY_KURTOSIS = 20.0
"""Past this, a sample's standard deviation is too erratic to judge by."""
_CLOSELY_EXAMINED = 24
_BATCHES = 8  # in each half of a chain
ROUNDING = 1e-13
CENTRAL_68 = (0.1587, 0.5, 0.8413)


class Precision(NamedTuple):
    """Of each entry that varies.

    Attributes:
        entries: Their numbers among the `Scalars`.
        location: The Monte Carlo standard error of the mean, in standard deviations.
        spread: That of the log of the standard deviation.
        heavy: Whether the tails are so heavy that both are of the quantiles instead.
        diagnostics: NaN where an entry was not examined closely.
        broken: The entries, apart from all these, that have a draw which is not finite.
    """

    entries: NDArray[np.intp]
    location: Floats
    spread: Floats
    heavy: NDArray[np.bool_]
    diagnostics: Diagnostics
    broken: NDArray[np.intp]

    @property
    def ess(self) -> Floats:
        """The lower of the bulk's and the tails'."""
        return np.fmin(self.diagnostics.ess_bulk, self.diagnostics.ess_tail)

    def largest_error(self, probability: float) -> float:
        """That quantile of the largest of all the errors, if they are normal and independent."""
        errors = np.concatenate([self.location, self.spread])
        errors = errors[errors > errors.max() / 3]
        grid = errors.max() * np.linspace(0.5, 6, 56)
        below = erf(grid[:, None] / (errors * np.sqrt(2))).prod(axis=1)
        return float(np.interp(probability, below, grid))


def centre_and_width(values: Floats, heavy: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The mean and sd of each entry, or for a heavy tail the median and half the central 68%."""
    centre, width = values.mean(axis=(1, 2)), values.std(axis=(1, 2))
    if heavy.any():
        low, centre[heavy], high = np.quantile(values[heavy], CENTRAL_68, axis=(1, 2))
        width[heavy] = (high - low) / 2
    return centre, width


def _batch_error(split: Floats) -> Floats:
    """The standard error of the mean, by short batches and by half chains, whichever is larger."""
    batches = min(_BATCHES, split.shape[2])
    whole = split[..., : split.shape[2] // batches * batches]
    means = whole.reshape(*split.shape[:2], batches, -1).mean(axis=3)
    short = means.var(axis=(1, 2), ddof=1) / means[0].size
    return np.sqrt(np.maximum(short, means.mean(axis=2).var(axis=1, ddof=1) / means.shape[1] / 2))


def _screen(values: Floats) -> Floats:
    """Rows: finite, varying, kurtosis, and quick errors of location and spread."""
    low, high = values.min(axis=(1, 2)), values.max(axis=(1, 2))
    extent = np.maximum(np.abs(low), np.abs(high))
    split = halves(values)
    split -= split.mean(axis=(1, 2), keepdims=True)
    split /= (high - low)[:, None, None]  # so that no power overflows
    squares = split * split
    variance = squares.mean(axis=(1, 2))
    kurtosis = np.einsum("ecd,ecd->e", squares, squares) / split[0].size / variance**2
    errors = _batch_error(split) / np.sqrt(variance), _batch_error(squares) / (2 * variance)
    return np.array([np.isfinite(extent), high - low > ROUNDING * extent, kurtosis, *errors])


def _errors(values: Floats, heavy: NDArray[np.bool_], found: Diagnostics) -> tuple[Floats, Floats]:
    split = halves(values)
    split -= split.mean(axis=(1, 2), keepdims=True)
    split /= np.ptp(split, axis=(1, 2), keepdims=True)
    squares = split * split
    variation = squares.std(axis=(1, 2)) / squares.mean(axis=(1, 2))
    spread = np.nan_to_num(variation / (2 * np.sqrt(ess(squares))))
    # The factors are those of a Cauchy distribution's quantiles, the heaviest tail in common use.
    spread = np.where(heavy, 1.7 / np.sqrt(np.fmin(found.ess_tail, found.ess_bulk)), spread)
    return np.where(heavy, 1.25, 1) / np.sqrt(found.ess_bulk), spread


def _worst(*scores: Floats) -> NDArray[np.intp]:
    """The entries that rank highest on any score."""
    ranks = np.min([np.argsort(np.argsort(-np.nan_to_num(s, nan=np.inf))) for s in scores], axis=0)
    return np.sort(np.argsort(ranks, kind="stable")[:_CLOSELY_EXAMINED])


def measure(scalars: Scalars, *, thorough: bool = False) -> Precision:
    """`thorough` examines every entry closely."""
    with np.errstate(all="ignore"):
        finite, varying, *rest = np.concatenate([_screen(v) for v in scalars.blocks()], axis=1)
        entries = np.flatnonzero(finite * varying)
        kurtosis, location, spread = (row[entries] for row in rest)
        heavy = kurtosis > HEAVY_KURTOSIS
        examined = np.arange(len(entries)) if thorough else _worst(location, spread)
        diagnostics, done = np.full((len(Diagnostics._fields), len(entries)), np.nan), 0
        for values in scalars.blocks(entries[examined]):
            these, done = examined[done : done + len(values)], done + len(values)
            diagnostics[:, these] = found = diagnose(values)
            location[these], spread[these] = _errors(values, heavy[these], found)
    if len(examined):  # the others ranked better than these, so their quick figures are capped
        location, spread = (
            np.fmin(e, np.nanmax(e[examined], initial=0)) for e in (location, spread)
        )
    broken = np.flatnonzero(finite == 0)
    return Precision(entries, location, spread, heavy, Diagnostics(*diagnostics), broken)


def brokenness(scalars: Scalars, precision: Precision) -> Finding | None:
    """An entry that is never finite is a constant of the model, and spoils none of the others."""
    if not (names := [scalars.name(n) for n in precision.broken]):
        return None
    is_ever_finite = any(np.isfinite(v).any() for v in scalars.blocks(precision.broken))
    if is_ever_finite or not len(precision.entries):
        return Finding("bad", non_finite(names), lasting=True)
    reason = f"{listed(names, NAMED)}: infinite or NaN in every draw, and so not judged."
    return Finding("good", reason)
