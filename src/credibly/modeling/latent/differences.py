"""Derivatives of a function of a few hyperparameters, from its values alone."""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def slope_and_curvature(
    height: Callable[[Array], float], point: Array, level: float, steps: Array
) -> tuple[Array, Array]:
    """The gradient and minus the Hessian of `height`, which is `level` at `point`."""
    moves = np.diag(steps)
    up, down = (np.array([height(point + sign * move) for move in moves]) for sign in (1, -1))
    curvature = np.diag(2 * level - up - down)
    for a, b in combinations(range(len(point)), 2):
        both = height(point + moves[a] + moves[b])
        curvature[a, b] = curvature[b, a] = up[a] + up[b] - both - level
    return (up - down) / (2 * steps), curvature / np.outer(steps, steps)
