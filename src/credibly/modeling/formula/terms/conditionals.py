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
from numpy.typing import NDArray
from scipy import sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.terms.banded import Band
from credibly.modeling.formula.terms.rough import RoughTerm
from credibly.modeling.latent.blocks import Values

MOST_MODES = 1000
_MOST_FACTORED = 80


class Evidence(NamedTuple):
    """What the rows say of the effects, at some coefficients and earlier effects.

    Attributes:
        base, response: The score at effects of 0, and how it falls with `shift`.
        taken: What earlier effects take off it, if there are any.
        shift: Of the coefficients' weights from those of the approximation.
        weight: How many times more the rows count than they did in it.
    """

    base: Array
    response: Array
    taken: jax.Array | None
    shift: jax.Array
    weight: Any

    def score(self, matrix: Array | None = None) -> Any:
        """Times `matrix`, which is applied beforehand where it can be."""
        if matrix is None:
            found = self.base - jnp.dot(self.response, self.shift)
            return found if self.taken is None else found - self.taken
        if self.taken is not None:
            return jnp.dot(matrix, self.score())
        return matrix @ self.base - jnp.dot(matrix @ self.response, self.shift)


def _log_standard_normal(x: Any) -> Any:
    return -0.5 * jnp.sum(x**2) - x.size / 2 * np.log(2 * np.pi)


class _Basis(NamedTuple):
    """In units of the typical sds, with the weights that the rows say most of first.

    Attributes:
        leading: The rows' information between each of those and every weight.
        diagonal: That of each other weight, with the leading ones integrated out.
        from_score: From the score of the effects to that of the weights.
    """

    columns: Array
    order: NDArray[np.intp]
    leading: Array
    diagonal: Array
    from_score: Array


class Spectral:
    """In a dense basis whose weights are independent under the prior.

    A few leading weights get an exact factor, given the others, which get only their diagonal.
    """

    def __init__(self, rough: RoughTerm) -> None:
        self._rough, of = rough, rough.placed.structure
        self._of, self.size = of, (of.mode_count or 0) + of.columns.shape[1]
        # The modes of a field stay nearly orthogonal in the rows. Sines on a wider box do not.
        is_diagonal = of.is_scale_family or (of.matrices and self.size > _MOST_FACTORED)
        self._count = 0 if is_diagonal else min(self.size, _MOST_FACTORED)

    def _sds(self, values: Values, xp: Any) -> Any:
        of = self._of
        return xp.exp(xp.concatenate([of.log_mode_sds(values, xp), of.log_sds(values, xp)]))

    @cached_property
    def _basis(self) -> _Basis:
        of, design, count = self._of, self._rough.placed.design, self._count
        columns = np.hstack([of.modes, of.columns]) * self._sds(self._rough.given.values, np)
        of_effects = design.T @ (sparse.diags_array(self._rough.information) @ design)
        if of.is_scale_family:  # then one basis makes the posterior diagonal too
            modes = columns[:, : of.mode_count]
            modes[:] = modes @ np.linalg.eigh(modes.T @ (of_effects @ modes))[1]
        order = np.argsort(-np.sum(columns * (of_effects @ columns), axis=0), kind="stable")
        columns = columns[:, order]
        information = columns.T @ (of_effects @ columns)
        precision, shared = information + np.eye(self.size), information[:count, count:]
        taken = np.sum(shared * np.linalg.solve(precision[:count, :count], shared), axis=0)
        diagonal = np.maximum(information.diagonal()[count:] - taken, 0)
        # The score under which the diagonal alone gives the right mean, at the typical sds.
        others = (1 + diagonal[:, None]) * np.linalg.solve(precision, columns.T)[count:]
        from_score = np.vstack([columns.T[:count], others])
        return _Basis(columns, order, information[:count], diagonal, from_score)

    def __call__(self, values: Values, z: jax.Array, rows: Evidence) -> tuple[jax.Array, Any]:
        """The effects, and the log density of `z`."""
        basis, count = self._basis, self._count
        sds = (self._sds(values, jnp) / self._sds(self._rough.given.values, np))[basis.order]
        score = rows.score(basis.from_score)
        roots = jnp.sqrt(1 + rows.weight * basis.diagonal * sds[count:] ** 2)
        standard = (rows.weight * (sds * score)[count:] / roots + z[count:]) / roots
        log_jacobian = -jnp.sum(jnp.log(roots))
        if count:
            score = score[:count] - jnp.dot(basis.leading[:, count:], sds[count:] * standard)
            information = basis.leading[:, :count] * jnp.outer(sds[:count], sds[:count])
            lower = jnp.linalg.cholesky(rows.weight * information + np.eye(count))
            whitened = solve_triangular(lower, rows.weight * sds[:count] * score, lower=True)
            leading = solve_triangular(lower, whitened + z[:count], 1, lower=True)
            standard = jnp.concatenate([leading, standard])
            log_jacobian -= jnp.sum(jnp.log(jnp.diag(lower)))
        return jnp.dot(basis.columns, sds * standard), _log_standard_normal(standard) + log_jacobian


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
                entries, information, rows.weight * rows.score(), z[:size]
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
        score = sds * jnp.dot(rows.weight * rows.score() - information * field, of.columns)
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
