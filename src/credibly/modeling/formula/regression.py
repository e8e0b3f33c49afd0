"""The density of a regression, in coordinates where its posterior is near a standard normal.

A position holds the coefficients that are bounded, the other coefficients, and the family's own
parameters. The first two parts give `weights`, of which all else is an affine function that is
worked out here once. So the traced density is a few vector operations, whatever the formula.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints
from scipy import linalg

from credibly.modeling.formula.approximation import Approximation, approximate
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.design import Design, orthogonalise
from credibly.modeling.formula.families.base import Family, Scale
from credibly.modeling.formula.priors import describe, is_normal, normal_priors
from credibly.modeling.formula.scalars import DefaultScale, GivenPrior, Scalar
from credibly.modeling.protocols import Axes, Evaluation, Layout, Term


class Regression:
    """A `Differentiable` whose terms sum to the normalised joint density.

    Attributes:
        priors: Each parameter's prior, in words.
    """

    def __init__(self, design: Design, family: Family, given: Mapping[str, Any]) -> None:
        self._names, self._response = design.names, family.name
        basis, centred = orthogonalise(design), bool(design.baseline.any())
        extent = family.extent(centred)
        normal = normal_priors(design, basis, extent, given)
        rough = approximate(family, basis.columns, normal, start=extent[0])

        rows = dict(zip(design.names, basis.to_coefficients, strict=True))
        others = {
            name: given[name] for name in rows if name in given and not is_normal(given[name])
        }
        self._bounded: dict[str, GivenPrior] = {}
        for name, prior in others.items():
            scalar = GivenPrior(name, prior, partial(_log_normal, *rough.marginal(rows[name])))
            rough = rough.with_marginal(rows[name], scalar.mean, scalar.sd)
            if prior.support is not constraints.real:
                self._bounded[name] = scalar
        self._unbounded = {name: p for name, p in others.items() if name not in self._bounded}
        root = _conditional_root(rough, [rows[name] for name in self._bounded])

        self._offset, self._map = basis.to_coefficients @ rough.mean, basis.to_coefficients @ root
        kept = np.array([name not in others for name in design.names])
        self._prior_offset = ((normal.rows @ rough.mean - normal.means) / normal.sds)[kept]
        self._prior_map = (normal.rows @ root / normal.sds[:, None])[kept]
        # Centring has determinant 1, and `to_centred` is triangular.
        log_jacobian = np.log(np.abs(np.diag(basis.to_centred))).sum() + np.linalg.slogdet(root)[1]
        self._constant = log_jacobian - np.log(np.sqrt(2 * np.pi) * normal.sds[kept]).sum()

        eta = basis.columns @ rough.mean
        scales = family.scales(eta, len(eta) - len(rows), centred)
        self._scales = {name: _scale(name, s, given.get(name)) for name, s in scales.items()}
        self._log_likelihood = family.log_likelihood(eta, basis.columns @ root)

        self.axes = Axes()
        self.layout = Layout(
            {f"bounded {name}": () for name in self._bounded}
            | {"coefficients": (len(rows) - len(self._bounded),)}
            | dict.fromkeys(scales, ())
        )
        self.priors = {}
        for j, name in enumerate(design.names):
            where = design.baseline[j] and not design.baseline.all()
            self.priors[name] = f"Normal({normal.means[j]:.4g}, {normal.sds[j]:.4g})" + (
                ", with the predictors at their means" if where else ""
            )
        self.priors |= {
            name: f"Exponential(rate={1 / s.typical:.4g})" for name, s in scales.items()
        }
        self.priors |= {name: f"{describe(prior)}, as given" for name, prior in given.items()}

    def centre(self) -> Any:
        return np.zeros(self.layout.size)

    def evaluate(self, position: jax.Array) -> Evaluation:
        parts, terms, own = self.layout.split(position), [], {}
        for name, scalar in (self._bounded | self._scales).items():
            own[name], log_prior = scalar(
                parts[f"bounded {name}" if name in self._bounded else name]
            )
            terms.append(Term(name, log_prior))
        weights = parts["coefficients"]
        if self._bounded:
            at = [self._names.index(name) for name in self._bounded]
            bounded = jnp.stack([own[name] for name in self._bounded]) - self._offset[at]
            weights = jnp.concatenate([bounded, weights])
        coefficients = jnp.unstack(self._offset + jnp.dot(self._map, weights))
        values = dict(zip(self._names, coefficients, strict=True)) | own
        terms += [
            Term(name, prior.log_prob(values[name])) for name, prior in self._unbounded.items()
        ]
        standardised = self._prior_offset + jnp.dot(self._prior_map, weights)
        terms.append(Term("priors", self._constant - 0.5 * jnp.sum(standardised**2)))
        terms.append(Term(self._response, self._log_likelihood(weights, own)))
        return Evaluation(terms, values)


def _log_normal(mean: float, sd: float, x: Array) -> Array:
    return -0.5 * ((x - mean) / sd) ** 2


def _scale(name: str, scale: Scale, prior: Any) -> Scalar:
    if prior is None:
        return DefaultScale(scale)

    def log_likelihood(x: Array) -> Array:  # exact for a normal sd, and the right shape for others
        return -(np.log(x) + 0.5 * (scale.estimate / x) ** 2) / (2 * scale.spread**2)

    return GivenPrior(name, prior, log_likelihood)


def _conditional_root(rough: Approximation, rows: list[Array]) -> Array:
    """A root whose first columns each move one of `rows` by 1, and whose others move none.

    The unbounded coefficients then follow the bounded ones, as an intercept must follow a slope.
    """
    if not rows:
        return rough.root
    count = len(rows)
    q, r = linalg.qr((np.stack(rows) @ rough.root).T)
    q[:, :count] = linalg.solve_triangular(r[:count], q[:, :count].T).T
    return rough.root @ q
