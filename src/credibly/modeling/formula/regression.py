"""The joint density of a regression."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from credibly.modeling.formula.approximation import Approximation, approximate
from credibly.modeling.formula.coordinates import Coordinates
from credibly.modeling.formula.cutpoints import Cutpoints
from credibly.modeling.formula.families.base import Family
from credibly.modeling.formula.families.levels import Categorical, Ordinal
from credibly.modeling.formula.families.normal import Gaussian
from credibly.modeling.formula.likelihood import Likelihood
from credibly.modeling.formula.predictor import Linear, Predictor
from credibly.modeling.formula.scalars import estimated
from credibly.modeling.formula.specification import Specification
from credibly.modeling.latent.blocks import Hyperparameter
from credibly.modeling.protocols import Evaluation, Term


def _rough(specification: Specification, part: Family) -> Approximation:
    basis, priors, power = specification.basis, specification.priors, specification.power
    if calibration := specification.calibration:
        return calibration.approximation(basis, priors, power)
    return approximate(part, basis, specification.rows, priors, power)


class Regression:
    """Its terms sum to the normalised joint density."""

    def __init__(self, specification: Specification) -> None:
        self._family = family = specification.family
        rows, basis, priors = specification.rows, specification.basis, specification.priors
        self._reported, coordinates = specification.reported, Coordinates()
        power = specification.power
        self._predictors = [
            Predictor(part, rows, basis, priors, coordinates, _rough(specification, part))
            for part in family.parts()
        ]
        self._rough, self._own = self._predictors[0].own, {}
        for name, own in family.own(centred=True).items():
            kind = {"is_given": name in priors.given, "is_share": own.is_share}
            scalar = estimated(name, priors.others[name], self._rough[name].tempered(power), **kind)
            self._own[name] = scalar, coordinates.take(name)
        if isinstance(family, Ordinal):
            rough = family.given(self._rough)["cutpoints"]
            self._cutpoints = Cutpoints(family, rough, basis.means, priors, coordinates, power)
        bases = [predictor.base for predictor in self._predictors]
        if calibration := specification.calibration:
            basis, bases[0] = calibration.read_through(basis, bases[0], self._predictors[0].origin)
            power *= calibration.rate
        self._likelihood = Likelihood(family, rows, basis, bases, power)
        self.layout = coordinates.layout
        self.row_count = self._likelihood.row_count

    @property
    def hyperparameters(self) -> dict[str, Hyperparameter]:
        """For a family with one linear predictor."""
        own = {name: Hyperparameter(scalar) for name, (scalar, _) in self._own.items()}
        return self._predictors[0].hyperparameters | own

    def log_jacobian(self, position: jax.Array) -> Any:
        """Groups keep theirs: on the natural scale, the density is infinite at an sd of 0."""
        parts = self.layout.split(position)
        found = sum(scalar.log_jacobian(parts[key]) for scalar, key in self._own.values())
        found += sum(predictor.log_jacobian(parts) for predictor in self._predictors)
        is_ordinal = isinstance(self._family, Ordinal)
        return found + (self._cutpoints.log_jacobian(parts) if is_ordinal else 0.0)

    def evaluate(self, position: jax.Array) -> Evaluation:
        (terms, values), linears, own = self._parameters(position)
        likelihood = Term(self._family.name, self._likelihood(linears, own))
        return Evaluation([*terms, likelihood], values)

    def columns(self) -> list[Any]:
        return self._likelihood.by_row()

    def evaluate_prior(self, position: jax.Array) -> Evaluation:
        return self._parameters(position)[0]

    def evaluate_batch(self, position: jax.Array, batch: Sequence[Any]) -> jax.Array:
        return self._likelihood.of_each(*self._parameters(position)[1:], batch)

    def _parameters(self, position: jax.Array) -> tuple[Evaluation, list[Linear], dict[str, Any]]:
        """The priors, and what the likelihood takes."""
        family, parts, terms = self._family, self.layout.split(position), []
        own: dict[str, Any] = {}
        for name, (scalar, key) in self._own.items():
            own[name], log_prior = scalar(parts[key])
            terms.append(Term(name, log_prior))
        is_scaled = isinstance(family, Gaussian)
        weight = (self._rough["sigma"].value / own["sigma"]) ** 2 if is_scaled else 1.0
        linears = [predictor.evaluate(parts, weight) for predictor in self._predictors]
        terms += [term for linear in linears for term in linear.evaluation.terms]
        values = linears[0].evaluation.values | own
        if isinstance(family, Categorical):
            values = {
                name: jnp.stack([linear.evaluation.values[name] for linear in linears], axis=-1)
                for name in values
            }
        elif isinstance(family, Ordinal):
            found = self._cutpoints(parts, linears[0].coefficients)
            own["cutpoints"], values["cutpoints"], log_prior = found
            terms.append(Term("cutpoints", log_prior))
        return Evaluation(terms, {name: values[name] for name in self._reported}), linears, own
