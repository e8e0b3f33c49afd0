"""Where the data differ from what the fitted model would produce.

Each check compares a discrepancy of the data with that of a replicate, draw by draw (Gelman, Meng
and Stern 1996). It reports only a difference that is both beyond chance and large enough to matter.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

import numpy as np
from scipy import sparse
from scipy.special import kolmogi, ndtri

from credibly.errors import listed
from credibly.modeling.protocols import Draws, Replicating
from credibly.modeling.tempering import power_of
from credibly.trust import advice
from credibly.trust.diagnostics import Floats
from credibly.trust.replicated import (
    LEVEL,
    MOST_ROWS,
    NAMED,
    Replicated,
    in_standard_errors,
    is_beyond_chance,
    standard,
)

_LEAST_VARIANCE_OF_COUNT = 0.05
_MOST_SLOPES = 30


class Misfit(Replicated):
    def __init__(self, model: Replicating, draws: Draws, rng: np.random.Generator) -> None:
        super().__init__(model, draws, rng)
        y, mean, replicates = self._with_extremes
        self._is_whole = bool((replicates == np.round(replicates)).all())
        self._is_binary = (
            self._is_whole and replicates.min() >= 0 and max(y.max(), replicates.max()) <= 1
        )
        squares = (replicates - mean) ** 2
        # Without the draw's own replicate, so that it and the data are scaled alike.
        variance = (squares.sum(axis=0) - squares) / (len(squares) - 1)
        scale = np.sqrt(np.abs(variance) + _LEAST_VARIANCE_OF_COUNT * self._is_whole + 1e-300)
        self._all = np.array([y - mean, replicates - mean]) / scale
        self._residuals = self._all[..., :MOST_ROWS]
        self._log_likelihood = lambda: model.log_likelihood(draws, self._rows[:MOST_ROWS])
        self._power = power_of(model)

    def findings(self) -> list[str]:
        if self._is_binary:
            return self._structure()
        if self._data.labels is not None:
            return [*self._structure(), *self._calibration()]
        dispersion = list(self._dispersion())
        shape = [*dispersion, *self._zeros(), *self._skew()]
        local = [] if dispersion else [*self._outliers(), *self._spread(), *self._structure()]
        return [*(shape or self._calibration()), *local]

    def _structure(self) -> list[str]:
        columns, tamed = self._columns, np.clip(self._residuals, -5, 5)
        return [*self._trends(columns, tamed), *self._varying_slopes(columns, tamed)]

    def _dispersion(self) -> Iterator[str]:
        observed, replicated = np.mean(self._residuals**2, axis=2)
        ratio, name = np.median(observed / replicated), self._data.name
        if ratio > 1.15 and is_beyond_chance(observed, replicated):
            yield (
                f"{name} is overdispersed: it varies {ratio:,.1f} times as much as the model "
                f"allows, so intervals are too narrow. {advice.overdispersion(self._data)}"
            )
        elif ratio < 0.6 and is_beyond_chance(-observed, -replicated):
            yield (
                f"{name} is underdispersed: it varies only {ratio:.2f} times as much as the model "
                f"expects, so intervals are too wide. {advice.underdispersion(self._data)}"
            )

    def _zeros(self) -> Iterator[str]:
        observed, replicated = np.mean(self._y == 0), np.mean(self._replicates == 0, axis=1)
        excess = observed - replicated.mean()
        if not self._is_whole:  # rounding gives every value a share, so 0 must stand out
            others = np.unique(self._y[self._y != 0], return_counts=True)[1]
            excess -= 2 * others.max(initial=0) / len(self._y)
        if excess > max(0.01, 0.1 * observed) and is_beyond_chance(observed, replicated):
            yield (
                f"{self._data.name} has excess zeros: {observed:.0%} of rows, where the model "
                f"expects {replicated.mean():.0%}. {advice.zeros(self._data)}"
            )

    def _skew(self) -> Iterator[str]:
        if self._is_whole:
            return
        tamed = np.clip(standard(self._residuals), -3, 3)  # an outlier is another matter
        observed, replicated = np.mean(tamed * tamed * tamed, axis=2)
        for sign, side in ((1, "right"), (-1, "left")):
            is_large = sign * np.mean(observed - replicated) > 0.25
            if is_large and is_beyond_chance(sign * observed, sign * replicated):
                yield (
                    f"The residuals of {self._data.name} are more skewed to the {side} than the "
                    f"model allows. {advice.skew(self._data, side)}"
                )

    def _outliers(self) -> Iterator[str]:
        limit = np.quantile(np.abs(self._residuals[1]).max(axis=1), 1 - LEVEL)
        limit *= 1.5 if len(self._data.values) > MOST_ROWS else 1  # the extremes were picked
        sizes = np.median(np.abs(self._all[0]), axis=0)
        if count := int((sizes > limit).sum()):
            worst = self._rows[np.argsort(-sizes)[: min(count, NAMED)]]
            cells = [f"{self._data.values[n]:.6g} in {self._data.name_row(int(n))}" for n in worst]
            cells += ["others"] * (count > NAMED)
            yield (
                f"{self._data.name} has {'outliers' if count > 1 else 'an outlier'}, further out "
                f"than the model allows: {listed(cells)}. {advice.outliers(self._data)}"
            )

    def _spread(self) -> Iterator[str]:
        level = standard(np.tanh(standard(self._mean)))
        observed, replicated = np.mean(standard(np.abs(self._residuals)) * level, axis=2)
        errors = in_standard_errors(observed, replicated)
        if abs(errors) > -ndtri(LEVEL / 4) and abs(np.mean(observed - replicated)) > 0.1:
            yield (
                f"The noise in {self._data.name} is {'larger' if errors > 0 else 'smaller'} at "
                f"high values, beside low ones, than the model allows. "
                f"{advice.spread(self._data, grows=errors > 0)}"
            )

    def _varying_slopes(self, columns: Mapping[str, Floats], residuals: Floats) -> Iterator[str]:
        by_row = np.ascontiguousarray(residuals.reshape(-1, residuals.shape[2]).T)
        for grouping, all_groups in self._data.groups.items():
            groups, varying = all_groups[self._rows[:MOST_ROWS]], []
            for name, x in islice(columns.items(), _MOST_SLOPES):
                within = x - np.bincount(groups, x)[groups] / np.bincount(groups)[groups]
                norms = np.sqrt(np.bincount(groups, within**2) + 1e-9)
                slopes = sparse.csr_array((within / norms[groups], (groups, np.arange(len(x)))))
                observed, replicated = (slopes @ by_row).var(axis=0).reshape(2, -1)
                is_large = np.ptp(within) > 1e-6 and np.median(observed / replicated) > 1.5
                if is_large and in_standard_errors(observed, replicated) > 4:
                    varying.append(name)
            if varying:
                yield (
                    f"The effect of {listed(varying, NAMED)} differs between levels of "
                    f"{grouping}, so its interval is too narrow. "
                    f"{advice.varying_slope(varying[0], grouping)}"
                )

    def _calibration(self) -> Iterator[str]:
        """LOO-PIT, by truncated importance sampling (Ionides 2008)."""
        log_weights = -self._power * self._log_likelihood()
        weights = np.exp(log_weights - log_weights.max(axis=0))
        weights = np.minimum(weights, np.sqrt(len(weights)) * weights.mean(axis=0))
        weights /= weights.sum(axis=0)
        if not np.mean((weights**2).sum(axis=0) * len(weights) < 4) > 0.9:
            return  # many rows sway the fit so much that the weights cannot leave them out
        below, tied = (
            (weights * side).sum(axis=0)
            for side in (self._replicates < self._y, self._replicates == self._y)
        )
        ranks = np.sort(below + self._rng.random(len(below)) * tied)
        distance = np.abs(ranks - (np.arange(len(ranks)) + 0.5) / len(ranks)).max()
        if distance > max(kolmogi(LEVEL) / np.sqrt(len(ranks)), 0.04):
            yield (
                f"The distribution of {self._data.name} has another shape than the model's "
                f"(LOO-PIT is up to {distance:.2f} from uniform, and 50% intervals hold "
                f"{np.mean(np.abs(ranks - 0.5) < 0.25):.0%} of left-out rows). "
                f"{advice.shape(self._data)}"
            )
