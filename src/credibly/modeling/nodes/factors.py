"""A node's distribution given its parents: one factor of the joint density."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from credibly.modeling.nodes.families import Array, Discrete, Gaussian, inner, triangle
from credibly.modeling.nodes.links import Link, Lookup, Moments, Rows, indicators, reads


@dataclass(frozen=True, eq=False)
class Factor:
    """Of `size` independent entries.

    Attributes:
        shape: That of the variable as a posterior shows it.
        is_uniform: Whether all entries have the same parents, given their component.
    """

    name: str
    family: Any
    size: int
    parents: tuple[Link, ...]
    shape: tuple[int, ...]
    is_uniform: bool

    @cached_property
    def lookups(self) -> tuple[Lookup, ...]:
        return tuple(lookup for parent in self.parents for lookup in parent.lookups)

    def given(self, moments: Moments) -> tuple[Array, Array]:
        """The expected natural parameter, and the rest of the expected log density."""
        return self.family.given(*(parent.forward(moments) for parent in self.parents))

    def message(self, name: str, own: Array, weights: Array, moments: Moments) -> Array:
        """To the parent `name`, from entries with the moments `own`, that count `weights` times."""
        place = next(n for n, parent in enumerate(self.parents) if reads(parent, name))
        parents = (parent.forward(moments) for parent in self.parents)
        message = self.family.message(place, own, *parents) * weights[..., None]
        return self.parents[place].backward(message, name, moments)

    def take(self, rows: Rows, local: str | None) -> "Factor":
        parents = tuple(parent.take(rows, local) for parent in self.parents)
        return replace(self, size=len(rows), parents=parents)


@dataclass(frozen=True, eq=False)
class Observed:
    """A factor with its `values`: each row's category, or else as its family draws them."""

    factor: Factor
    values: Array

    @cached_property
    def _table(self) -> Any:
        """The statistics as `(statistic, row)`, which is the fast order for both products."""
        family = self.factor.family
        if isinstance(family, Discrete):
            return indicators(self.values, family.dimension).T
        if not isinstance(family, Gaussian):
            return family.statistics(self.values).T
        pairs, size = triangle(family.dimension), family.dimension
        table = np.empty((size + len(pairs.rows), len(self.values)))
        table[:size] = self.values.T
        for row, column, product in zip(pairs.rows, pairs.columns, table[size:], strict=True):
            np.multiply(table[row], table[column], out=product)
        return table

    @property
    def _is_discrete(self) -> bool:
        return isinstance(self.factor.family, Discrete)

    @cached_property
    def _statistics(self) -> Array:
        return (self._table.toarray() if self._is_discrete else self._table).T

    def log_densities(self, moments: Moments) -> tuple[Array, Array]:
        """Two terms, that sum to the expectation `(batch, component, row)`."""
        natural, rest = self.factor.given(moments)
        if not self.factor.is_uniform:
            return inner(natural, self._statistics), rest
        flat = natural.reshape(-1, natural.shape[-1])
        found = flat.take(self.values, axis=1) if self._is_discrete else flat @ self._table
        return found.reshape(*natural.shape[:2], -1), rest

    def summary(self, weights: Array) -> tuple[Array, Array]:
        """Moments and weights that send the same messages as the rows under `weights`."""
        if not self.factor.is_uniform:
            return self._statistics, weights
        sums = weights.reshape(-1, weights.shape[-1]) @ self._table.T
        totals = weights.sum(axis=-1, keepdims=True)
        means = sums.reshape(*totals.shape, -1) / np.where(totals > 0, totals, 1)[..., None]
        return means, totals

    def take(self, rows: Rows, local: str | None) -> "Observed":
        return Observed(self.factor.take(rows, local), self.values[rows])
