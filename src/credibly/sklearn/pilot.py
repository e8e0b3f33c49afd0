"""A rough fit that outliers cannot move, by which to centre the coordinates of a robust model."""

import numpy as np

from credibly.modeling.formula.columns import Array

_CLIP = 2.5  # in typical residuals
_MOST_STEPS, _SETTLED = 200, 1e-3


def without_outliers(y: Array, basis: Array) -> tuple[Array, float]:
    """`y` with its outliers pulled in towards a linear fit, and a typical residual's size.

    It is Huber's iteration of clipped residuals, from the median. `basis` has orthonormal columns.
    The typical residual is the middle one of those that a fit through single rows would leave, so
    with as many columns as rows nothing is clipped.
    """
    basis = basis - basis.mean(axis=0)  # which changes only directions in which no feature varies
    rows, columns = basis.shape
    middle, fitted = min((rows + columns + 1) // 2, rows - 1), np.full(rows, np.median(y))
    for _ in range(_MOST_STEPS):
        typical = float(np.partition(np.abs(y - fitted), middle)[middle])
        residuals = np.clip(y - fitted, -_CLIP * typical, _CLIP * typical)
        cleaned, step = fitted + residuals, residuals.mean() + basis @ (basis.T @ residuals)
        if np.linalg.norm(step) <= _SETTLED * typical:
            break
        fitted = fitted + step
    return cleaned, typical
