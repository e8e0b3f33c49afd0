"""Coordinates for a term with few effects."""

from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray
from scipy import sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.terms.conditional import Evidence, log_standard_normal
from credibly.modeling.formula.terms.rough import RoughTerm
from credibly.modeling.latent.blocks import Values

_MOST_FACTORED = 80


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
        return jnp.dot(basis.columns, sds * standard), log_standard_normal(standard) + log_jacobian
