"""What the checks of misfit share: the rows that they read, and the test for a trend."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import ndtri

from credibly.errors import listed
from credibly.modeling.protocols import Draws, Replicating
from credibly.trust import advice
from credibly.trust.diagnostics import Floats

MOST_ROWS = 10_000
_EXTREMES = 10  # of the rows beyond those, at each end, which are still checked as outliers
LEVEL = 0.005  # of each check
NAMED = 3


def is_beyond_chance(observed: Floats, replicated: Floats) -> bool:
    return bool(np.mean(replicated >= observed) <= LEVEL)


def in_standard_errors(observed: Floats, replicated: Floats) -> float:
    return float(np.nan_to_num(np.mean(observed - replicated) / replicated.std()))


def standard(values: Floats) -> Floats:
    centred = values - values.mean(axis=-1, keepdims=True)
    return np.nan_to_num(centred / centred.std(axis=-1, keepdims=True))


class Replicated:
    """Up to `MOST_ROWS` rows and then the extremes, with their means and replicates by draw."""

    def __init__(self, model: Replicating, draws: Draws, rng: np.random.Generator) -> None:
        self._data = data = model.observations()
        self._rng, self._rows = rng, np.arange(len(data.values))
        if len(self._rows) > MOST_ROWS:
            ranked = np.argsort(data.values)
            sample = np.sort(rng.choice(self._rows, MOST_ROWS, replace=False))
            extremes = np.setdiff1d([ranked[:_EXTREMES], ranked[-_EXTREMES:]], sample)
            self._rows = np.concatenate([sample, extremes])
        mean, replicates = model.replicate(draws, self._rows, rng)
        if not np.isfinite(mean).all():
            mean = np.broadcast_to(np.median(replicates, axis=0), mean.shape)
        self._with_extremes = data.values[self._rows], mean, replicates
        self._y, self._mean, self._replicates = (a[..., :MOST_ROWS] for a in self._with_extremes)

    @property
    def _columns(self) -> dict[str, Floats]:
        rows = self._rows[:MOST_ROWS]
        return {k: np.clip(standard(x[rows]), -3, 3) for k, x in self._data.predictors.items()}

    def _trends(self, columns: Mapping[str, Floats], residuals: Floats) -> Iterator[str]:
        sloped, bent = [], []
        for name, x in columns.items():
            limit = max(-ndtri(LEVEL / 2 / len(columns)), 0.05 * np.sqrt(len(x)))
            shapes = np.linalg.qr(np.vander(x, min(len(np.unique(x)), 3), increasing=True))[0]
            errors = [abs(in_standard_errors(*(residuals @ shape))) for shape in shapes.T[1:]]
            if len(errors) == 2 and errors[1] > limit:
                bent.append(name)
            elif errors and errors[0] > limit:
                sloped.append(name)
        if bent:
            yield (
                f"The residuals of {self._data.name} bend with {listed(bent, NAMED)}, so the "
                f"model misses a curve. {advice.curvature(bent[0])}"
            )
        if sloped:
            yield (
                f"The residuals of {self._data.name} still rise or fall with "
                f"{listed(sloped, NAMED)}. {advice.trend(sloped[0])}"
            )
