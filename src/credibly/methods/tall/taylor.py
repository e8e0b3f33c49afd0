"""Each row's Taylor polynomial of second order, and what its log likelihood has beyond that."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.errors import InputError
from credibly.methods.numerics import Floats, collector_paused
from credibly.methods.tall.table import Rows, Table

PROBES = 4
"""The positions at which one call measures the remainders."""
_DIRECTIONS = 32


def remainders(rows: Callable[[Any], Any], anchor: Any, offset: Any) -> Any:
    """What each row's log likelihood has beyond its Taylor polynomial of second order."""

    def along(position: Any) -> Any:
        return jax.jvp(rows, (position,), (offset,))

    (level, slope), (_, bend) = jax.jvp(along, (anchor,), (offset,))
    return rows(anchor + offset) - level - slope - bend / 2


def _bend(rows: Any, weights: Any, position: Any, directions: Any) -> Any:
    gradient = jax.grad(lambda x: jnp.sum(weights * rows(x)))
    return jax.vmap(lambda direction: jax.jvp(gradient, (position,), (direction,))[1])(directions)


def _remainder(rows: Any, weights: Any, anchor: Any, offsets: Any) -> Any:
    found = jax.vmap(partial(remainders, rows, anchor))(offsets)
    return jnp.append(found @ weights, jnp.full(PROBES, 1 / PROBES) @ found**2)


def _grouped(vectors: Floats, size: int) -> Floats:
    """The last group is filled up with repeats."""
    return np.resize(vectors, (-(-len(vectors) // size), size, vectors.shape[1]))


class Taylor:
    """Passes over a table. Their programs compile in the background."""

    def __init__(self, table: Table) -> None:
        self._table, self._directions = table, min(table.size, _DIRECTIONS)
        try:
            with collector_paused():
                self._bend = table.compile(_bend, np.zeros((self._directions, table.size)))
                self._remainder = table.compile(_remainder, np.zeros((PROBES, table.size)))
        except TypeError as error:
            raise InputError(
                "A tall-data method needs second derivatives of log_likelihood, in forward mode. "
                f'Write any jax.custom_vjp as a jax.custom_jvp, or use "nuts". JAX says: {error}'
            ) from error

    def hessian(self, position: Floats) -> Floats:
        groups = _grouped(np.eye(self._table.size), self._directions)

        def work(call: Any) -> Floats:
            return np.concatenate([call(self._bend, position, group) for group in groups])

        return np.asarray(sum(self._table.by_chunks(work, None)))[: self._table.size]

    def remainders(
        self,
        anchor: Floats,
        offsets: Floats,
        rows: Rows | None = None,
        weights: Floats | None = None,
    ) -> Iterator[tuple[Floats, Floats]]:
        """For each chunk, their sum at each offset, and each row's mean square."""
        left, groups = self._table.count if rows is None else len(rows), _grouped(offsets, PROBES)

        def work(call: Any) -> tuple[Floats, Floats]:
            sums, squares = [], np.zeros(self._table.chunk)
            for group in groups:
                found = call(self._remainder, anchor, group)
                sums += found[:PROBES].tolist()
                squares += found[PROBES:] / len(groups)
            return np.array(sums[: len(offsets)]), squares

        for sums, squares in self._table.by_chunks(work, rows, weights):
            yield sums, squares[:left]
            left -= self._table.chunk
