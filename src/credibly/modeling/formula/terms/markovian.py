"""Coordinates for a term with many effects, in its Markov field itself.

The field has a coordinate for each constraint too, which is projected out, and gets a normal
density of its own.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.terms.banded import Band
from credibly.modeling.formula.terms.conditional import Evidence, log_standard_normal
from credibly.modeling.formula.terms.rough import RoughTerm
from credibly.modeling.latent.blocks import Values

_SNAPSHOTS_AT = (-2.0, 2.0)  # in rough posterior sds
_MOST_RESPONSES = 3


class _Markovian(ABC):
    def __init__(self, rough: RoughTerm) -> None:
        self._rough, self._of, self.size = rough, rough.placed.structure, rough.field.size

    @cached_property
    def _entries(self) -> tuple[Any, Any, Any, Array]:
        """Of the upper triangles: each one's matrix, row, column and value."""
        uppers = [sparse.triu(matrix, format="coo") for matrix in self._of.matrices]
        owners = np.repeat(np.arange(len(uppers)), [upper.nnz for upper in uppers])
        rows, columns = np.hstack([upper.coords for upper in uppers])
        return owners, rows, columns, np.concatenate([upper.data for upper in uppers])

    @cached_property
    def _information(self) -> Array:
        return self._rough.field.pattern.transposed @ self._rough.information

    @abstractmethod
    def _field(self, coefficients: Any, entries: Any, z: Any, rows: Evidence) -> tuple[Any, Any]:
        """Also the log Jacobian, and the log density of the spare coordinates."""

    def __call__(self, values: Values, z: jax.Array, rows: Evidence) -> tuple[jax.Array, Any]:
        of, size, (owners, first, second, data) = self._of, self._of.field_size, self._entries
        coefficients, log_determinant, _ = of.precision(values, jnp)
        entries = coefficients[owners] * data
        field, log_density = self._field(coefficients, entries, z[:size], rows)
        squares = jnp.sum(np.where(first == second, 1, 2) * entries * field[first] * field[second])
        log_density += (log_determinant - squares - (size - len(of.pins)) * np.log(2 * np.pi)) / 2
        if not of.columns.size:
            return field[: len(of.labels)], log_density
        sds = jnp.exp(of.log_sds(values, jnp))
        roots = jnp.sqrt(1 + rows.weight * sds**2 * (self._information @ of.columns**2))
        score = rows.weight * sds * jnp.dot(rows.score() - self._information * field, of.columns)
        standard = (score / roots + z[size:]) / roots
        log_density += log_standard_normal(standard) - jnp.sum(jnp.log(roots))
        return field + jnp.dot(of.columns, sds * standard), log_density

    def _along(self, x: Any, power: int = 1) -> Any:
        """The constraints times the last entries of a field."""
        entries = self._of.constraints[:, -len(x) :].tocoo()
        return jax.ops.segment_sum(
            entries.data**power * x[entries.col], entries.row, entries.shape[0]
        )

    def _projected(self, x: Any) -> Any:
        entries = self._of.constraints[:, -len(x) :].tocoo()
        away = entries.data * self._along(x)[entries.row]
        return x - jax.ops.segment_sum(away, entries.col, len(x))

    def _log_spare(self, deviation: Any, precisions: Any) -> Any:
        roots = jnp.sqrt(self._along(precisions, 2))
        return log_standard_normal(roots * self._along(deviation)) + jnp.sum(jnp.log(roots))


class Chain(_Markovian):
    """With the exact factor of its precision."""

    @cached_property
    def _band(self) -> Band:
        return Band(*self._entries[1:3], self._of.field_size)

    def _field(self, coefficients: Any, entries: Any, z: Any, rows: Evidence) -> tuple[Any, Any]:
        information, score = rows.weight * self._information, rows.weight * rows.score()
        mean, deviation, roots = self._band.normal(entries, information, score, z)
        field, log_jacobian = mean + deviation, -jnp.sum(jnp.log(roots))
        if not self._of.pins:
            return field, log_jacobian
        return self._projected(field), log_jacobian + self._log_spare(deviation, information)


class Map(_Markovian):
    """Each region is scaled by itself, as no factor stays sparse.

    The mean is the best within the span of the exact means at a few values of the parameters. A
    field has one layer of regions, or two of which the first has no edges and follows the second.
    """

    @cached_property
    def _reduced(self) -> tuple[Array, Array, Array]:
        """That span; and within it, each matrix of the prior, and the rows' information."""
        of, rough = self._of, self._rough
        count = len(of.labels)
        fields = [rough.mode, *rough.means(_SNAPSHOTS_AT), *rough.response.T[:_MOST_RESPONSES]]
        layers = np.reshape(fields, (-1, count)).T
        layers = layers / (linalg.norm(layers, axis=0) + 1e-300)
        constraints = of.constraints[:, -count:]
        spans = [layers, layers - constraints.T @ (constraints @ layers)][-of.field_size // count :]
        span = linalg.block_diag(*(linalg.orth(vectors, 1e-6) for vectors in spans))
        matrices = np.array([span.T @ (matrix @ span) for matrix in of.matrices])
        return span, matrices, (span.T * self._information) @ span

    def _field(self, coefficients: Any, entries: Any, z: Any, rows: Evidence) -> tuple[Any, Any]:
        (span, matrices, information), count = self._reduced, len(self._of.labels)
        reduced = jnp.tensordot(coefficients, matrices, 1) + rows.weight * information
        mean = jnp.dot(span, jnp.linalg.solve(reduced, rows.weight * rows.score(span[:count].T)))

        def diagonal(offset: int) -> Any:
            _, first, second, _ = self._entries
            on = np.flatnonzero(second - first == offset)
            return jax.ops.segment_sum(entries[on], first[on], len(z) - offset)

        precisions, has_two = diagonal(0) + rows.weight * self._information, len(z) > count
        upper, lower = precisions[:-count], precisions[-count:]
        if has_two:
            follows = -diagonal(count) / upper
            lower -= follows**2 * upper
        free = z[-count:] / jnp.sqrt(lower)
        deviation = self._projected(free)
        if has_two:
            deviation = jnp.concatenate(
                [follows * deviation + z[:count] / jnp.sqrt(upper), deviation]
            )
        log_jacobian = -(jnp.sum(jnp.log(upper)) + jnp.sum(jnp.log(lower))) / 2
        return mean + deviation, log_jacobian + self._log_spare(free, lower)
