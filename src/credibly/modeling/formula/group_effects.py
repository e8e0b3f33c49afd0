"""Coordinates for group effects in which there is no funnel, however much a group's data say.

A level's effects are their conditional mean, given the scales, the coefficients and all coarser
groupings, plus their conditional spread times a free coordinate. That is the non-centred form
for a level without data, the centred form for one with plenty, and for a normal response it makes
the coordinates exactly standard normal (Papaspiliopoulos, Roberts and Skoeld 2003).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from credibly.modeling.formula.approximation import Effects
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.coordinates import Coordinates, Parts
from credibly.modeling.formula.encoding import Grouping
from credibly.modeling.formula.families.base import Estimate
from credibly.modeling.formula.families.operations import JAX
from credibly.modeling.formula.priors import Priors
from credibly.modeling.formula.scalars import estimated
from credibly.modeling.latent.blocks import Hyperparameter
from credibly.modeling.protocols import Evaluation, Term

_MOST_DENSE_ENTRIES_PER_SPARSE = 8


class _Correlations:
    """LKJ-distributed, by partial correlations (Lewandowski, Kurowicka and Joe 2009)."""

    def __init__(self, grouping: Grouping, concentration: float, covariance: Array) -> None:
        self._first, self._second = np.array(grouping.pairs).T
        size = len(covariance)
        self._places = np.zeros((size, size), int)
        self._places[self._second, self._first] = 1 + np.arange(len(self._first))
        ends = np.repeat(np.cumsum(grouping.sets), grouping.sets)
        self._powers = concentration + (ends[self._first] - self._first - 2) / 2
        self._constant = -np.sum(
            (2 * self._powers - 1) * np.log(2) + special.betaln(self._powers, self._powers)
        )
        factor = np.linalg.cholesky(covariance)
        left = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1])
        self._centre = np.arctanh((factor / (left + 1e-300))[self._second, self._first])

    def __call__(self, z: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The Cholesky factor, the correlations, and the log density of `z`."""
        free, size = self._centre + z, len(self._places)
        log_rest = 2 * (np.log(2) - free + JAX.log_sigmoid(2 * free))  # of 1 - tanh(free)**2
        partial, rest = (
            jnp.concatenate([np.zeros(1), x])[self._places] for x in (jnp.tanh(free), log_rest)
        )
        factor = (partial + np.eye(size)) * jnp.exp(_times(rest, np.tri(size, k=-1).T) / 2)
        correlations = jnp.sum(factor[self._first] * factor[self._second], axis=1)
        return factor, correlations, jnp.sum(self._powers * log_rest) + self._constant


class Scaled(NamedTuple):
    """A factor of the covariance of one level's effects, and what is reported of it."""

    factor: jax.Array
    evaluation: Evaluation


