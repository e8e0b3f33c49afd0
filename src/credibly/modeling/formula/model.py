"""A regression model from a formula and a table."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from credibly.errors import CrediblyWarning, InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.effects import numeric_predictors
from credibly.modeling.formula.families.levels import Choice
from credibly.modeling.formula.latent import latent_field, obstacle
from credibly.modeling.formula.predictions import Predictions, predict
from credibly.modeling.formula.prior_densities import log_priors
from credibly.modeling.formula.recipe import recipe_of, specification_of
from credibly.modeling.formula.regression import Regression
from credibly.modeling.formula.specification import Specification
from credibly.modeling.latent.field import LatentField
from credibly.modeling.precision import warn_of_lost_precision
from credibly.modeling.protocols import Draws, Evaluation, Layout, Observations, Recipe


class FormulaFit:
    """All that a regression offers once it is fitted, which is all that a file restores.

    Attributes:
        lost_priors: The parameters whose priors a file could not hold.
    """

    has_rows = True

    def __init__(self, specification: Specification, lost_priors: Collection[str] = ()) -> None:
        self.specification, self.lost_priors = specification, lost_priors
        for name in lost_priors:
            specification.priors.words[name] = "as given; the file does not hold it"

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> "FormulaFit":
        try:
            lost = [name for name, text in recipe.description["priors"].items() if text is None]
            return FormulaFit(specification_of(recipe), lost)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise InputError(f"The model in the file is damaged ({error}). Fit again.") from error

    @property
    def power(self) -> float:
        return self.specification.power

    @property
    def quantile(self) -> float | None:
        """Which one, if the model is of a quantile. `replicate` then gives only that."""
        return self.specification.quantile

    def _fitted(self, draws: Draws) -> Predictions:
        family = self.specification.family
        return Predictions(family, self.specification.rows, family.known, draws)

    @cached_property
    def _observations(self) -> Observations:
        family, table = self.specification.family, self.specification.table
        return Observations(
            family.name,
            family.y,
            family.is_discrete,
            table.row,
            family.title,
            numeric_predictors(self.specification),
            {grouping.name: grouping.index for grouping in self.specification.rows.groupings},
            labels=family.labelled(family.y.astype(int)) if isinstance(family, Choice) else None,
        )

    def observations(self) -> Observations:
        return self._observations

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> Array:
        fitted, family = self._fitted(draws), self.specification.family
        parts = (rows[chunk] for chunk in fitted.chunks(len(rows)))
        with np.errstate(all="ignore"):
            return np.hstack(
                [family.log_likelihood(family.y[p], fitted.eta(p), fitted.given(p)) for p in parts]
            )

    def replicate(
        self, draws: Draws, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """A level counts as its place among the levels."""
        fitted, family = self._fitted(draws), self.specification.family
        means, replicates = [], []
        for chunk in fitted.chunks(len(rows)):
            eta, given = fitted.eta(rows[chunk]), fitted.given(rows[chunk])
            mean = family.mean(eta, given)
            means.append(mean @ np.arange(mean.shape[2]) if isinstance(family, Choice) else mean)
            replicates.append(family.draw(rng, eta, given))
        return np.hstack(means), np.hstack(replicates, dtype=np.float64)

    def without_groups(self) -> "FormulaFit":
        """For predictions in which the effect of every group and region is 0."""
        specification = copy(self.specification)
        calls = tuple(call for call in specification.formula.calls if call.graph is None)
        specification.formula = replace(specification.formula, groups=(), calls=calls)
        return FormulaFit(specification)

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        return predict(self.specification, draws, new_data, mean, rng)

    def log_priors(self, draws: Draws) -> dict[str, Array]:
        found = log_priors(self.specification, draws)
        return {name: values for name, values in found.items() if name not in self.lost_priors}

    def __repr__(self) -> str:
        return str(self.specification)


class FormulaModel(FormulaFit):
    """See `from_formula`."""

    def __init__(self, specification: Specification) -> None:
        super().__init__(specification)
        self.axes = specification.axes
        if not specification.rows.terms:  # whose rough fit can take long, and waits for a method
            self._regression = Regression(specification)

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.specification)

    @cached_property
    def layout(self) -> Layout:
        return self._regression.layout

    def tempered(self, alpha: float) -> "FormulaModel":
        """This model with its likelihood raised to the power `alpha`, under the same priors."""
        return FormulaModel(self.specification.tempered(alpha))

    def centre(self) -> Any:
        return np.zeros(self.layout.size)

    def evaluate(self, position: jax.Array) -> Evaluation:
        return self._regression.evaluate(position)

    def log_jacobian(self, position: jax.Array) -> Any:
        return self._regression.log_jacobian(position)

    @property
    def row_count(self) -> int:
        return self._regression.row_count

    def columns(self) -> list[NDArray[Any]]:
        return self._regression.columns()

    def evaluate_prior(self, position: jax.Array) -> Evaluation:
        return self._regression.evaluate_prior(position)

    def evaluate_batch(self, position: jax.Array, batch: Sequence[Any]) -> jax.Array:
        return self._regression.evaluate_batch(position, batch)

    @property
    def latent_obstacle(self) -> str | None:
        return obstacle(self.specification.family)

    def latent_field(self) -> LatentField:
        return self._latent_field

    @cached_property
    def _latent_field(self) -> LatentField:
        return latent_field(self.specification, self._regression.hyperparameters)

    @cached_property
    def recipe(self) -> Recipe:
        return recipe_of(self.specification)


def from_formula(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
    graphs: Mapping[str, Any] | None = None,
    quantile: float | None = None,
) -> FormulaModel:
    """A regression, multilevel or not. Print it to see its parameters and their priors.

    Args:
        formula: As lme4 spells it, such as `"y ~ x * colour + (x | g)"`. It is never run as code.
        data: A DataFrame, a dict of columns, or the path of a CSV, TSV, xlsx or Parquet file. It
            is read now. Rows that miss a value which the formula needs are dropped, with a warning.
        family: `"gaussian"`, `"student"`, `"lognormal"`, `"gamma"`, `"beta"`, `"bernoulli"`,
            `"binomial"`, `"poisson"`, `"negative_binomial"`, `"zero_inflated_poisson"`,
            `"ordinal"`, `"categorical"` or `"quantile"`.
        link: Such as `"log"` or `"probit"`. By default, the family's usual one.
        priors: NumPyro distributions by name, such as `{"x": dist.HalfNormal(1)}`, or as text,
            `"HalfNormal(1)"`. The other parameters get weak priors that scale with the data.
        graphs: For `icar(region, name)` and `bym2(region, name)`, each name's table of neighbours,
            in any form that `data` may have, with the columns `from` and `to`.
        quantile: For the family `"quantile"`, which one: between 0 and 1, and 0.5 by default.
    """
    specification = Specification(formula, data, family, link, priors, graphs, quantile)
    columns = specification.table.frame.items()
    warn_of_lost_precision({repr(k): c.to_numpy() for k, c in columns if c.dtype == "float32"})
    model = FormulaModel(specification)
    for caution in specification.cautions:
        warnings.warn(caution, CrediblyWarning, stacklevel=2)
    return model
