"""An orthogonal basis for the columns of a design."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from credibly.errors import InputError, listed
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.design import Design, constant_error

_COLLINEAR = 1e-9
_ROUNDING = 8 * np.finfo(np.float64).eps


@dataclass(frozen=True)
class Basis:
    """Orthogonal columns of mean square 1, with `matrix @ to_coefficients == columns`.

    `to_centred` gives instead the coefficients of the design with `means` taken off.
    """

    columns: Array
    to_coefficients: Array
    to_centred: Array
    means: Array


def orthogonalise(design: Design) -> Basis:
    """The basis of a design, or an error that names its constant or collinear columns."""
    rows, size = design.matrix.shape
    if rows < size:
        raise InputError(
            f"The formula has {size} coefficients, and the data only {rows} complete rows. Use "
            "fewer terms or more rows, and leave out any column that labels each row."
        )
    means = design.matrix.mean(axis=0) * (design.baseline.any() & ~design.baseline)
    centred = design.matrix - means
    spreads = np.sqrt(np.mean(centred**2, axis=0))
    for j in np.flatnonzero(~design.baseline | (spreads == 0)):
        column = design.matrix[:, j]
        is_flat = np.ptp(column) <= _ROUNDING * abs(column[0])
        if is_flat and (design.baseline.any() or column[0] == 0):
            raise constant_error(design.names[j], f"{column[0]:g}")
    q, r = linalg.qr(centred / spreads, mode="economic", overwrite_a=True, check_finite=False)
    r /= np.sqrt(rows)
    # Centring leaves the rounding error of a large mean behind, which is no information.
    noise = np.maximum.accumulate(_ROUNDING * np.abs(means) / spreads)
    for j in np.flatnonzero(np.abs(np.diag(r)) < _COLLINEAR + noise):
        weights = linalg.solve_triangular(r[:j, :j], r[:j, j])
        others = [repr(design.names[k]) for k in np.flatnonzero(np.abs(weights) > 1e-6)]
        raise InputError(
            f"{design.names[j]!r} is collinear with {listed(others) or 'the intercept'}, so the "
            "data cannot tell their effects apart. Take one of them out of the formula."
        )
    shift = np.outer(design.baseline, means)
    to_centred = linalg.solve_triangular(r, np.eye(size)) / spreads[:, None]
    return Basis(q * np.sqrt(rows), to_centred - shift @ to_centred, to_centred, means)
