"""A latent field given its hyperparameters, with a site on each row's linear predictor."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from credibly.methods.ep.loop import Match, settle
from credibly.methods.ep.quadrature import Quadrature
from credibly.methods.latent.conditional import (
    Conditional,
    Solve,
    corrected_laplace,
    height_of,
    row_sds,
)
from credibly.methods.latent.nested import solve_nested
from credibly.methods.method import Run
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.modeling.latent.field import Given
from credibly.modeling.protocols import LatentGaussian
from credibly.results.result import Result

_TOLERANCE = 2e-3  # the height is stationary in the sites, so its error is about the square
_NEGLIGIBLE = 1e-12  # a row's share of its own precision, under which an update is only rounding
# The share of a row's precision that its cavity keeps, at least.
_LEFT_IF_CONCAVE, _LEFT_OTHERWISE = 1e-10, 0.1


class _Field:
    """`sites` has the curvature of each row's parabola with its sign turned, and its slope at 0."""

    def __init__(self, given: Given, sites: Floats) -> None:
        self.given, self.sites, self.weights = given, sites, sites[0]
        self.normal = given.normal(self.weights)
        self.mean = self.normal.solve(given.field.gather(sites[1]))
        self.etas = given.field.etas(self.mean)
        self.sds = row_sds(self.normal)
        self.slopes = sites[1] - self.weights * self.etas
        self.is_free = self.sds**2 * (abs(self.weights) + given.response.unit**-2) > _NEGLIGIBLE

    @classmethod
    def like(cls, given: Given, other: Conditional) -> "_Field":
        at_zero = other.slopes + other.weights * given.field.etas(other.mean)
        return cls(given, np.array([other.weights, at_zero]))

    def moved(self, step: Floats) -> "_Field":
        return _Field(self.given, self.sites + step)

    def distance(self, other: "_Field") -> float:
        changes = (other.etas - self.etas) / self.sds, np.log(other.sds / self.sds)
        return float(np.abs(changes).max(initial=0, where=self.is_free))


class RowSites:
    """A `Solve`, by parallel expectation propagation (Cseke and Heskes 2011)."""

    def __init__(self, power: float, *, least_weight: float = -np.inf) -> None:
        self._power, self._least_weight, self._quadrature = power, least_weight, Quadrature()

    def _match(self, field: _Field) -> Match:
        given, sds = field.given, field.sds
        # The site in standard units, where the row's marginal has the precision 1.
        bends, slopes = field.weights * sds**2, field.slopes * sds
        left = _LEFT_IF_CONCAVE if given.field.is_log_concave else _LEFT_OTHERWISE
        # Other rows' negative sites can leave a cavity improper. A smaller power never does.
        powers = self._power / np.maximum(self._power * bends / (1 - left), 1)
        widths = (1 - powers * bends) ** -0.5

        def log_ratio(points: Floats) -> Floats:
            heights = given.response.log_density(field.etas + points * sds)
            return powers * (heights + points * (points * (bends / 2) - slopes))

        tilted = self._quadrature(log_ratio, -powers * slopes * widths**2, widths)
        floor = 1 + powers * (self._least_weight - field.weights) * sds**2
        precisions = np.maximum(1 / tilted.variance, floor)
        weights = (precisions - 1) / (powers * sds**2)
        pulls = tilted.mean * precisions / (powers * sds)
        step = np.where(field.is_free, [weights, pulls + weights * field.etas], 0)
        if not np.isfinite(step).all():
            raise np.linalg.LinAlgError("The likelihood of a row overflows under its cavity.")
        gaps = np.where(field.is_free, [tilted.mean, np.log(precisions) / 2] / powers, 0)
        height = height_of(given, field.normal, field.mean, tilted.log_mass / powers)
        return Match(step, gaps, height)

    def _from(self, given: Given, start: Conditional) -> Conditional:
        field, height, failure = settle(_Field.like(given, start), self._match, _TOLERANCE)
        if failure:
            raise np.linalg.LinAlgError(failure)
        return Conditional(given.point, field.mean, field.weights, field.slopes, height)

    def __call__(self, given: Given, near: Conditional | None) -> Conditional:
        if given.response.normal:  # each site is its likelihood
            return corrected_laplace(given, near)
        self._quadrature.relax()
        if near:
            with suppress(np.linalg.LinAlgError):  # its sites may not suit this prior
                return self._from(given, near)
        return self._from(given, corrected_laplace(given, near))


class _Unstable(Exception):
    """Ends an integration, which would only note a `LinAlgError` and go on."""


def _or_unstable(solve: Solve, given: Given, near: Conditional | None) -> Conditional:
    try:
        return solve(given, near)
    except np.linalg.LinAlgError:
        raise _Unstable from None


def solve_field(method: Any, target: Target, run: Run) -> Result:
    """`method` has the options.

    Rows that disagree under heavy tails can leave no fixed point that damping reaches. The whole
    fit then starts again at a lower power, as heights under two powers do not make one surface.
    """
    assert isinstance(target.model, LatentGaussian)
    power, nested = method.power, partial(solve_nested, method, target, run, design="auto")
    if target.model.latent_field().is_log_concave:
        return nested(RowSites(power, least_weight=0))

    def fitted(solve: Solve, *, strictly: bool = True) -> Result:
        result = nested(partial(_or_unstable, solve) if strictly else solve)
        # Laplace's heights can be far off under heavy tails, and would pass for other modes.
        return replace(result, mixture=result.mixture and replace(result.mixture, solve=solve))

    with suppress(_Unstable):
        return fitted(RowSites(power))
    try:
        result, change = fitted(RowSites(power / 2)), f"{power / 2:g}"
    except _Unstable:
        result = fitted(RowSites(power / 4, least_weight=0), strictly=False)
        change = f"{power / 4:g} and no site of negative precision"
    remark = f"It did not converge at the power {power:g}, so it ran with the power {change}."
    return result.noting(remarks=[*result.record["remarks"], remark])
