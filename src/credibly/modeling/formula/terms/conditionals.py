"""From free coordinates to a term's effects, so that there is no funnel, whatever the data say.

As for group effects, they are their conditional mean plus their conditional spread times the
coordinates, under a normal approximation of the likelihood. The density is exact regardless.
"""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy import linalg, sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.terms.banded import Band
from credibly.modeling.formula.terms.rough import RoughTerm
from credibly.modeling.latent.blocks import Values

MOST_MODES = 1000
_MOST_FACTORED = {True: 400, False: 100}  # with a basis that the data cannot tell apart, or not


class Evidence(NamedTuple):
    """What the rows say of the effects, at some coefficients and earlier effects.

    Attributes:
        score: At effects of 0.
        shift: Of the coefficients' weights from those of the approximation.
        weight: How many times more the rows count than they did in it.
    """

    score: jax.Array
    shift: jax.Array
    weight: Any


def _log_standard_normal(x: Any) -> Any:
    return -0.5 * jnp.sum(x**2) - x.size / 2 * np.log(2 * np.pi)


class Spectral:
    """In a dense basis whose weights are independent under the prior."""

    def __init__(self, rough: RoughTerm) -> None:
        self._rough, self._of = rough, rough.placed.structure
        self.size = (self._of.mode_count or 0) + self._of.columns.shape[1]
        self._is_factored = (
            not self._of.is_scale_family and self.size <= _MOST_FACTORED[not self._of.matrices]
        )

    def _sds(self, values: Values, xp: Any) -> Any:
        of = self._of
        return xp.exp(xp.concatenate([of.log_mode_sds(values, xp), of.log_sds(values, xp)]))

    @cached_property
    def _basis(self) -> tuple[Array, Array, Array]:
        """In units of the typical sds; with the rows' information, and the map of their score."""
        of, design = self._of, self._rough.placed.design
        basis = np.hstack([of.modes, of.columns]) * self._sds(self._rough.given.values, np)
        of_effects = design.T @ (sparse.diags_array(self._rough.information) @ design)
        information = basis.T @ (of_effects @ basis)
        if self._is_factored:
            return basis, information, basis.T
        if of.is_scale_family:  # then one basis makes the posterior diagonal too
            modes = slice(of.mode_count)
            basis[:, modes] = basis[:, modes] @ np.linalg.eigh(information[modes, modes])[1]
            information = basis.T @ (of_effects @ basis)
        # The score under which the diagonal alone gives the right mean, at the typical sds.
        diagonal = np.maximum(information.diagonal(), 0)
        means = linalg.lu_solve(linalg.lu_factor(information + np.eye(self.size)), basis.T)
        return basis, diagonal, (1 + diagonal[:, None]) * means

    def __call__(self, values: Values, z: jax.Array, rows: Evidence) -> tuple[jax.Array, Any]:
        """The effects, and the log density of `z`."""
        basis, information, from_score = self._basis
        sds = self._sds(values, jnp) / self._sds(self._rough.given.values, np)
        score = rows.weight * sds * jnp.dot(from_score, rows.score)
        if self._is_factored:
            precision = rows.weight * information * jnp.outer(sds, sds) + np.eye(self.size)
            lower = jnp.linalg.cholesky(precision)
            whitened = solve_triangular(lower, score, lower=True) + z
            standard, roots = solve_triangular(lower, whitened, 1, lower=True), jnp.diag(lower)
        else:
            roots = jnp.sqrt(1 + rows.weight * information * sds**2)
            standard = (score / roots + z) / roots
        log_density = _log_standard_normal(standard) - jnp.sum(jnp.log(roots))
        return jnp.dot(basis, sds * standard), log_density


class Sparse:
    """In the Markov field itself, with its exact factor for a chain, and else its diagonal.

    The field has a coordinate for each constraint too, which is projected out, and gets a normal
    density of its own.
    """

    def __init__(self, rough: RoughTerm) -> None:
        self._rough, self._of = rough, rough.placed.structure
        self.size = rough.field.size

    @cached_property
    def _entries(self) -> tuple[Any, Any, Any, Array]:
        """Of the upper triangles: each one's matrix, row, column and value."""
        uppers = [
            sparse.triu(sparse.csr_array(matrix), format="coo") for matrix in self._of.matrices
        ]
        owners = np.repeat(np.arange(len(uppers)), [upper.nnz for upper in uppers])
        rows, columns, data = map(
            np.concatenate, zip(*((*u.coords, u.data) for u in uppers), strict=True)
        )
        return owners, rows, columns, data

    @cached_property
    def _information(self) -> Array:
        return self._rough.field.pattern.transposed @ self._rough.information

    @cached_property
    def _band(self) -> Band:
        return Band(*self._entries[1:3], self._of.field_size)

    def __call__(self, values: Values, z: jax.Array, rows: Evidence) -> tuple[jax.Array, Any]:
        """The effects, and the log density of `z`."""
        of, size, (owners, first, second, data) = self._of, self._of.field_size, self._entries
        coefficients, log_determinant, _ = of.precision(values, jnp)
        entries, information = coefficients[owners] * data, rows.weight * self._information
        if of.is_chain:
            mean, deviation, roots = self._band.normal(
                entries, information, rows.weight * rows.score, z[:size]
            )
        else:
            on = np.flatnonzero(first == second)
            information += jax.ops.segment_sum(entries[on], first[on], size)
            mean = self._rough.mode + jnp.dot(self._rough.response, rows.shift)
            roots = jnp.sqrt(information)
            deviation = z / roots
        field, log_density = mean + deviation, -jnp.sum(jnp.log(roots))
        if of.pins:
            field, log_spare = self._constrained(field, deviation, information)
            log_density += log_spare
        squares = jnp.sum(np.where(first == second, 1, 2) * entries * field[first] * field[second])
        log_density += (log_determinant - squares - (size - len(of.pins)) * np.log(2 * np.pi)) / 2
        if not of.columns.size:
            return field[: len(of.labels)], log_density
        sds = jnp.exp(of.log_sds(values, jnp))
        roots = jnp.sqrt(1 + sds**2 * jnp.dot(information, of.columns**2))
        score = sds * jnp.dot(rows.weight * rows.score - information * field, of.columns)
        standard = (score / roots + z[size:]) / roots
        log_density += _log_standard_normal(standard) - jnp.sum(jnp.log(roots))
        return field + jnp.dot(of.columns, sds * standard), log_density

    def _constrained(self, field: Any, deviation: Any, precisions: Any) -> tuple[Any, Any]:
        """Its projection, and the log density of what that takes away."""
        entries = self._of.constraints.tocoo()
        (rows, columns), (count, size) = entries.coords, entries.shape

        def along(x: Any, power: int = 1) -> Any:
            return jax.ops.segment_sum(entries.data**power * x[columns], rows, count)

        roots = jnp.sqrt(along(precisions, 2))
        away = jax.ops.segment_sum(entries.data * along(field)[rows], columns, size)
        log_density = _log_standard_normal(roots * along(deviation)) + jnp.sum(jnp.log(roots))
        return field - away, log_density


def conditional(rough: RoughTerm) -> Spectral | Sparse:
    modes = rough.placed.structure.mode_count
    return Spectral(rough) if modes is not None and modes <= MOST_MODES else Sparse(rough)
