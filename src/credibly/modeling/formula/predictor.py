"""One linear predictor, in coordinates where its posterior is near a standard normal.

The coefficients that are bounded and the other coefficients' coordinates give `w`, of which all
coefficients are an affine function that is worked out here once. So the traced density is a few
vector operations, whatever the formula.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints
from scipy import linalg

from credibly.errors import InputError
from credibly.modeling.formula.approximation import Approximation, Effects
from credibly.modeling.formula.basis import Basis
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.coordinates import Coordinates, Parts
from credibly.modeling.formula.elimination import indicators
from credibly.modeling.formula.encoding import Rows
from credibly.modeling.formula.families.base import Family
from credibly.modeling.formula.group_effects import GroupEffects
from credibly.modeling.formula.priors import Priors
from credibly.modeling.formula.scalars import Scalar, locate
from credibly.modeling.formula.terms.effects import TermEffects
from credibly.modeling.latent.blocks import Hyperparameter
from credibly.modeling.protocols import Evaluation, Term

_LEAST_SHARE_OF_NOISE = 0.01


class Linear(NamedTuple):
    """`eta` is the `base`, the basis times `shift`, and the `effects` of groups and of `terms`."""

    shift: jax.Array
    effects: list[jax.Array]
    coefficients: jax.Array
    evaluation: Evaluation
    terms: Sequence[jax.Array] = ()


class Predictor:
    """Its coefficients and group effects.

    Attributes:
        base: The part of `eta` that is fixed.
        origin: The weights of the basis that give it.
        own: Rough values of the family's own parameters.
        hyperparameters: All its parameters that have no normal prior.
    """

    def __init__(
        self,
        family: Family,
        rows: Rows,
        basis: Basis,
        priors: Priors,
        coordinates: Coordinates,
        rough: Approximation,
    ) -> None:
        self._names = rows.design.names
        maps = dict(zip(self._names, basis.to_coefficients, strict=True))
        self._bounded: dict[str, tuple[Scalar, str]] = {}
        self._unbounded = {}
        self.hyperparameters: dict[str, Hyperparameter] = {}
        for name, prior in ((n, priors.others[n]) for n in maps if n in priors.others):
            mean, sd = rough.marginal(maps[name])
            scalar, moments = locate(name, prior, partial(_log_normal, mean, sd))
            if moments[1] < np.finfo(float).eps * sd:
                raise InputError(
                    f"priors[{name!r}] holds it to within {moments[1]:.1g}, which float64 cannot "
                    f"tell from a constant beside the data's {sd:.1g}. Widen the prior, or fix "
                    "the coefficient with offset()."
                )
            rough = rough.with_marginal(maps[name], *moments)
            self.hyperparameters[name] = Hyperparameter(scalar)
            if prior.support is constraints.real:
                self._unbounded[name] = prior
            else:
                self._bounded[name] = scalar, coordinates.take(name)
        self._key = coordinates.take("coefficients", len(maps) - len(self._bounded))

        self._root = root = _conditional_root(rough, [maps[name] for name in self._bounded])
        free = root[:, len(self._bounded) :]
        if rough.effects:
            free[:] = free @ _separating_rotation(rough.effects, free)
            self._shares = [np.einsum("ali,bli->iab", *[_pull(e, free)] * 2) for e in rough.effects]
            typical = self._variances([e.covariance for e in rough.effects], np)
            self._share_of_noise = np.maximum(1 - typical, _LEAST_SHARE_OF_NOISE)
        elif rough.terms:
            free[:] = free @ np.linalg.eigh(free.T @ rough.of_rows @ free)[1]
        rows_give, effects_give = (
            np.abs(np.diag(free.T @ p @ free)) for p in (rough.of_rows, rough.of_effects)
        )
        self._owed_to_rows = rows_give / (rows_give + effects_give + np.finfo(float).tiny)
        self._groups = [
            GroupEffects(grouping, rough.effects[: k + 1], root, priors, coordinates)
            for k, grouping in enumerate(rows.groupings)
        ]
        for group in self._groups:
            self.hyperparameters |= group.hyperparameters
        self._terms = []
        for n, term in enumerate(rough.terms):
            earlier = [*map(indicators, rows.groupings), *(t.design for t in rows.terms[:n])]
            self._terms.append(TermEffects(term, basis.columns, rough.mean, earlier, coordinates))
            self.hyperparameters |= self._terms[-1].hyperparameters

        self.base, self.own = rows.offset + basis.columns @ rough.mean, rough.own
        self.origin = rough.mean
        if family.as_normal() is not None and not (self._groups or self._terms):
            # A prior that has moved a coefficient since the approximation leaves more noise.
            freedom = len(self.base) - len(maps)
            self.own = family.estimate(self.base, np.zeros_like(self.base), freedom, self.own)
        self._offset, self._map = basis.to_coefficients @ rough.mean, basis.to_coefficients @ root
        prior_rows, prior_means = (x[priors.is_normal] for x in priors.standardising(basis))
        self._prior_offset = prior_rows @ rough.mean - prior_means
        self._prior_map = prior_rows @ root
        # Centring has determinant 1, and `to_centred` is triangular.
        log_jacobian = np.log(np.abs(np.diag(basis.to_centred))).sum() + np.linalg.slogdet(root)[1]
        normaliser = np.log(np.sqrt(2 * np.pi) * priors.sds[priors.is_normal]).sum()
        self._constant = log_jacobian - normaliser

    def _variances(self, covariances: Sequence[Any], xp: Any) -> Any:
        """What each free coordinate's variance owes to the groups, as an intercept's does."""
        pairs = zip(self._shares, covariances, strict=True)
        return sum(xp.sum(share * covariance, axis=(1, 2)) for share, covariance in pairs)

    def log_jacobian(self, parts: Parts) -> Any:
        """Of the bounded coefficients."""
        return sum(scalar.log_jacobian(parts[key]) for scalar, key in self._bounded.values())

    def evaluate(self, parts: Parts, weight: Any = 1.0) -> Linear:
        """The data count `weight` times what they did in the approximation."""
        scaled = [group.scales(parts) for group in self._groups]
        terms, w = [term for s in scaled for term in s.evaluation.terms], parts[self._key]
        variances: Any = 1.0
        if scaled:
            covariances = [jnp.sum(s.factor[:, None] * s.factor, axis=2) for s in scaled]
            variances = self._share_of_noise + self._variances(covariances, jnp)
        if self._terms:  # which can stand in for the noise, so that its size is in much doubt
            variances *= 1 - self._owed_to_rows + self._owed_to_rows / weight
        if scaled or self._terms:
            w *= jnp.sqrt(variances)
            terms.append(Term("coefficients", 0.5 * jnp.log(variances)))
        bounded = {}
        for name, (scalar, key) in self._bounded.items():
            bounded[name], log_prior = scalar(parts[key])
            terms.append(Term(name, log_prior))
        if bounded:
            at = [self._names.index(name) for name in bounded]
            w = jnp.concatenate([jnp.stack(list(bounded.values())) - self._offset[at], w])
        coefficients = jnp.dot(self._map, w) + self._offset
        values = dict(zip(self._names, jnp.unstack(coefficients), strict=True)) | bounded
        terms += [Term(name, p.log_prob(values[name])) for name, p in self._unbounded.items()]
        standardised = self._prior_offset + jnp.dot(self._prior_map, w)
        terms.append(Term("priors", self._constant - 0.5 * jnp.sum(standardised**2)))

        effects: list[jax.Array] = []
        for group, (factor, evaluation) in zip(self._groups, scaled, strict=True):
            # What coarser groupings learn is mostly limited by the finer ones, and not by noise.
            is_finest = group is self._groups[-1]
            found, term = group.effects(parts, factor, w, effects, weight if is_finest else 1.0)
            effects.append(found)
            terms.append(term)
            values |= evaluation.values | dict(zip(group.grouping.names, found, strict=True))
        shift, count = jnp.dot(self._root, w), len(effects)
        for structured in self._terms:
            found, evaluation = structured.evaluate(parts, shift, effects, weight)
            effects.append(found)
            terms += evaluation.terms
            values |= evaluation.values
        evaluation = Evaluation(terms, values)
        return Linear(shift, effects[:count], coefficients, evaluation, effects[count:])


def _log_normal(mean: float, sd: float, x: Array) -> Array:
    return -0.5 * ((x - mean) / sd) ** 2


def _conditional_root(rough: Approximation, rows: list[Array]) -> Array:
    """A root whose first columns each move one of `rows` by 1, and whose others move none.

    The unbounded coefficients then follow the bounded ones, as an intercept must follow a slope.
    """
    if not rows:
        return rough.root.copy()
    count = len(rows)
    q, r = linalg.qr((np.stack(rows) @ rough.root).T)
    q[:, :count] = linalg.solve_triangular(r[:count], q[:, :count].T).T
    return rough.root @ q


def _pull(effects: Effects, root: Array) -> Array:
    """How far each true effect moves each coordinate's estimate: `(effect, level, coordinate)`."""
    return np.tensordot(np.linalg.inv(effects.covariance), effects.response @ root, 1)


def _separating_rotation(groups: Sequence[Effects], root: Array) -> Array:
    """To coordinates of which each owes its variance to as few of the scales as can be."""
    pulls = [
        pull
        for effects in groups
        for pull in np.tensordot(np.linalg.cholesky(effects.covariance).T, _pull(effects, root), 1)
    ]
    tie_break = np.diag(np.linspace(0, 1e-3, root.shape[1]))
    vectors = np.linalg.eigh(sum((p.T @ p / n for n, p in enumerate(pulls, 1)), tie_break))[1]
    return vectors * np.where(vectors.sum(axis=0) < 0, -1, 1)
