"""The log likelihood of all rows, in JAX, with all work on the data alone done beforehand."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.modeling.formula.basis import Basis
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.compression import Columns, distinct_rows, rotated
from credibly.modeling.formula.encoding import Rows
from credibly.modeling.formula.families.base import Family
from credibly.modeling.formula.families.levels import Categorical
from credibly.modeling.formula.families.operations import JAX
from credibly.modeling.formula.predictor import Linear


class _Distinct:
    """The response and the known columns in the distinct rows, and how often each row occurs."""

    def __init__(self, family: Family, others: Sequence[Any] = ()) -> None:
        self.rows, self.counts = distinct_rows([*others, family.y, *family.known.values()])
        self.y = family.y[self.rows]
        self.known = {name: column[self.rows] for name, column in family.known.items()}


class Likelihood:
    def __init__(
        self, family: Family, rows: Rows, basis: Basis, bases: Sequence[Array], power: float
    ) -> None:
        """`bases` has the part of each linear predictor that is fixed."""
        self._family, self._responses = family, _Distinct(family)
        self._power = power
        varying = [grouping.design.matrix.T for grouping in rows.groupings]
        indices = [grouping.index for grouping in rows.groupings]
        # A term enters as a grouping does, or else as more columns of the basis.
        self._is_mixture = [term.index is None for term in rows.terms]
        mixtures = [term.design.T for term in rows.terms if term.index is None]
        indices += [term.index for term in rows.terms if term.index is not None]
        varying += [np.ones((1, len(family.y)))] * (len(indices) - len(varying))
        fixed = np.vstack([basis.columns.T, *mixtures]) if mixtures else basis.columns.T
        columns, self._target = Columns(fixed, varying, indices), family.as_normal()
        if self._target is not None:
            columns, self._target = rotated(columns, self._target - bases[0])
            self._columns, self._bases = columns.rows(slice(None)), [-self._target]
        else:
            keys = [
                *rows.design.matrix.T,
                *indices,
                *(c for m in varying + mixtures for c in m),
                rows.offset,
            ]
            self._distinct = _Distinct(family, keys)
            self._columns = columns.rows(self._distinct.rows)
            self._bases = [base[self._distinct.rows] for base in bases]
        self.row_count = len(self._bases[0])
        """The rows that are left once equal ones are merged."""

    @property
    def _arrays(self) -> Any:
        """All that varies by row, with the row on the last axis."""
        rows = None if self._target is not None else self._distinct
        return self._columns, self._bases, rows and (rows.counts, rows.y, rows.known)

    def __call__(self, linears: Sequence[Linear], own: dict[str, Any]) -> Any:
        terms, factor = self._unnormalised(self._arrays, linears, own)
        return self._tempered(factor * jnp.sum(terms) + self._normaliser(own))

    def by_row(self) -> list[Array]:
        """With each row's numbers side by side, as scattered rows are then quick to read."""
        return [np.ascontiguousarray(a.T) for a in jax.tree.leaves(self._arrays) if np.ndim(a)]

    def of_each(self, linears: Sequence[Linear], own: dict[str, Any], batch: Sequence[Any]) -> Any:
        """For some rows of `by_row`."""
        given = iter(batch)
        arrays = jax.tree.map(lambda a: next(given).T if np.ndim(a) else a, self._arrays)
        terms, factor = self._unnormalised(arrays, linears, own)
        if self._target is not None:  # a rotated row has no response of its own
            return self._tempered(factor * terms + self._normaliser(own) / self.row_count)
        counts, y, known = arrays[-1]
        return self._tempered(terms + counts * sum(self._family.normalisers(JAX, y, known | own)))

    def _tempered(self, log_likelihood: Any) -> Any:
        return log_likelihood if self._power == 1 else self._power * log_likelihood

    def _unnormalised(
        self, arrays: Any, linears: Sequence[Linear], own: dict[str, Any]
    ) -> tuple[Any, Any]:
        """A term for each row, and a factor that they share."""
        (columns, bases, responses), family = arrays, self._family
        etas = list(map(partial(_eta, columns), bases, map(self._folded, linears)))
        if self._target is not None:
            return etas[0] ** 2, -0.5 / own["sigma"] ** 2
        counts, y, known = responses
        eta = jnp.stack(etas, -1) if type(family) is Categorical else etas[0]
        return counts * family.log_density(JAX, y, eta, known | own), 1.0

    def _folded(self, linear: Linear) -> Linear:
        """With each term's effects where its columns are."""
        shift, effects = linear.shift, list(linear.effects)
        for found, is_mixture in zip(linear.terms, self._is_mixture, strict=True):
            if is_mixture:
                shift = jnp.concatenate([shift, found])
            else:
                effects.append(found[None])
        return linear._replace(shift=shift, effects=effects)

    def _normaliser(self, own: dict[str, Any]) -> Any:
        family, rows = self._family, self._responses
        return sum(
            jnp.sum(rows.counts * term) if np.ndim(term) else len(family.y) * term
            for term in family.normalisers(JAX, rows.y, rows.known | own)
        )


def _eta(table: Columns, base: Array, linear: Linear) -> Any:
    eta = base + jnp.dot(linear.shift, table.fixed)
    for effects, columns, index in zip(linear.effects, table.varying, table.indices, strict=True):
        for effect, column in zip(effects, columns, strict=True):
            is_intercept = isinstance(column, np.ndarray) and (column == 1).all()
            eta += effect[index] if is_intercept else effect[index] * column
    return eta
