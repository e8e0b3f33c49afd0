"""Bases for a smooth curve. Each learns its knots from the fitted rows, and then takes any rows."""

from collections.abc import Callable

import numpy as np

from credibly.modeling.formula.columns import Array

Basis = Callable[[Array], Array]
"""From values to `(row, column)`. No sum of the columns is constant."""


def _knots(x: Array, inner: int, degree: int) -> Array:
    shares = np.linspace(0, 1, inner + 2)
    knots = np.quantile(x, shares)
    if not (np.diff(knots) > 0).all():  # ties would put two knots in one place
        knots = np.quantile(np.unique(x), shares)
    return np.pad(knots, degree, mode="edge")


def b_spline(x: Array, df: int, degree: int) -> Basis:
    from scipy.interpolate import BSpline  # slow to import

    spline = BSpline(_knots(x, df - degree, degree), np.eye(df + 1)[:, 1:], degree)
    return lambda at: spline(at)


def natural_spline(x: Array, df: int) -> Basis:
    """Cubic between the knots and straight beyond them. Column `k` is 1 at knot `k` alone."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(_knots(x, df - 1, 0), np.eye(df + 1)[:, 1:], bc_type="natural")

    def basis(at: Array) -> Array:
        inside = np.clip(at, spline.x[0], spline.x[-1])
        return spline(inside) + (at - inside)[:, None] * spline(inside, 1)

    return basis


def polynomial(x: Array, degree: int) -> Basis:
    """Orthonormal over the fitted rows, as R's `poly` is."""
    mean, sd = x.mean(), x.std()

    def powers(at: Array) -> Array:
        return np.vander((at - mean) / sd, degree + 1, increasing=True)

    r = np.linalg.qr(powers(x), mode="r")
    mixing = np.linalg.inv(r * np.sign(np.diag(r))[:, None])[:, 1:]
    return lambda at: powers(at) @ mixing
