"""Weighted points for a standard normal, which reach far enough for a tilted distribution too."""

from typing import NamedTuple

import numpy as np
from scipy import special

from credibly.methods.numerics import Floats
from credibly.methods.variational.family import noise, standardised

MOST_ON_A_GRID = 2
_REACH, _EVEN = 30.0, 2.0  # the grid's, and that of its evenly spaced part, in sds
_NODES = {1: (128, 2048), 2: (48**2, 128**2)}
_DRAWS, _DRAWS_PER_MOMENT = (512, 8192), 8
_WORK = 1e9  # of one sweep, in additions
_WIDENING = 0.5


class Points(NamedTuple):
    """Their weighted mean is 0, and their covariance the identity, to rounding.

    So a factor that is normal gets its exact site, and any error is in what it has beyond that.
    """

    standard: Floats
    log_weights: Floats
    is_grid: bool = False


def _grid(size: int, count: int) -> Points:
    """The trapezoid rule, which needs no likeness to a normal, on axes that stretch outwards."""
    steps = np.linspace(-1, 1, round(count ** (1 / size))) * np.arcsinh(_REACH / _EVEN)
    mesh = np.stack(np.meshgrid(*[steps] * size), axis=-1).reshape(-1, size)
    points = _EVEN * np.sinh(mesh)
    heights = (np.log(np.cosh(mesh)) - points**2 / 2).sum(axis=1)
    return Points(points, special.log_softmax(heights), is_grid=True)


def _sample(size: int, count: int, rng: np.random.Generator) -> Points:
    width = 1 + _WIDENING / np.sqrt(size)
    points = width * noise(rng, count + count % 2, size, paired=True)
    log_weights = special.log_softmax((width**-2 - 1) * (points**2).sum(axis=1) / 2)
    return Points(standardised(points, np.exp(log_weights)), log_weights)


def points_for(size: int, work: float, rng: np.random.Generator) -> Points:
    """Fewer where each costs much `work`: many rows leave a posterior that is nearly normal."""
    affordable = _WORK / (work + 1)
    if size <= MOST_ON_A_GRID:
        return _grid(size, int(np.clip(affordable, *_NODES[size])))
    return _sample(size, max(int(np.clip(affordable, *_DRAWS)), _DRAWS_PER_MOMENT * size**2), rng)
