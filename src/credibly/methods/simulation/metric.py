"""How near a simulation is to the data: scaled summaries, and summaries learned from them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from credibly.methods.numerics import Floats
from credibly.methods.simulation.pool import Pool
from credibly.methods.simulation.regression import (
    FEW,
    Design,
    Fit,
    centre_and_width,
    products,
    tamed,
    whitener,
)

ROUNDING = 1e-13
"""A summary that varies by less than this share of its size is a constant."""
_SHARE, _NORMAL_DEVIATION = 0.3, 0.385  # that share of a normal lies so near its mean
# Of the squared distance, beside the learned one's 1.
_PLAIN_PART, _PLAIN_PART_UNADJUSTED = 1.0, 0.1
_FEWEST_TO_LEARN, _FEWEST_TO_NARROW, _MOST_SIGNAL = 60, 600, 5.0
_FAINT = 0.03  # in posterior sds
_MOST_FOR_SCALES = 2000
MOST_SQUARED = 100
"""Past so many summaries, their squares are no candidates for a regression."""


def _scales(deviations: Floats, recent: NDArray[np.bool_]) -> Floats:
    """Each summary's usual distance from the observed one, in the last round (Prangle 2017).

    It is a low quantile, so it follows the simulations that are like the data where most are not.
    """
    latest = deviations[recent][-_MOST_FOR_SCALES:]
    sizes, (low, high) = np.abs(latest), np.quantile(latest, [0.16, 0.84], axis=0)
    scales = np.quantile(sizes, _SHARE, axis=0)
    for n in np.flatnonzero(scales == 0):
        others = sizes[:, n] if sizes[:, n].any() else np.abs(deviations[:, n])
        scales[n] = np.quantile(others[others > 0], _SHARE) if others.any() else 1.0
    return np.minimum(scales / _NORMAL_DEVIATION, np.where(high > low, 0.75 * (high - low), np.inf))


class Learned:
    """The posterior's means (Fearnhead and Prangle 2012) and spreads, as functions of summaries.

    Both are in units of the posterior's width, so a distance says how much the posterior changes.

    Attributes:
        signals: The spread of each learned summary, largest first.
    """

    def __init__(self, scaled: Floats, positions: Floats) -> None:
        count, size = scaled.shape
        weights = np.full(count, 1 / count)
        centre, width = centre_and_width(positions)
        targets = tamed((positions - centre) / width)
        self._centre, directions = weights @ scaled, np.eye(size)
        if size > FEW:
            linear = Design(scaled, size, weights, count)
            found = linear.fit(targets)
            slopes = found(linear.standard(np.eye(size))) - found(
                linear.standard(np.zeros((1, size)))
            )
            directions = directions[:, found.columns] if len(found.columns) <= FEW else slopes
        self._basis = directions @ whitener((scaled - self._centre) @ directions, weights)
        self._design = Design(self._columns(scaled), size, weights, count)
        self._mean = self._design.fit(targets)
        residuals = targets - self._mean(self._design.rows)
        sizes = np.abs(residuals)
        self._spread = self._design.fit(sizes)
        noises = residuals, sizes - self._spread(self._design.rows)
        self._units = [whitener(noise, weights) for noise in noises]
        fitted = self._fitted(self._design.rows)
        variances, axes = np.linalg.eigh(
            np.atleast_2d(np.cov(fitted.T)) if fitted.size else np.zeros((0, 0))
        )
        kept = np.flatnonzero(variances > _FAINT**2)[::-1]
        self.signals, self._axes = np.sqrt(variances[kept]), axes[:, kept]

    def _columns(self, scaled: Floats) -> Floats:
        centred = scaled - self._centre
        own = np.square(centred) if FEW < scaled.shape[1] <= MOST_SQUARED else centred[:, :0]
        return np.hstack([centred, own, products(tamed(centred @ self._basis))])

    def _fitted(self, rows: Floats) -> Floats:
        fits: tuple[Fit, Fit] = self._mean, self._spread
        return np.hstack([fit(rows) @ unit for fit, unit in zip(fits, self._units, strict=True)])

    def __call__(self, scaled: Floats) -> Floats:
        return self._fitted(self._design.standard(self._columns(scaled))) @ self._axes

    def leverage(self, scaled: Floats) -> float:
        """The variance of the learned means there, in that of the posterior."""
        rows = self._design.standard(self._columns(scaled))
        return (self._mean.leverage(rows) - 1) / self._design.count


class View(NamedTuple):
    """Simulations as seen from the observed data, which are at 0.

    Attributes:
        distances: They are infinite beyond the region that summaries were learned in.
        basis: A few columns, for a regression to bend along.
        others: Columns that it may add.
        order: Nearest first. Ties are shuffled, or they would be in the order of their rounds.
    """

    distances: Floats
    basis: Floats
    others: Floats
    order: NDArray[np.intp]


class Metric:
    """Adapted to a pool. It learns summaries from at most `most` simulations, the nearest.

    With `learn=None` it does so if there are more summaries than parameters, and where they are
    few it keeps a part of their plain distance.

    Attributes:
        noise: The variance that the learning adds to a posterior mean, in that of the posterior.
        learned: How many summaries it learned.
    """

    def __init__(
        self,
        pool: Pool,
        observed: Floats,
        has_distance: bool,
        learn: bool | None,
        most: int,
        is_adjusted: bool,
    ) -> None:
        self._skipped, self._observed = int(has_distance), observed
        deviations = (pool.features - observed)[:, self._skipped :]
        self._scales = _scales(deviations, pool.recent)
        is_constant = np.ptp(pool.features, axis=0) <= ROUNDING * np.abs(pool.features[0])
        self._scales[is_constant[self._skipped :]] = np.inf
        self._stages: list[tuple[float, Learned, Floats]] = []
        size, self.noise, self.learned = deviations.shape[1], 0.0, 0
        self._keeps_summaries = size <= FEW and not learn
        self._plain_part = 0.0
        if learn is False or not (
            learn or has_distance or size > min(pool.positions.shape[1], FEW)
        ):
            return
        scaled, distances = self._plain(pool.features)
        plain, count = distances, min(most, max(len(scaled) // 2, min(len(scaled), 300)))
        while count >= _FEWEST_TO_LEARN:
            limit = np.partition(distances, count - 1)[count - 1]
            inside = np.flatnonzero(distances <= limit)
            learned = Learned(scaled[inside[-most:]], pool.positions[inside[-most:]])
            if not len(learned.signals):
                break
            at = np.clip(0, scaled[inside].min(axis=0), scaled[inside].max(axis=0))[None]
            self._stages.append((limit, learned, learned(at)))
            self.learned = len(learned.signals)
            self.noise = 0.0 if self._keeps_summaries else learned.leverage(at)
            if self._keeps_summaries and (typical := np.square(plain[inside]).mean()):
                part = _PLAIN_PART if is_adjusted else _PLAIN_PART_UNADJUSTED
                self._plain_part = part * np.square(learned.signals).sum() / typical
            if (count := count // 3) < _FEWEST_TO_NARROW or learned.signals[0] < _MOST_SIGNAL:
                break
            distances = self(pool.features).distances

    def _plain(self, features: Floats) -> tuple[Floats, Floats]:
        scaled = tamed((features - self._observed)[:, self._skipped :] / self._scales)
        return scaled, features[:, 0] if self._skipped else np.linalg.norm(scaled, axis=1)

    def __call__(self, features: Floats) -> View:
        scaled, plain = self._plain(features)
        distances, index, inside = plain, scaled[:, :0], np.arange(len(plain))
        for limit, learned, at in self._stages:
            inside = inside[distances[inside] <= limit]
            index = np.zeros((len(plain), len(learned.signals)))
            index[inside] = learned(scaled[inside]) - at
            distances = np.full(len(plain), np.inf)
            squares = np.square(index[inside]).sum(axis=1) + self._plain_part * plain[inside] ** 2
            distances[inside] = plain[inside] if self._skipped else np.sqrt(squares)
        shuffled = np.random.default_rng(0).permutation(len(plain))
        order = shuffled[np.argsort(distances[shuffled], kind="stable")]
        if self._keeps_summaries:
            return View(distances, scaled, scaled[:, :0], order)
        return View(distances, index, scaled, order)
