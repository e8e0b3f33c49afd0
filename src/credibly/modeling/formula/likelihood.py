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
    def __init__(self, family: Family, rows: Rows, basis: Basis, bases: Sequence[Array]) -> None:
        """`bases` has the part of each linear predictor that is fixed."""
        self._family, self._responses = family, _Distinct(family)
        varying = [grouping.design.matrix.T for grouping in rows.groupings]
        indices = [grouping.index for grouping in rows.groupings]
        columns, self._target = Columns(basis.columns.T, varying, indices), family.as_normal()
        if self._target is not None:
            columns, self._target = rotated(columns, self._target - bases[0])
            self._columns, self._bases = columns.rows(slice(None)), [-self._target]
        else:
            keys = [*rows.design.matrix.T, *indices, *(c for m in varying for c in m), rows.offset]
            self._distinct = _Distinct(family, keys)
            self._columns = columns.rows(self._distinct.rows)
            self._bases = [base[self._distinct.rows] for base in bases]
        self.row_count = len(self._bases[0])
        """The rows that are left once equal ones are merged."""

    def __call__(self, linears: Sequence[Linear], own: dict[str, Any], batch: Any = None) -> Any:
        """With a `batch` of row numbers, an estimate from those."""

        def taken(arrays: Any) -> Any:
            if batch is None:
                return arrays
            return jax.tree.map(lambda a: jnp.asarray(a)[..., batch] if np.ndim(a) else a, arrays)

        family = self._family
        etas = list(map(partial(_eta, taken(self._columns)), taken(self._bases), linears))
        if self._target is not None:
            total = -0.5 * jnp.sum(etas[0] ** 2) / own["sigma"] ** 2
        else:
            counts, y, known = taken(
                (self._distinct.counts, self._distinct.y, self._distinct.known)
            )
            eta = jnp.stack(etas, -1) if type(family) is Categorical else etas[0]
            total = jnp.sum(counts * family.log_density(JAX, y, eta, known | own))
        if batch is not None:
            total *= self.row_count / len(batch)
        rows = self._responses
        for term in family.normalisers(JAX, rows.y, rows.known | own):
            total += jnp.sum(rows.counts * term) if np.ndim(term) else len(family.y) * term
        return total


def _eta(table: Columns, base: Array, linear: Linear) -> Any:
    eta = base + jnp.dot(linear.shift, table.fixed)
    for effects, columns, index in zip(linear.effects, table.varying, table.indices, strict=True):
        for effect, column in zip(effects, columns, strict=True):
            is_intercept = isinstance(column, np.ndarray) and (column == 1).all()
            eta += effect[index] if is_intercept else effect[index] * column
    return eta
