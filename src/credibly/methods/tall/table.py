"""Sums over the rows of a model, a chunk at a time, so that the data may stay on disk."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from credibly.compiler import xla
from credibly.compiler.cost import operations
from credibly.compiler.graph import Graph
from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.methods.numerics import Floats, collector_paused, cores
from credibly.methods.target import Target
from credibly.modeling.arguments import blocks
from credibly.modeling.prior_alone import PriorAlone
from credibly.modeling.rowwise import Rowwise
from credibly.modeling.tracing import UNTRACEABLE, tracing

Rows = NDArray[np.intp]

_CHUNK, _CHUNK_NUMBERS = 4096, 2**21
_CHUNKS_AT_ONCE, _LONE_ROWS = 32, 32
_OTHERWISE = 'Prepare such columns beforehand, or use "nuts".'


def _slope(rows: Any, weights: Any, position: Any) -> Any:
    return jnp.append(*jax.value_and_grad(lambda x: jnp.sum(weights * rows(x)))(position))


class Table:
    """The likelihood of a model. Where a method takes `rows`, `None` stands for all.

    Attributes:
        width: The numbers in one row.
        prior: The model without its rows.
    """

    def __init__(self, model: Rowwise) -> None:
        self.model, self.size, self._columns = model, model.layout.size, model.columns()
        self.count, self.width = len(self._columns[0]), sum(map(prod, self.shapes(1)))
        if not self.count:
            raise InputError('The data have no rows. To draw from the prior, use "nuts".')
        self.chunk = min(self.count, _CHUNK, max(_CHUNK_NUMBERS // self.width, 2))
        with collector_paused():
            self._graph = self.graph(self.chunk)
            self._data = jax.device_put(self._graph.data)
            self._slope = self.compile(_slope)
        self.prior = Target(PriorAlone(model))
        if "gather" in operations(self._graph.nodes):
            self._check_indices()

    def shapes(self, count: int) -> list[tuple[int, ...]]:
        return [(count, *column.shape[1:]) for column in self._columns]

    def take(self, rows: Rows | slice) -> list[Floats]:
        # `take` is the quicker, but would copy all of a column that is not contiguous.
        return [
            np.ascontiguousarray(
                c[rows]
                if isinstance(rows, slice) or not c.flags.c_contiguous
                else c.take(rows, axis=0),
                np.float64,
            )
            for c in self._columns
        ]

    def take_traced(self, rows: jax.Array) -> list[jax.Array]:
        """As `take` within a program, which then holds all the data."""
        return [jnp.asarray(column)[rows] for column in self._columns]

    def each(self, position: jax.Array, batch: Sequence[Any]) -> jax.Array:
        """The log likelihood of each row that `take` gave."""
        # `trace` holds its inputs to be finite, and data need not be.
        typed = [
            lax.stop_gradient(part).astype(column.dtype if column.dtype.kind in "biu" else float)
            for part, column in zip(batch, self._columns, strict=True)
        ]
        try:
            return self.model.evaluate_batch(position, typed).astype(float)
        except UNTRACEABLE as error:
            raise InputError(
                "A method that reads batches traces the data too, so log_likelihood must use "
                f"jax.numpy on them, and not NumPy or `if`. {_OTHERWISE} JAX says: {error}"
            ) from error
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            raise InputError(
                "log_likelihood fails on a batch of the rows. Put every array that has a value for "
                f"each row in data, and assume no number of rows. It says: {error}"
            ) from error

    def graph(self, count: int) -> Graph:
        """`each` for so many rows."""
        with tracing():
            return trace(lambda x, *batch: self.each(x, batch), (self.size,), *self.shapes(count))

    def _check_indices(self) -> None:
        """Tracing refuses an index that is out of range, but only in rows that it is shown."""
        integers = [c for c in self._columns if c.dtype.kind in "iu" and c.size]
        extremes = {row for column in integers for row in _extreme_rows(column)}
        for row in sorted(extremes):
            with tracing():
                trace(partial(self.each, batch=self.take(np.array([row]))), (self.size,))

    def compile(self, function: Callable[..., Any], *rest: Floats) -> Any:
        """`function(rows, weights, position, *rest)` on one chunk, for `by_chunks` to call."""

        def program(data: Any, batch: Any, *arguments: Any) -> Any:
            bound = self._graph.bind(data)
            return (function(lambda x: bound(x, *batch)[0], *arguments),)

        batch = [jax.ShapeDtypeStruct(shape, np.float64) for shape in self.shapes(self.chunk)]
        arguments = self._data, batch, np.zeros(self.chunk), np.zeros(self.size), *rest
        key = function, self._graph.structure, tuple(self.shapes(self.chunk))
        return xla.compiled(key, lambda: jax.jit(program).lower(*arguments), level=2)

    def by_chunks(
        self, work: Callable[..., Any], rows: Rows | None, weights: Floats | None = None
    ) -> Iterator[Any]:
        """`work(call)` on each chunk, in order, so that threads do not affect the rounding."""
        count = self.count if rows is None else len(rows)

        def run(start: int) -> Any:
            chosen: Any = slice(start, start + self.chunk)
            padded = np.zeros(self.chunk)
            padded[: count - start] = 1 if weights is None else weights[chosen]
            if start + self.chunk > count:
                chosen = np.minimum(np.arange(start, start + self.chunk), count - 1)
            given = self._data, self.take(chosen if rows is None else rows[chosen]), padded
            return work(lambda program, *rest: xla.first_result(program, *given, *rest))

        starts = range(0, count, self.chunk)
        if len(starts) == 1:
            yield run(0)
            return
        with ThreadPoolExecutor(cores(), thread_name_prefix="credibly-rows") as pool:
            for first in range(0, len(starts), _CHUNKS_AT_ONCE):
                yield from pool.map(run, starts[first : first + _CHUNKS_AT_ONCE])

    def slopes(self, positions: Floats, rows: Rows | None = None) -> Floats:
        """At each position, the log likelihood and then its gradient."""
        chunks = self.by_chunks(
            lambda call: np.array([call(self._slope, x) for x in positions]), rows
        )
        return np.asarray(sum(chunks))

    def _alone(self, position: Floats, rows: Rows) -> float:
        """The log likelihood of a batch of just these rows."""
        with collector_paused():
            graph = self.graph(len(rows))

        def program(data: Any, *arguments: Any) -> Any:
            return graph.bind(data)(*arguments)

        given = graph.data, position, *self.take(rows)
        key = Table._alone, graph.structure, tuple(self.shapes(len(rows)))
        compiled = xla.compiled(key, lambda: jax.jit(program).lower(*given), level=0)
        return float(xla.first_result(compiled, *given).sum())

    def check_separable(self, position: Floats, rng: np.random.Generator) -> None:
        """Raise if rows have other values once they are dealt anew, or in a shorter batch."""
        rows = rng.integers(self.count, size=2 * self.chunk)
        dealt = rows[np.argsort(rows % max(self.count // 2, 1), kind="stable")]
        first, second = (self.slopes(position[None], order)[0, 0] for order in (rows, dealt))
        probes = rows[: min(_LONE_ROWS, (self.chunk + 1) // 2)]
        among, alone = self.slopes(position[None], probes)[0, 0], self._alone(position, probes)
        for a, b, count in ((first, second, len(rows)), (among, alone, len(probes))):
            if abs(a - b) > 1e-11 * (abs(a) + count):
                raise InputError(
                    "log_likelihood gives a row a value that depends on the other rows, as x - "
                    "x.mean(), len(x) or a lag does, so batches would change the model. "
                    + _OTHERWISE
                )


def _extreme_rows(column: Any) -> list[int]:
    found, done = [], 0
    for part in blocks(column):
        for at in (part.argmin(), part.argmax()):
            found.append((int(part.flat[at]), done + int(np.unravel_index(at, part.shape)[0])))
        done += len(part)
    return [min(found)[1], max(found)[1]]
