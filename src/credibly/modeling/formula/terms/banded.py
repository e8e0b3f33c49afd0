"""A normal distribution whose precision is a narrow band, in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Band:
    """For one pattern of entries on and above the diagonal: that of a chain, open or closed."""

    def __init__(self, rows: Any, columns: Any, size: int) -> None:
        self._order = straight = np.arange(size)
        if 2 * (columns - rows).max() > size:  # a ring is narrow when folded flat
            self._order = np.column_stack([straight, straight[::-1]]).ravel()[:size]
        self._places = np.argsort(self._order)
        ends = self._places[rows], self._places[columns]
        offsets = np.abs(ends[0] - ends[1])
        self._width = int(offsets.max())
        self._slots = np.minimum(*ends) * (self._width + 1) + offsets

    def normal(self, entries: Any, diagonal: Any, score: Any, z: Any) -> tuple[Any, Any, Any]:
        """The mean, what standard normal `z` adds to it, and the diagonal of Cholesky's factor."""
        width, order = self._width, self._order
        band = jax.ops.segment_sum(entries, self._slots, len(order) * (width + 1))
        columns = list(band.reshape(-1, width + 1).T)
        columns[0] += diagonal[order]

        def forward(earlier: Any, given: Any) -> Any:
            """`earlier` has the latest columns of the factor, each with its whitened score."""
            column, pull = given
            for lag, (past, whitened) in enumerate(earlier, 1):
                reach = [*past[lag:], *[0.0] * lag]
                column = [x - past[lag] * y for x, y in zip(column, reach, strict=True)]
                pull -= past[lag] * whitened
            scale = jax.lax.rsqrt(column[0])
            found = [x * scale for x in column], pull * scale
            return [found, *earlier[:-1]], found

        def backward(later: Any, given: Any) -> Any:
            column, sides = given
            found = [
                (side - sum(x * known[n] for x, known in zip(column[1:], later, strict=True)))
                / column[0]
                for n, side in enumerate(sides)
            ]
            return [found, *later[:-1]], found

        zero = jnp.zeros(())
        start = [([zero] * (width + 1), zero)] * width
        factor, whitened = jax.lax.scan(forward, start, (columns, score[order]))[1]
        solved = jax.lax.scan(backward, [[zero] * 2] * width, (factor, [whitened, z]), reverse=True)
        mean, deviation = (x[self._places] for x in solved[1])
        return mean, deviation, factor[0]
