"""The entries of an inverse where its Cholesky factor has entries (Takahashi, Fagan and Chen 1973).

The recurrence runs on panels of adjacent columns, so that BLAS does the work. It holds entry by
entry within the factor's pattern, so what a panel has outside the pattern never reaches a result.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import dtrtri

Array = NDArray[np.float64]
Indices = NDArray[np.integer[Any]]

# Rough costs of one panel, of one entry in it, and of one multiplication.
_PER_PANEL, _PER_ENTRY, _PER_PRODUCT = 30_000, 3.0, 0.1


class _Panel(NamedTuple):
    """The columns from `start` to `end`, with their own rows and then those `below` them.

    Attributes:
        places: Of the factor's entries in the flat panel.
        below: For each pair of the rows below, the place of their entry in the result.
    """

    start: int
    end: int
    places: Indices
    below: Indices


class SelectedInverse:
    """For one pattern of `L`, strictly lower and by column, in `(I + L) D (I + L)'`.

    A result has an entry for each of `L`'s, then the diagonal, and then a 0 for all others.
    """

    def __init__(self, lower: Any) -> None:
        self._size, self._starts, self._rows = lower.shape[0], lower.indptr, lower.indices
        self._columns = np.repeat(np.arange(self._size), np.diff(self._starts))
        self._keys = np.append(self._columns * self._size + self._rows, self._size**2)
        ranges = self._ranges(0, self._size, self._cost(0, self._size))
        self._panels = [self._panel(start, end) for start, end in ranges]

    def places(self, rows: Indices, columns: Indices) -> Indices:
        """In a result."""
        keys = np.minimum(rows, columns).astype(np.int64) * self._size + np.maximum(rows, columns)
        found, count = np.searchsorted(self._keys, keys), len(self._rows)
        found = np.where(self._keys[found] == keys, found, count + self._size)
        return np.where(rows == columns, count + rows, found)

    def _below(self, start: int, end: int) -> Indices:
        rows = self._rows[self._starts[start] : self._starts[end]]
        return np.unique(rows[rows >= end])

    def _cost(self, start: int, end: int) -> float:
        if self._starts[start] == self._starts[end]:
            return 0.0
        height = end - start + len(self._below(start, end))
        return _PER_PANEL + height**2 * (_PER_ENTRY + _PER_PRODUCT * (end - start))

    def _ranges(self, start: int, end: int, cost: float) -> Iterator[tuple[int, int]]:
        """From the last to the first. Columns without an entry need none."""
        middle = (start + end) // 2
        halves = self._cost(start, middle), self._cost(middle, end)
        if cost and (start == middle or cost < sum(halves)):
            yield start, end
        elif cost:
            yield from self._ranges(middle, end, halves[1])
            yield from self._ranges(start, middle, halves[0])

    def _panel(self, start: int, end: int) -> _Panel:
        own, below = slice(self._starts[start], self._starts[end]), self._below(start, end)
        rows = np.searchsorted(np.concatenate([np.arange(start, end), below]), self._rows[own])
        places = rows * (end - start) + self._columns[own] - start
        return _Panel(start, end, places, self.places(below[:, None], below).astype(np.int32))

    def __call__(self, entries: Array, pivots: Array) -> Array:
        """From the entries of `L`, and the diagonal of `D`."""
        found = np.concatenate([np.zeros(len(entries)), 1 / pivots, [0.0]])
        diagonal = found[len(entries) : -1]
        for start, end, places, below in self._panels:
            own, width = slice(self._starts[start], self._starts[end]), end - start
            panel = np.eye(width + len(below), width)
            panel.ravel()[places] = entries[own]
            inverse = dtrtri(panel[:width], lower=1, unitdiag=1)[0]
            reach = panel[width:] @ inverse
            panel[width:] = -(found.take(below) @ reach)
            panel[:width] = (inverse.T / pivots[start:end]) @ inverse - reach.T @ panel[width:]
            found[own], diagonal[start:end] = panel.ravel()[places], panel.diagonal()
        return found
