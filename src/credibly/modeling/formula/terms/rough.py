"""One term's share in the rough approximation of a posterior, which only sets the coordinates."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.priors import Priors
from credibly.modeling.formula.scalars import Scalar, locate
from credibly.modeling.formula.terms.structure import Parameter, Placed
from credibly.modeling.latent.blocks import Hyperparameter
from credibly.modeling.latent.differences import slope_and_curvature
from credibly.modeling.latent.field import LatentField, Response

_LONGEST_STEP, _LEAST_CURVATURE, _NUDGE = 1.5, 0.5, 0.1


def _start(default: Parameter, name: str, priors: Priors) -> Scalar:
    """Within a given prior, and near the default's start as far as that allows."""
    if name not in priors.given:
        return Scalar(default.prior, default.start)

    def nearness(x: Array) -> Array:
        return -((np.log(x) - default.start) ** 2) / 8 - np.log(x)

    is_bounded = hasattr(default.prior.support, "upper_bound")
    found = locate(name, priors.given[name], np.zeros_like if is_bounded else nearness)[0]
    return replace(found, spread=min(found.spread, 1.0))


class RoughTerm:
    """Its field is about `mode + response @ (weights - mean)`, given all other effects.

    Attributes:
        given: The prior, at typical values of its parameters.
        information: Of each row, less what later terms take.
        pull: Of each row on the field, were the coefficients and all effects up to these 0.
        variances: Of each row's share of the linear predictor.
    """

    response: Array
    information: Array
    pull: Array

    def __init__(self, placed: Placed, priors: Priors) -> None:
        self.placed, rows = placed, placed.design.shape[0]
        self._starts = {k: _start(p, k, priors) for k, p in placed.structure.parameters.items()}
        self.field = LatentField(
            [placed.block],
            {name: Hyperparameter(scalar) for name, scalar in self._starts.items()},
            lambda _: Response(np.zeros_like, 0.0),
            rows=rows,
            reported=(),
            is_log_concave=True,
        )
        self.given = self.field.given(np.zeros(len(self._starts)))
        self.mode, self.variances = np.zeros(self.field.size), np.zeros(rows)
        self._spreads, self._reach = np.ones(len(self._starts)), _LONGEST_STEP
        self._last_step = np.zeros(len(self._starts))

    @property
    def scalars(self) -> dict[str, Scalar]:
        """No narrower than their last step, which is long if the search was cut short."""
        spreads = np.maximum(self._spreads, np.abs(self._last_step))
        return {
            name: Scalar(s.prior, float(s.centre + s.spread * at), float(s.spread * spread))
            for (name, s), at, spread in zip(
                self._starts.items(), self.given.point, spreads, strict=True
            )
        }

    def means(self, distances: Sequence[float]) -> list[Array]:
        """Of the field, with each parameter in turn so many of its sds from its typical value."""
        pull = self.given.prior.times(self.mode)
        pull += self.field.gather(self.information * self.field.etas(self.mode))
        steps = (distance * step for step in np.diag(self._spreads) for distance in distances)
        nearby = (self.field.given(self.given.point + step) for step in steps)
        return [given.normal(self.information).solve(pull) for given in nearby]

    def tune(self, information: Array, score: Array) -> float:
        """One of Newton's steps on the evidence of normal rows. Returns its length in sds."""
        pull = self.field.gather(score + information * self.field.etas(self.mode))

        def height(point: Array) -> Any:
            given = self.field.given(point)
            normal = given.normal(information)
            return given.log_constant(normal) + pull @ normal.solve(pull) / 2

        point, nudges = self.given.point, np.full(len(self._starts), _NUDGE)
        try:
            slope, curvature = slope_and_curvature(height, point, height(point), nudges)
            sizes, axes = np.linalg.eigh(curvature)
        except np.linalg.LinAlgError:
            return 0.0
        covariance = axes / np.maximum(np.abs(sizes), _LEAST_CURVATURE) @ axes.T
        step = covariance @ slope
        if not np.isfinite(step).all():
            return 0.0
        if step @ self._last_step < 0:
            self._reach /= 2
        self._last_step = step / max(1, np.abs(step).max() / self._reach)
        self._spreads = np.sqrt(np.diag(covariance))
        self.given = self.field.given(self.given.point + self._last_step)
        return float(np.abs(self._last_step / self._spreads).max())

    def linearise(self, information: Array, score: Array, columns: Array) -> Array:
        """Sets `response`, to the weights of `columns`. Returns the step at fixed weights."""
        try:
            self.information, normal = information, self.given.normal(information)
        except np.linalg.LinAlgError:
            raise InputError(
                f"{self.placed.structure.name} fits the response so exactly that float64 cannot "
                "hold the noise that is left. Fit data that have noise, or round the response."
            ) from None
        self.response = -normal.solve(self.field.gather(information * columns.T)).T
        self.variances = normal.row_variances
        return normal.solve(self.field.gather(score) - self.given.prior.times(self.mode))
