"""Fewer rows with the same likelihood."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from credibly.modeling.formula.columns import Array

_WORTH_MERGING = 0.8  # at most this share of the rows remains


class Columns(NamedTuple):
    """`(column, row)` for the fixed effects and each grouping's, and each row's groups."""

    fixed: Array
    varying: list[Array]
    indices: list[NDArray[np.intp]]

    def rows(self, kept: Any) -> "Columns":
        fixed, *varying = (np.ascontiguousarray(m[:, kept]) for m in (self.fixed, *self.varying))
        return Columns(fixed, varying, [index[kept] for index in self.indices])


def _classes(columns: Iterable[NDArray[Any]], most: float) -> NDArray[np.intp] | None:
    """Numbers the distinct rows, unless there are over `most`."""
    classes: Any = 0
    for column in columns:
        codes, distinct = pd.factorize(column)
        classes, distinct = pd.factorize(classes * len(distinct) + codes, sort=True)
        if len(distinct) > most:
            return None
    return classes


def distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[Any, Any]:
    """One of each set of equal rows, and how many it stands for; or all rows, once each."""
    classes = _classes(columns, _WORTH_MERGING * len(columns[0]))
    if classes is None:
        return slice(None), 1.0
    _, first, counts = np.unique(classes, return_index=True, return_counts=True)
    return first, counts * 1.0


def rotated(table: Columns, target: Array) -> tuple[Columns, Array]:
    """Rows with the same sum of squared residuals, whatever the coefficients and effects.

    Rows that share all their groups are rotated into one for each group effect. The rest then have
    no group effect, and are rotated into one for each coefficient, and one more.
    """
    effects = sum(map(len, table.varying))
    matrix, count = np.vstack([*table.varying, table.fixed, target]), len(target)
    kept, firsts = [], []
    if table.indices:
        cells = _classes(table.indices, _WORTH_MERGING * count / max(map(len, table.varying)))
        if cells is None:
            return table, target
        first = np.unique(cells, return_index=True)[1]
        members = sparse.csr_array((np.ones(count), (cells, np.arange(count))))
        sizes = np.abs(matrix[:effects]).max(axis=1)
        for column, size in zip(matrix, sizes, strict=False):
            if np.abs(column).max() > 1e-13 * size:  # or two groupings share this column
                norms = np.sqrt(members @ column**2)
                unit = column / np.where(norms > 0, norms, 1)[cells]
                kept.append(np.array([members @ (unit * other) for other in matrix]))
                firsts.append(first)
                for other, along in zip(matrix, kept[-1], strict=True):
                    other -= unit * along[cells]
    rest = np.transpose(np.linalg.qr(matrix[effects:].T, mode="r"))
    matrix = np.hstack([*kept, np.pad(rest, ((effects, 0), (0, 0)))])
    rows = np.concatenate([*firsts, np.zeros(rest.shape[1], np.intp)])
    *varying, fixed = np.split(matrix[:-1], np.cumsum(list(map(len, table.varying)), dtype=int))
    return Columns(fixed, varying, [index[rows] for index in table.indices]), matrix[-1]
