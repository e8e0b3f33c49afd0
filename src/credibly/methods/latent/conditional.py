"""The field given the hyperparameters: Laplace's normal, moved to the mean."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from credibly.methods.numerics import Floats
from credibly.modeling.latent.field import Given
from credibly.modeling.latent.normal import FieldNormal

_MOST_STEPS, _MOST_HALVINGS = 100, 40
# Squared lengths of a step, in posterior standard deviations.
_SAFE, _ARRIVED = 1e-2, 1e-7
_SLOW = 0.05  # a step that shrinks less than this calls for a new factorisation
_NODES, _CORRECTIONS = 13, 2
_LEAST_VARIANCE = 1e-200


class Conditional(NamedTuple):
    """A normal for the field at one point, which stands in a parabola for each row's likelihood.

    Attributes:
        weights: The curvature of each parabola, with its sign turned.
        slopes: Of each parabola at the mean.
        height: The log of the joint density of the point and the data.
    """

    point: Floats
    mean: Floats
    weights: Floats
    slopes: Floats
    height: float


Solve = Callable[[Given, Conditional | None], Conditional]
"""From a point and a conditional near it. It raises `LinAlgError` if it fails."""


def _share_to_take(given: Given, field: Floats, step: Floats) -> float:
    etas, change = given.field.etas(field), given.field.etas(step)
    height = given.height(field, etas)
    for share in 0.5 ** np.arange(_MOST_HALVINGS):
        if given.height(field + share * step, etas + share * change) >= height:
            return float(share)
    return 0.0


def mode(given: Given, start: Floats | None) -> Floats:
    """By Newton's method, which keeps a factorisation for as long as it serves."""
    model, normal, last = given.field, None, np.inf
    field = np.zeros(model.size)
    if start is not None and np.isfinite(given.height(start, model.etas(start))):
        field = start
    for _ in range(_MOST_STEPS):
        slopes, weights = given.response.derivatives(model.etas(field))
        gradient = model.gather(slopes) - given.prior.times(field)
        normal = normal or given.normal(np.maximum(weights, 0))
        step = normal.solve(gradient)
        if not np.isfinite(length := float(step @ gradient)):
            break
        share = 1.0 if length < _SAFE else _share_to_take(given, field, step)
        field = field + share * step
        if length < _ARRIVED or not share or last <= length < _ARRIVED * 1e3:
            return field  # or as near as rounding allows
        normal, last = None if share < 1 or length > _SLOW * last else normal, length
    if last < _SAFE:
        return field
    raise np.linalg.LinAlgError("Newton's method found no mode of the field.")


@cache
def hermite(count: int) -> tuple[Floats, Floats]:
    """The nodes, as a column, and log weights of Gauss's rule for the standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes[:, None], np.log(weights / weights.sum())[:, None]


def _tilted(
    given: Given, etas: Floats, sds: Floats, weights: Floats, slopes: Floats
) -> tuple[Floats, Floats]:
    """With one row's likelihood in place of its parabola: the log mass, and the mean in sds."""
    nodes, log_masses = hermite(_NODES)
    offsets = nodes * sds
    heights = given.response.log_density(etas + offsets)
    heights += log_masses + offsets * (offsets * (weights / 2) - slopes)
    heights -= (top := heights.max(axis=0))
    masses = np.exp(heights, out=heights)
    total = masses.sum(axis=0)
    return top + np.log(total), nodes[:, 0] @ masses / total


def row_sds(normal: FieldNormal) -> Floats:
    """Above 0, also for a row that the field does not enter."""
    return np.sqrt(np.maximum(normal.row_variances, _LEAST_VARIANCE))


def height_of(given: Given, normal: FieldNormal, mean: Floats, log_masses: Floats) -> float:
    """Of the point, with each row's correction taken as independent (Cseke and Heskes 2011)."""
    return given.log_constant(normal) - mean @ given.prior.times(mean) / 2 + log_masses.sum()


def corrected_laplace(given: Given, near: Conditional | None) -> Conditional:
    """Exact for a normal response.

    Otherwise a skewed likelihood puts the mode beside the mean. So each parabola is tilted until
    its row has the mean that the likelihood itself would give it, which needs no new factorisation.
    """
    model, response = given.field, given.response
    mean = np.zeros(model.size) if response.normal else mode(given, near and near.mean)
    slopes, weights = response.derivatives(etas := model.etas(mean))
    normal = given.normal(weights := np.maximum(weights, 0))
    if response.normal:
        mean = normal.solve(model.gather(slopes))
        log_masses = response.log_density(etas := model.etas(mean))
        slopes = response.slopes(etas)
    else:
        sds = row_sds(normal)
        log_masses, shifts = _tilted(given, etas, sds, weights, slopes)
        for _ in range(_CORRECTIONS):
            pulls = np.where(sds**2 > 2 * _LEAST_VARIANCE, shifts / sds, 0)
            change = model.etas(step := normal.solve(model.gather(pulls)))
            mean, etas, slopes = mean + step, etas + change, slopes + pulls - weights * change
            log_masses, shifts = _tilted(given, etas, sds, weights, slopes)
    return Conditional(
        given.point, mean, weights, slopes, height_of(given, normal, mean, log_masses)
    )