class GroupEffects:
    """Of one grouping, for weights that lie `root @ w` from those of the approximation."""

    def __init__(
        self,
        grouping: Grouping,
        rough: Sequence[Effects],
        root: Array,
        priors: Priors,
        coordinates: Coordinates,
    ) -> None:
        """`rough` ends with this grouping's own."""
        *coarser, own = rough
        self.grouping, precision = grouping, np.linalg.inv(own.covariance)
        information = own.eliminated.information
        self._information = np.ascontiguousarray(information.transpose(1, 2, 0))

        def affine(effects: Effects) -> Array:
            return np.concatenate([effects.mode[None], np.moveaxis(effects.response @ root, 2, 0)])

        # The score that gives the approximation's conditional mean, at the typical scales.
        score = np.einsum("lab,wbl->wal", information + precision, affine(own))
        score = score.reshape(len(score), -1)
        for coupling, effects in zip(own.eliminated.couplings, coarser, strict=True):
            score += affine(effects).reshape(len(score), -1) @ coupling.T
        self._score, self._response = score[0], np.ascontiguousarray(score[1:])
        self._couplings = list(map(product_with, own.eliminated.couplings))

        doubt = np.einsum("laa->al", np.linalg.inv(information + precision))
        variances = np.diag(own.covariance)
        freedom = np.sum((1 - doubt / variances[:, None]) ** 2, axis=1)
        self._sds = {}
        for name, variance, n in zip(grouping.sd_names, variances, freedom, strict=True):
            estimate = Estimate(np.sqrt(variance), (2 * n + 1) ** -0.5)
            scalar = estimated(name, priors.others[name], estimate, is_given=name in priors.given)
            self._sds[name] = scalar, coordinates.take(name)
        if grouping.pairs:
            name = grouping.correlation_name
            self._correlations = _Correlations(
                grouping, priors.concentrations[name], own.covariance
            )
            self._correlation_key = coordinates.take(name, len(grouping.pairs))
        self._key = coordinates.take(grouping.name, *own.mode.shape)

    @property
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        found = {name: Hyperparameter(scalar) for name, (scalar, _) in self._sds.items()}
        if pairs := self.grouping.pairs:
            correlations = Hyperparameter(lambda z: self._correlations(z)[1:], (len(pairs),))
            found[self.grouping.correlation_name] = correlations
        return found

    def scales(self, parts: Parts) -> Scaled:
        terms, values = [], {}
        for name, (scalar, key) in self._sds.items():
            values[name], log_prior = scalar(parts[key])
            terms.append(Term(name, log_prior))
        sds = jnp.stack(list(values.values()))
        factor: Any = np.eye(len(values))
        if self.grouping.pairs:
            name = self.grouping.correlation_name
            factor, values[name], log_prior = self._correlations(parts[self._correlation_key])
            terms.append(Term(name, log_prior))
        return Scaled(sds[:, None] * factor, Evaluation(terms, values))

    def effects(
        self, parts: Parts, factor: jax.Array, w: jax.Array, coarser: list[jax.Array], weight: Any
    ) -> tuple[jax.Array, Term]:
        """As `(effect, level)`. The data count `weight` times as much as in the approximation."""
        z = parts[self._key]
        score = self._score + jnp.dot(w, self._response)
        for coupling, effects in zip(self._couplings, coarser, strict=True):
            score -= coupling(effects.ravel())
        half = _times(weight * factor.T, self._information).swapaxes(0, 1)
        precision = _times(factor.T, half) + np.eye(len(z))[..., None]
        score = _times(weight * factor.T, score.reshape(z.shape))
        standard, log_jacobian = _normal_from(precision, score, z)
        log_prior = -0.5 * jnp.sum(standard**2) - z.size / 2 * np.log(2 * np.pi)
        return _times(factor, standard), Term(self.grouping.name, log_prior + log_jacobian)


def _times(small: Any, array: Any) -> Any:
    """A matrix product over the first axis, as elementwise work that XLA can fuse."""
    new_axes = (..., *[None] * (array.ndim - 1))
    return sum(small[:, n][new_axes] * array[n] for n in range(len(array)))


def _normal_from(precision: jax.Array, score: jax.Array, z: jax.Array) -> tuple[jax.Array, Any]:
    """For each level on the last axis, the normal draw that `z` means, and the log Jacobian."""
    log_scale = -0.5 * jnp.log(precision[0, 0])
    scale = jax.lax.rsqrt(precision[0, 0])
    lead = score[0] * scale
    if len(z) == 1:
        return ((lead + z[0]) * scale)[None], jnp.sum(log_scale)
    column = precision[1:, 0] * scale
    rest, log_jacobian = _normal_from(
        precision[1:, 1:] - column[:, None] * column, score[1:] - column * lead, z[1:]
    )
    first = (lead + z[0] - sum(column * rest)) * scale
    return jnp.concatenate([first[None], rest]), log_jacobian + jnp.sum(log_scale)


def product_with(matrix: Any) -> Callable[[jax.Array], jax.Array]:
    if np.prod(matrix.shape) <= _MOST_DENSE_ENTRIES_PER_SPARSE * matrix.nnz:
        dense = matrix.toarray()
        return lambda vector: jnp.dot(dense, vector)
    entries = matrix.tocoo()
    return lambda vector: jax.ops.segment_sum(
        entries.data * vector[entries.col], entries.row, matrix.shape[0], mode="promise_in_bounds"
    )
