"""A normal response with one unknown standard deviation, `sigma`."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array, Labels
from credibly.modeling.formula.design import check_magnitude
from credibly.modeling.formula.expressions import evaluate
from credibly.modeling.formula.families.base import Expansion, Family, LogLikelihood, Scale
from credibly.modeling.formula.syntax import Factor
from credibly.modeling.formula.table import Table

# Residuals this small beside the response are rounding errors.
_EXACT = 1e-13


class Gaussian(Family):
    links = ("identity", "log")
    parameters = ("sigma",)

    def _read(self, response: Factor, table: Table) -> Array:
        y = evaluate(response, table)
        if isinstance(y, Labels):
            raise InputError(
                f"The gaussian family needs numbers, but {self.name!r} holds labels, such as "
                f"{y.levels[y.codes[0]]!r} in {table.row(0)}. For two outcomes, choose the "
                "family bernoulli."
            )
        check_magnitude(self.name, y)
        if np.ptp(y) == 0:
            raise InputError(
                f"The response {self.name!r} is constant: it is {y[0]:g} in every complete row. "
                "Give rows in which it varies."
            )
        if self.link == "log" and y.mean() <= 0:
            raise InputError(
                f"The log link needs a positive mean, but that of {self.name!r} is "
                f"{y.mean():.3g}. Choose the identity link."
            )
        return y

    def _spread(self, centred: bool) -> float:
        return float(np.std(self.y, ddof=1) if centred else _root_mean_square(self.y))

    def extent(self, centred: bool) -> tuple[float, float]:
        if self.link == "identity":
            return float(self.y.mean()) if centred else 0.0, self._spread(centred)
        level = float(np.log(self.y.mean()))
        return (level, 1.0) if centred else (0.0, float(np.hypot(level, 1)))

    def _residuals(self, eta: Array, freedom: int) -> tuple[Array, float]:
        residuals = self.y - (np.exp(eta) if self.link == "log" else eta)
        sigma = np.sqrt(np.sum(residuals**2) / max(freedom, 1))
        if freedom == 0 or sigma < _EXACT * _root_mean_square(self.y):
            raise InputError(
                f"The predictors fit {self.name!r} exactly, which leaves no noise to estimate. "
                "Take out any predictor that was computed from the response, or add rows."
            )
        return residuals, float(sigma)

    def expand(self, eta: Array, freedom: int) -> Expansion:
        residuals, sigma = self._residuals(eta, freedom)
        slope = (np.exp(eta) if self.link == "log" else np.ones_like(eta)) / sigma
        return Expansion(-freedom * np.log(sigma), residuals / sigma * slope, slope**2)

    def scales(self, eta: Array, freedom: int, centred: bool) -> dict[str, Scale]:
        _, sigma = self._residuals(eta, freedom)
        return {"sigma": Scale(self._spread(centred), sigma, (2 * freedom) ** -0.5)}

    def log_likelihood(self, offset: Array, design: Array) -> LogLikelihood:
        rows, target = len(self.y), self.y
        if self.link == "identity":
            # A rotation keeps the sum of squares, and leaves one row per coefficient and one more.
            r = np.asarray(np.linalg.qr(np.column_stack([design, self.y - offset]), mode="r"))
            design, target = np.ascontiguousarray(r[:, :-1]), r[:, -1].copy()

        def total(weights: Any, parameters: Mapping[str, Any]) -> Any:
            mean = jnp.dot(design, weights)
            if self.link == "log":
                mean = jnp.exp(offset + mean)
            log_sigma = jnp.log(parameters["sigma"])
            standardised = (mean - target) * jnp.exp(-log_sigma)
            return -0.5 * jnp.sum(standardised**2) - rows * (log_sigma + 0.5 * np.log(2 * np.pi))

        return total


def _root_mean_square(x: Array) -> float:
    return float(np.sqrt(np.mean(x**2)))
