"""A density of few rows that equals the exact one near the posterior, for a check to sample."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.methods.numerics import Floats
from credibly.methods.tall.estimator import Estimator
from credibly.methods.tall.table import Rows
from credibly.methods.target import Target
from credibly.modeling.prior_alone import PriorAlone
from credibly.modeling.protocols import Evaluation, Term

_SIZES = (1, 4, 16)  # chunks
_COST = 2  # of a row's remainder, over that of its likelihood
# A log density that is off by this sd moves no mean by more, in standard deviations.
_MOST_MISMATCH = 0.03


class _StandIn(PriorAlone):
    def __init__(self, estimator: Estimator, rows: Rows, weights: Floats | None) -> None:
        """Without `weights` the rows are all, and need no control variate."""
        super().__init__(estimator.table.model)
        self._estimator, self._weights = estimator, weights
        self._batch = estimator.table.take(rows)

    def evaluate(self, position: jax.Array) -> Evaluation:
        terms, values = super().evaluate(position)
        table, quadratic = self._estimator.table, self._estimator.quadratic

        def each(at: Any) -> jax.Array:
            return table.each(at, self._batch)

        if self._weights is None:
            return Evaluation([*terms, Term("likelihood", each(position))], values)
        offset = position - quadratic.anchor
        found = quadratic(offset) + jnp.sum(self._weights * quadratic.remainders(each, offset))
        return Evaluation([*terms, Term("likelihood", found)], values)


class _Quick(Target):
    """Importance sampling needs no gradient, so the table's own program serves it."""

    def __init__(self, estimator: Estimator, heavy: Rows, others: Rows, weight: float) -> None:
        weights = np.repeat([1.0, weight], [len(heavy), len(others)])
        super().__init__(_StandIn(estimator, np.append(heavy, others), weights))
        self._estimator, self._parts = estimator, (np.append(heavy, others), weights)
        self.constrain = estimator.table.prior.constrain

    def log_densities(self, positions: Floats) -> Floats:
        table, quadratic = self._estimator.table, self._estimator.quadratic
        offsets = positions - quadratic.anchor
        chunks = self._estimator.taylor.remainders(quadratic.anchor, offsets, *self._parts)
        found = quadratic(offsets) + sum(sums for sums, _ in chunks)
        found += table.prior.log_densities(positions)
        return np.where(np.isfinite(found), found, -np.inf)


def _whole(estimator: Estimator) -> tuple[Target, int]:
    count = estimator.table.count
    return Target(_StandIn(estimator, np.arange(count), None)), count


def stand_in(
    estimator: Estimator, probes: Floats, rng: np.random.Generator
) -> tuple[Target, int] | None:
    """The first that matches all rows at `probes`, and its rows; if a bearable one does."""
    table = estimator.table
    if table.count <= _COST * table.chunk:
        return _whole(estimator)
    exact = estimator.survey(probes)
    for size in np.multiply(_SIZES, table.chunk):
        if _COST * size >= table.count:
            return _whole(estimator)
        heavy = exact.heavy[: size // 2]
        drawn = rng.choice(table.count, size - len(heavy), replace=False)
        others = np.setdiff1d(drawn, heavy)
        target = _Quick(estimator, heavy, others, (table.count - len(heavy)) / len(others))
        if np.std(target.log_densities(probes) - exact.log_densities) < _MOST_MISMATCH:
            return target, int(size)
    return None
