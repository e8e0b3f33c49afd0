"""A model from an unchanged PyMC or Bambi model."""

import sys
from collections.abc import Mapping, Sequence
from copy import copy
from math import prod
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError, listed
from credibly.modeling.mapping import over_draws
from credibly.modeling.protocols import Axes, Draws, Evaluation, Layout, Observations, total
from credibly.modeling.pymc.function import import_pymc, without_compilers
from credibly.modeling.pymc.prediction import predicted
from credibly.modeling.pymc.snapshot import Snapshot
from credibly.modeling.raw_effects import without_raw_effects
from credibly.modeling.tempering import power_in_words, raised

Array = NDArray[np.float64]


class _Centring(NamedTuple):
    """Bambi samples the intercept at the predictors' means, and reports it at their zero."""

    intercept: str
    slopes: list[str]
    means: NDArray[np.float64]

    def shift(self, values: Mapping[str, Any]) -> Any:
        shape = jnp.shape(values[self.intercept])
        slopes = jnp.concatenate([jnp.reshape(values[s], (-1, prod(shape))) for s in self.slopes])
        return (self.means @ slopes).reshape(shape)


def _centrings(backend: Any) -> list[_Centring]:
    from bambi.utils import get_aliased_name

    return [
        _Centring(
            get_aliased_name(part.component.intercept_term),
            [get_aliased_name(term) for term in part.component.common_terms.values()],
            part.design_matrix_without_intercept.mean(0),
        )
        for part in backend.distributional_components.values()
        if part.design_matrix_without_intercept is not None
    ]


class PyMCModel:
    """See `from_pymc`."""

    power = 1.0

    def __init__(self, model: Any, centrings: Sequence[_Centring] = ()) -> None:
        self._model, self._centrings = model, centrings
        with without_compilers():
            self._snapshot = Snapshot(model)

    def _now(self) -> Snapshot:
        with without_compilers():
            if not self._snapshot.is_current():
                self._snapshot = Snapshot(self._model)
            return self._snapshot

    @property
    def layout(self) -> Layout:
        return self._now().layout

    @property
    def axes(self) -> Axes:
        named, coords = self._model.named_vars_to_dims, self._model.coords
        dims = {v.name: list(named.get(v.name, [None] * v.ndim)) for v in self._now().reported}
        used = (dim for names in dims.values() for dim in names)
        return Axes(dims, {dim: list(coords[dim]) for dim in used if coords.get(dim) is not None})

    @property
    def _of_likelihood(self) -> set[str]:
        return {v.name for v in (*self._model.observed_RVs, *self._model.potentials)}

    def tempered(self, alpha: float) -> Self:
        """This model with its likelihood, every observed variable and potential, to a power."""
        if not self._of_likelihood:
            raise InputError("The model has no observed variable or potential: nothing to temper.")
        other = copy(self)
        other.power = raised(self.power, alpha)
        return other

    def __repr__(self) -> str:
        tempered = power_in_words(self.power)
        return f"<PyMC model of {listed(rv.name for rv in self._model.free_RVs)}{tempered}>"

    def centre(self) -> Any:
        return self._now().centre

    def evaluate(self, position: jax.Array) -> Evaluation:
        terms, values = self._now().evaluate(position)
        if self.power != 1:
            names = self._of_likelihood
            terms = [
                term._replace(log_density=self.power * term.log_density)
                if term.name in names
                else term
                for term in terms
            ]
        for centring in self._centrings:
            values[centring.intercept] -= centring.shift(values)
        return Evaluation(terms, values)

    def log_jacobian(self, position: jax.Array) -> Any:
        with without_compilers():
            snapshot = self._now()
            function = snapshot.log_jacobian
        inputs, of_discrete = snapshot.inputs(position)
        return function(*inputs)[0] + total(of_discrete)

    def checksum(self) -> int:
        return self._now().checksum

    def observations(self) -> Observations:
        with without_compilers():
            return self._now().observations

    def _free(self, draws: Draws) -> Draws:
        """The free variables in order, as PyMC has them."""
        free = {rv.name: np.asarray(draws[rv.name], rv.dtype) for rv in self._model.free_RVs}
        return free | {
            c.intercept: free[c.intercept] + over_draws(c.shift, free) for c in self._centrings
        }

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> Array:
        with without_compilers():
            snapshot = self._now()
            rows = np.arange(len(snapshot.observations.values))[rows]  # JAX would clamp a bad row
            likelihood = snapshot.likelihood

        def at_rows(*values: Any) -> jax.Array:
            return jnp.concatenate([jnp.ravel(term) for term in likelihood(*values)])[rows]

        return over_draws(at_rows, *self._free(draws).values())

    @property
    def has_rows(self) -> bool:
        return bool(self._model.observed_RVs)

    def replicate(
        self, draws: Draws, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """PyMC knows no expectations, so its typical value stands in."""
        columns = self._free(draws).values()
        with without_compilers():
            simulate = self._now().simulator(int(rng.integers(2**31)))
            found = [[x[rows] for x in simulate(*draw)] for draw in zip(*columns, strict=True)]
        typical, replicates = np.swapaxes(found, 0, 1)
        return typical, replicates

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        if not self.has_rows:
            raise InputError("The model has no observed variable, so it has no rows to predict.")
        if mean:
            raise InputError(
                "PyMC knows no expectations. Leave kind out and average the draws, or record the "
                "mean with pm.Deterministic."
            )
        free = self._free(draws)
        with without_compilers():
            found = predicted(self._model, free, new_data, int(rng.integers(2**31)))
        return next(iter(found.values())) if len(found) == 1 else found

    def log_priors(self, draws: Draws) -> dict[str, Array]:
        free = self._free(draws)
        with without_compilers():
            names, priors = self._now().priors
        found = over_draws(lambda *values: list(map(jnp.sum, priors(*values))), *free.values())
        return without_raw_effects(dict(zip(names, found, strict=True)), free)


def from_pymc(model: Any) -> PyMCModel:
    """A model from a `pymc.Model`, or from a `bambi.Model`, which is built if need be.

    Its parameters are the free variables. Discrete ones are fitted by `"gibbs"`. The posterior's
    `predict` takes a dict as `pm.set_data` does.

    Args:
        model: It is left unchanged. Its `pm.Data` are read again at each fit.
    """
    pymc = import_pymc()
    bambi = sys.modules.get("bambi")  # whoever has one of its models has imported it
    if bambi is not None and isinstance(model, bambi.Model):
        if not model.built:
            with without_compilers():
                model.build()
        return PyMCModel(model.backend.model, _centrings(model.backend))
    if not isinstance(model, pymc.Model):
        raise InputError(
            f"from_pymc takes a pymc.Model or a bambi.Model, not {type(model).__name__}. Pass the "
            "`model` of `with pm.Model() as model`."
        )
    return PyMCModel(model)
