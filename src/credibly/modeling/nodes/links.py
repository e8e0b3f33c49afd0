"""From nodes to a parent of another node: moments go forward, and messages come back.

A node's moments are `(batch, plate, statistic)`. The batch holds chains, starts or draws. Along a
link, arrays are `(batch, component, row, statistic)`, with length 1 where nothing varies.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from credibly.modeling.nodes.families import (
    Array,
    Gaussian,
    MatrixGamma,
    inner,
    joined,
    times,
    triangle,
)

Moments = Mapping[str, Array]
Rows = NDArray[np.intp]


class Link(Protocol):
    @property
    def lookups(self) -> tuple["Lookup", ...]: ...

    def forward(self, moments: Moments) -> Array: ...

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        """What a message for each component and row tells the node `name`."""

    def take(self, rows: Rows, local: str | None) -> "Link":
        """For some rows. The node `local` keeps only the entries that they use."""


def reads(link: Link, name: str) -> bool:
    return any(lookup.name == name for lookup in link.lookups)


def _some(array: Array, rows: Rows) -> Array:
    return array if len(array) == 1 else array[rows]


def indicators(index: Rows, size: int) -> Any:
    """Sparse, as `(row, size)`."""
    starts = np.arange(len(index) + 1)
    return sparse.csr_array((np.ones(len(index)), index, starts), (len(index), size))


@dataclass(frozen=True, eq=False)
class Constant:
    """`statistics` is `(row, statistic)`."""

    statistics: Array
    lookups: tuple["Lookup", ...] = ()

    def forward(self, moments: Moments) -> Array:
        return self.statistics[None, None]

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        raise KeyError(name)

    def take(self, rows: Rows, local: str | None) -> Link:
        return Constant(_some(self.statistics, rows))


@dataclass(frozen=True, eq=False)
class Lookup:
    """A node of `size` entries: as it is, at each row's `index`, or at each row's hidden label."""

    name: str
    size: int
    index: Rows | None = None
    by_label: bool = False

    @property
    def lookups(self) -> tuple["Lookup", ...]:
        return (self,)

    def forward(self, moments: Moments) -> Array:
        own = moments[self.name]
        if self.by_label:
            return own[:, :, None]
        return (own if self.index is None else own.take(self.index, axis=1))[:, None]

    @cached_property
    def _scatter(self) -> Any:
        assert self.index is not None
        return indicators(self.index, self.size).T

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        if self.by_label:
            return message.sum(axis=2)
        message = message[:, 0] if message.shape[1] == 1 else message.sum(axis=1)
        if self.index is None:
            return message if self.size > 1 else message.sum(axis=1, keepdims=True)
        if len(self.index) == 1:  # one entry for all rows
            message = message.sum(axis=1, keepdims=True)
        batch, rows, width = message.shape
        summed = self._scatter @ message.swapaxes(0, 1).reshape(rows, -1)
        return summed.reshape(self.size, batch, width).swapaxes(0, 1)

    def take(self, rows: Rows, local: str | None) -> Link:
        if self.by_label or (self.index is None and self.size == 1):
            return self
        index = rows if self.index is None else _some(self.index, rows)
        if self.name != local:
            return replace(self, index=index)
        kept, index = np.unique(index, return_inverse=True)
        return Lookup(self.name, len(kept), index)


@dataclass(frozen=True, eq=False)
class _Through:
    source: Link

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return self.source.lookups


@dataclass(frozen=True, eq=False)
class Scaled(_Through):
    """A normal vector or a precision, times a number for each row."""

    family: Gaussian | MatrixGamma
    factors: Array

    @cached_property
    def _map(self) -> tuple[Array, Array]:
        """The slope and the intercept of each statistic."""
        size, factors = self.family.dimension, self.factors[:, None]
        pairs = np.ones(len(triangle(size).rows))
        if isinstance(self.family, Gaussian):
            return joined(factors * np.ones(size), factors**2 * pairs), 0.0
        return joined(factors * pairs, np.ones(1)), joined(0 * pairs, size * np.log(factors))

    def forward(self, moments: Moments) -> Array:
        return self.source.forward(moments) * self._map[0] + self._map[1]

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        return self.source.backward(message * self._map[0], name, moments)

    def take(self, rows: Rows, local: str | None) -> Link:
        return Scaled(self.source.take(rows, local), self.family, _some(self.factors, rows))


@dataclass(frozen=True, eq=False)
class Isotropic(_Through):
    """A scalar precision times the identity."""

    dimension: int

    @cached_property
    def _map(self) -> Array:
        on_diagonal = triangle(self.dimension).repeats == 1
        return np.array([[*on_diagonal, 0], [*(0 * on_diagonal), self.dimension]], float)

    def forward(self, moments: Moments) -> Array:
        return self.source.forward(moments) @ self._map

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        return self.source.backward(message @ self._map.T, name, moments)

    def take(self, rows: Rows, local: str | None) -> Link:
        return Isotropic(self.source.take(rows, local), self.dimension)


@dataclass(frozen=True, eq=False)
class Dot(_Through):
    """Each row of a design times a normal vector, which `is_shared` unless each row has its own."""

    design: Array
    is_shared: bool

    def forward(self, moments: Moments) -> Array:
        design, size = self.design, self.design.shape[1]
        first, second = Gaussian(size).split(self.source.forward(moments))
        second = triangle(size).full(second)
        pulled = design @ second[:, :, 0] if self.is_shared else times(second, design)
        return joined(inner(first, design)[..., None], inner(pulled, design)[..., None])

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        design, pairs = self.design, triangle(self.design.shape[1])
        if len(design) == 1:
            message = message.sum(axis=2, keepdims=True)
        if self.is_shared:
            first = message[..., None, :, 0] @ design
            second = pairs.flat((message[..., 1:] * design).mT @ design)[:, :, None]
        else:
            first = message[..., :1] * design
            second = message[..., 1:] * (design[:, pairs.rows] * design[:, pairs.columns])
        return self.source.backward(joined(first, second * pairs.repeats), name, moments)

    def take(self, rows: Rows, local: str | None) -> Link:
        return Dot(self.source.take(rows, local), _some(self.design, rows), self.is_shared)


@dataclass(frozen=True, eq=False)
class Sum:
    """Of two normal vectors that have no node in common."""

    first: Link
    second: Link
    family: Gaussian

    @property
    def lookups(self) -> tuple[Lookup, ...]:
        return self.first.lookups + self.second.lookups

    def forward(self, moments: Moments) -> Array:
        (a, aa), (b, bb) = (
            self.family.split(x.forward(moments)) for x in (self.first, self.second)
        )
        return joined(a + b, aa + bb + triangle(self.family.dimension).crossed(a, b))

    def backward(self, message: Array, name: str, moments: Moments) -> Array:
        own, other = (self.first, self.second)[:: 1 if reads(self.first, name) else -1]
        pairs, (linear, quadratic) = triangle(self.family.dimension), self.family.split(message)
        shift = self.family.mean(other.forward(moments))
        linear = linear + 2 * times(pairs.full(quadratic / pairs.repeats), shift)
        return own.backward(joined(linear, quadratic), name, moments)

    def take(self, rows: Rows, local: str | None) -> Link:
        return Sum(self.first.take(rows, local), self.second.take(rows, local), self.family)
