"""The log likelihood of some groups of rows at many positions, in a fixed amount of memory."""

from typing import Any

import jax
import numpy as np

from credibly.compiler import xla
from credibly.methods.numerics import Floats, collector_paused
from credibly.methods.tall.table import Rows, Table

_MOST_ROWS_AT_ONCE, _POINTS_AT_ONCE = 1024, 256


class FactorSums:
    """One program serves all groups, as it takes the rows in pieces of at most `width`."""

    def __init__(self, table: Table, width: int) -> None:
        self._table, self._width = table, min(width, table.chunk, _MOST_ROWS_AT_ONCE)
        with collector_paused():
            graph = table.graph(self._width)

        def program(data: Any, positions: jax.Array, batch: Any) -> Any:
            return jax.vmap(lambda x: graph.bind(data)(x, *batch), out_axes=1)(positions)

        self._data, shapes = jax.device_put(graph.data), table.shapes(self._width)
        given = self._data, np.zeros((_POINTS_AT_ONCE, table.size)), list(map(np.zeros, shapes))
        key = FactorSums, graph.structure, tuple(shapes)
        self._program = xla.compiled(key, lambda: jax.jit(program).lower(*given), level=2)

    def __call__(self, positions: Floats, factors: list[Rows]) -> Floats:
        """As `(factor, position)`."""
        rows, count = np.concatenate(factors), len(positions)
        owners = np.repeat(np.arange(len(factors)), list(map(len, factors)))
        groups = np.resize(
            positions, (-(-count // _POINTS_AT_ONCE), _POINTS_AT_ONCE, self._table.size)
        )
        sums = np.zeros((len(factors), len(groups), _POINTS_AT_ONCE))
        for start in range(0, len(rows), self._width):
            piece = slice(start, start + self._width)
            batch = jax.device_put(self._table.take(np.resize(rows[piece], self._width)))
            present, firsts = np.unique(owners[piece], return_index=True)
            for n, group in enumerate(groups):
                found = xla.first_result(self._program, self._data, group, batch)
                sums[present, n] += np.add.reduceat(found[: len(rows) - start], firsts)
        sums = sums.reshape(len(factors), -1)[:, :count]
        return np.where(sums < np.inf, sums, -np.inf)
