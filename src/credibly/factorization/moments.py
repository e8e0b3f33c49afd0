"""The traits of a user or an item, and their moments in packed form.

Traits are `rank` factors and then a bias. With a 1 appended, the lower triangle of their outer
product holds the second moments, the means and a count. So one sparse product sums all that a
regression needs, and the same code serves draws and distributions.
"""

from functools import cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from credibly.methods.numerics import Floats

Codes = NDArray[np.intp]

_BLOCK_NUMBERS = 2**17  # in a block's largest array, which should stay in the cache
_FEWEST_ROWS = 128  # with fewer, Python's overhead would outweigh the cache


def packed_size(size: int) -> int:
    return (size + 1) * (size + 2) // 2


def size_of(moments: Floats) -> int:
    """The number of traits."""
    return isqrt(2 * moments.shape[-1]) - 1


@cache
def places(size: int) -> Codes:
    """Where each entry of the outer product lies in the packed form."""
    place = np.empty((size + 1, size + 1), np.intp)
    rows, columns = np.tril_indices(size + 1)
    place[rows, columns] = place[columns, rows] = np.arange(len(rows))
    return place


def as_partner(size: int) -> Codes:
    """Swaps the bias and the 1, so that a dot product with a partner is the expected rating."""
    return np.r_[: size - 1, size, size - 1]


def pack(means: Floats, covariances: Floats | None = None) -> Floats:
    """From `(trait, row)` and `(trait, trait, row)` to `(row, packed)`."""
    size, count = means.shape
    packed = np.empty((packed_size(size), count))
    for j, start in enumerate(places(size)[:size, 0]):
        line = np.multiply(means[j], means[: j + 1], out=packed[start : start + j + 1])
        if covariances is not None:
            line += covariances[j, : j + 1]
    packed[-size - 1 : -1], packed[-1] = means, 1
    return packed.T


def means_of(moments: Floats) -> Floats:
    """`(row, trait)`."""
    return moments[:, -size_of(moments) - 1 : -1]


def covariances_of(moments: Floats) -> Floats:
    """`(trait, trait, row)`."""
    means = means_of(moments).T
    return moments.T[places(len(means))[:-1, :-1]] - means[:, None] * means


def product_moments(own: Floats, partners: Floats) -> Floats:
    """Row by row, the mean square of the expected rating, if the two are independent."""
    matching, repeats = _pairing(size_of(own))
    return np.einsum("rk,rk,k->r", own, partners.take(matching, axis=1), repeats)


@cache
def _pairing(size: int) -> tuple[Codes, Floats]:
    rows, columns = np.tril_indices(size + 1)
    order = as_partner(size)
    return places(size)[order[rows], order[columns]], np.where(rows == columns, 1.0, 2.0)


def blocks(count: int, size: int, order: int = 2) -> list[slice]:
    """Of rows that each need a matrix of this size, or with `order=1` a vector."""
    step = max(_FEWEST_ROWS, _BLOCK_NUMBERS // size**order)
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]
