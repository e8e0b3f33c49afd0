"""A PyMC model with its data as they are at one moment."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.errors import InputError, listed
from credibly.modeling.arguments import checksum
from credibly.modeling.protocols import (
    Evaluation,
    Layout,
    Observations,
    Term,
    one_number_per_row,
    row_namer,
)
from credibly.modeling.pymc.discrete import lattice_of
from credibly.modeling.pymc.function import Function, unnamed


def _refuse_unsupported(model: Any) -> None:
    from pymc.data import MinibatchOp
    from pymc.variational.minibatch_rv import MinibatchRandomVariable
    from pytensor.graph.traversal import ancestors

    if narrow := [repr(rv.name) for rv in model.free_RVs if rv.dtype in ("float16", "float32")]:
        raise InputError(
            f"Inference runs in float64, which {listed(narrow)} cannot hold. Build the model with "
            "pytensor.config.floatX = 'float64', the default."
        )
    for variable in (*model.basic_RVs, *model.potentials):
        graph = ancestors([variable, model.rvs_to_values.get(variable, variable)])
        ops = (v.owner.op for v in graph if v.owner)
        if any(isinstance(op, MinibatchOp | MinibatchRandomVariable) for op in ops):
            raise InputError(
                f"{variable.name!r} uses a minibatch, so its density is only an estimate. Pass all "
                "the rows, without pm.Minibatch and total_size."
            )


class Snapshot:
    def __init__(self, model: Any) -> None:
        from pymc.initial_point import make_initial_point_fn
        from pytensor.compile import SharedVariable
        from pytensor.graph.traversal import graph_inputs
        from pytensor.tensor.random.type import RandomType

        _refuse_unsupported(model)
        self._model, self._names = model, list(model.named_vars)
        observed = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        self._data = {
            v: v.get_value()
            for v in graph_inputs([*model.named_vars.values(), *observed])
            if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
        }
        discrete = (rv for rv in model.free_RVs if rv.dtype != "float64")
        lattices = {rv.name: lattice_of(model, rv) for rv in discrete}
        self._summands = [*model.free_RVs, *model.observed_RVs, *model.potentials]
        self.reported = [*model.free_RVs, *model.deterministics]
        try:
            densities = model.logp(self._summands, sum=False)
        except (NotImplementedError, ValueError) as error:
            raise InputError(
                "PyMC finds no density for this model. Check that each variable has one, and that "
                "observations have the shape of their parameters; .ravel() flattens a column. "
                f"PyMC says: {error}"
            ) from error

        start = make_initial_point_fn(model=model, return_transformed=True)(0)
        free = {rv: start[model.rvs_to_values[rv].name] for rv in model.free_RVs}
        self.layout = Layout({rv.name: value.shape for rv, value in free.items()}, lattices)
        middles = (
            lattices[rv.name].free(value + 0.5) if rv.name in lattices else value
            for rv, value in free.items()
        )
        with jax.ensure_compile_time_eval():  # the data may be read again inside a trace
            centre = np.concatenate([[], *map(np.ravel, middles)])
        self.centre = np.where(np.isfinite(centre), centre, 0.0)  # as for a mean that is infinite

        names = [v.name for v in (*self._summands, *self.reported, *model.observed_RVs)]
        outputs = [*densities, *model.replace_rvs_by_values(self.reported), *observed]
        self._function = Function(
            {model.rvs_to_values[rv]: value.shape for rv, value in free.items()},
            list(zip(names, map(unnamed, outputs), strict=True)),
            model.check_bounds,
        )

    @cached_property
    def checksum(self) -> int:
        return checksum(list(self._data.values()))

    def is_current(self) -> bool:
        return self._names == list(self._model.named_vars) and all(
            _same(v.get_value(borrow=True), value) for v, value in self._data.items()
        )

    def inputs(self, position: jax.Array) -> tuple[list[Any], list[Term]]:
        """PyMC's value variables, and the Jacobians of the discrete ones."""
        parts, jacobians = self.layout.split(position), []
        for name, lattice in self.layout.lattices.items():
            point, slopes = lattice.spread_out(parts[name])
            parts[name] = jnp.floor(point).astype(self._model[name].dtype)
            jacobians.append(Term(name, slopes))
        return list(parts.values()), jacobians

    def evaluate(self, position: jax.Array) -> Evaluation:
        inputs, terms = self.inputs(position)
        outputs = iter(self._function(*inputs))
        densities, values, observed = (
            {v.name: next(outputs) for v in group}
            for group in (self._summands, self.reported, self._model.observed_RVs)
        )
        for name, density in densities.items():
            data = observed.get(name)
            if data is not None and density.size > data.size:
                raise InputError(
                    f"The observations of {name!r} have shape {data.shape}, and broadcast with "
                    f"their distribution to {density.shape}. Give both the same shape; .ravel() "
                    "flattens a column."
                )
            terms.append(Term(name, density, None if data is None else {name: data}))
        return Evaluation(terms, values)

    @cached_property
    def log_jacobian(self) -> Function:
        model = self._model
        free, natural = (model.logp(model.free_RVs, jacobian=kept) for kept in (True, False))
        return Function(
            {model.rvs_to_values[rv]: self.layout.shapes[rv.name] for rv in model.free_RVs},
            [("the Jacobian", free - natural)],
            model.check_bounds,
        )

    @cached_property
    def _shapes(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of each term, and of each reported variable."""

        def arrays(position: jax.Array) -> Any:
            terms, values = self.evaluate(position)
            return {term.name: term.log_density for term in terms}, values

        return jax.eval_shape(arrays, self.centre)

    def _numbers(self, rv: Any, values: Any) -> Any:
        return one_number_per_row(np.asarray(values), prod(self._shapes[0][rv.name].shape))

    @cached_property
    def observations(self) -> Observations:
        from pymc.pytensorf import extract_obs_data

        model, columns = self._model, []
        if not model.observed_RVs:
            raise InputError("The model has no observed variable, so it has no rows to predict.")
        shapes: dict[str, tuple[int, ...]] = {}
        for rv in model.observed_RVs:
            data = np.asarray(extract_obs_data(unnamed(model.rvs_to_values[rv])), float)
            shape = self._shapes[0][rv.name].shape
            if shape != data.shape[: len(shape)] or (not shape and data.size > 1):
                raise InputError(
                    f"{rv.name!r} has one joint density for its observations, so no row can be "
                    "left out. Write its likelihood with one term for each row."
                )
            columns.append(self._numbers(rv, data))
            shapes[repr(rv.name)] = shape
        discrete = {not rv.dtype.startswith("float") for rv in model.observed_RVs}
        return Observations(
            listed(rv.name for rv in model.observed_RVs),
            np.concatenate(columns),
            discrete.pop() if len(discrete) == 1 else None,
            row_namer(shapes),
            has_factors=bool(model.potentials),
        )

    def _densities(self, variables: Sequence[Any]) -> Function:
        """From the free variables, on their natural scale, to the terms of each of `variables`."""
        from pymc.logprob.basic import transformed_conditional_logp

        model = self._model
        natural = {rv: rv.type(rv.name) for rv in model.free_RVs}
        densities = transformed_conditional_logp(
            variables, rvs_to_values=model.rvs_to_values | natural, rvs_to_transforms={}
        )
        return Function(
            {value: self._shapes[1][rv.name].shape for rv, value in natural.items()},
            [(rv.name, unnamed(d)) for rv, d in zip(variables, densities, strict=True)],
            model.check_bounds,
        )

    @cached_property
    def likelihood(self) -> Function:
        return self._densities(self._model.observed_RVs)

    @cached_property
    def priors(self) -> tuple[list[str], Function]:
        """Those that have no parameter of their own."""
        from pytensor.graph.traversal import ancestors

        free = self._model.free_RVs
        roots = [rv for rv in free if set(free).isdisjoint(ancestors(rv.owner.inputs))]
        return [rv.name for rv in roots], self._densities(roots)

    def simulator(self, seed: int) -> Callable[..., Any]:
        """From the free variables to a typical value and a replicate of each row, in NumPy."""
        from pymc.distributions.distribution import support_point
        from pymc.pytensorf import compile as compile_graph
        from pytensor.graph import clone_replace

        model, outputs = self._model, []
        natural = {rv: rv.type(rv.name) for rv in model.free_RVs}
        for rv in model.observed_RVs:
            try:
                typical = support_point(rv)
            except NotImplementedError:
                typical = rv * np.nan
            others = {o: model.rvs_to_values[o] for o in model.observed_RVs if o is not rv}
            # `graph_replace` fails where one variable to replace is the parent of another.
            outputs += clone_replace([typical, rv], natural | others)
        function = compile_graph(
            list(natural.values()), list(map(unnamed, outputs)), seed, on_unused_input="ignore"
        )

        def simulate(*values: Any) -> Any:
            found = function(*values)
            halves = (map(self._numbers, model.observed_RVs, found[n::2]) for n in (0, 1))
            return [np.concatenate(list(half)) for half in halves]

        return simulate


def _same(new: Any, old: Any) -> bool:
    if hasattr(old, "nnz"):
        return new.shape == old.shape and (new != old).nnz == 0
    return np.array_equal(new, old, equal_nan=True)
