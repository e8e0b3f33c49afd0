"""Where the data differ from a fitted quantile, which claims only a row's chance to lie below."""

from collections.abc import Iterator

import numpy as np

from credibly.modeling.protocols import Draws, Replicating
from credibly.trust.replicated import Replicated, is_beyond_chance

_FEWEST_BEYOND, _MOST_TIED = 2, 0.05  # rows for each coefficient, and a share of the rows


class QuantileMisfit(Replicated):
    def __init__(
        self, model: Replicating, draws: Draws, rng: np.random.Generator, quantile: float
    ) -> None:
        super().__init__(model, draws, rng)
        self._quantile, self._parameters = quantile, len(draws)

    def findings(self) -> Iterator[str]:
        quantile = self._quantile
        name, beyond = self._data.name, len(self._data.values) * min(quantile, 1 - quantile)
        if beyond < _FEWEST_BEYOND * self._parameters:
            yield (
                f"Only about {beyond:.2g} rows lie beyond this quantile of {name}, too few to "
                "calibrate by, so intervals may be too narrow. Use fewer terms, a quantile nearer "
                "0.5, or a family with a distribution."
            )
        tied = np.unique(self._y, return_counts=True)[1]
        if np.sum(tied * (tied - 1)) > _MOST_TIED * len(self._y) ** 2:
            yield (
                f"{name} has many ties, so its quantiles move in steps, and the intervals are only "
                "rough. For counts or levels, try the family negative_binomial or ordinal."
            )
            return
        are_below = np.array([self._y < self._mean, self._rng.random(self._mean.shape) < quantile])
        observed, replicated = are_below.mean(axis=2)
        is_off = any(is_beyond_chance(sign * observed, sign * replicated) for sign in (1, -1))
        if is_off and abs(observed.mean() - quantile) > 0.1 * min(quantile, 1 - quantile):
            yield (
                f"The fit is not the {quantile:g} quantile of {name}: a share of "
                f"{observed.mean():.3g} of the rows lie below it. Widen any prior that the data "
                "contradict, or give the formula an intercept."
            )
        else:
            yield from self._trends(self._columns, quantile - are_below)
