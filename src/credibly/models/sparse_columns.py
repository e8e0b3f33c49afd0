"""The columns of a sparse regression, free of their units and of repeats."""

import numpy as np

from credibly.errors import InputError
from credibly.modeling.shrinkage import Array

_ROUNDING, _DIGITS = 1e-13, 9


def centre_and_spread(x: Array) -> tuple[Array, Array]:
    """Of each column. The spread is 0 where it is only rounding, and no square overflows."""
    size = np.abs(x).max(axis=0)
    shrunk = x / np.where(size > 0, size, 1)
    spread = shrunk.std(axis=0)
    return size * shrunk.mean(axis=0), size * spread * (spread > _ROUNDING)


class Standardised:
    """Columns that are equal but for their units are one, and share its coefficient equally.

    Attributes:
        x: The distinct columns that vary, each with mean 0 and sd 1.
        sources: For each given column, its place among those.
        factors: From the coefficient there to that of the given column; 0 if it is constant.
    """

    def __init__(self, table: Array) -> None:
        self.centre, spread = centre_and_spread(table)
        if not len(varying := np.flatnonzero(spread)):
            raise InputError("Every column of x has one value in all rows. Give one that varies.")
        x = (table[:, varying] - self.centre[varying]) / spread[varying]
        signs = np.sign(x[(np.abs(x) > 1e-3).argmax(axis=0), np.arange(len(varying))])
        x *= signs
        places: dict[bytes, int] = {}
        keys = (column.tobytes() for column in x.T.round(_DIGITS) + 0.0)  # -0 is 0
        sources = np.array([places.setdefault(key, len(places)) for key in keys])
        _, first, repeats = np.unique(sources, return_index=True, return_counts=True)
        self.x = x[:, first]
        self.sources, self.factors = np.zeros(len(spread), np.intp), np.zeros(len(spread))
        self.sources[varying] = sources
        self.factors[varying] = signs / (spread[varying] * repeats[sources])
