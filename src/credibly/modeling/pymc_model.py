"""A model from an unchanged PyMC or Bambi model, through PyTensor's JAX backend.

PyMC is optional and slow to load, so each function imports what it needs.
"""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, reduce
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from numpy.typing import NDArray

from credibly.errors import InputError, listed
from credibly.modeling.mapping import over_draws
from credibly.modeling.protocols import Axes, Draws, Evaluation, Layout, Observations, Term
from credibly.modeling.tracing import tracing

# In place of PyTensor's own versions, which stack the operands of a sum or a product, or need
# TensorFlow Probability, or do not exist.
_OPERATIONS: dict[str, Any] = {
    "Add": lambda *terms: reduce(operator.add, terms),
    "Mul": lambda *factors: reduce(operator.mul, factors),
    "Erfcx": special.erfcx,
    "Erfcinv": lambda x: -special.ndtri(x / 2) / np.sqrt(2),
    "I0e": special.i0e,
    "I1e": special.i1e,
    "PosDefMatrix": lambda x: ~jnp.isnan(jnp.linalg.cholesky(x)).any((-2, -1)),
}


def _import_pymc() -> Any:
    # PyTensor's JAX backend sets JAX's precision for the whole process as it loads.
    x64 = jax.enable_x64.get_global()
    try:
        pymc = import_module("pymc")
        import_module("pytensor.link.jax.dispatch")
    except ImportError as error:
        raise ImportError(
            f"from_pymc needs PyMC: pip install 'credibly[pymc]'. Python says: {error}"
        ) from error
    finally:
        jax.config.update("jax_enable_x64", x64)
    return pymc


@contextmanager
def _without_compilers() -> Iterator[None]:
    import pytensor

    with tracing(), pytensor.config.change_flags(cxx="", linker="vm"):
        yield


def _refuse_unsupported(model: Any) -> None:
    from pymc.data import MinibatchOp
    from pymc.variational.minibatch_rv import MinibatchRandomVariable
    from pytensor.graph.traversal import ancestors

    if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
        imputed = any(name.endswith("_unobserved") for name in discrete)
        raise InputError(
            f"The model has discrete latent variables, which have no gradient: "
            f"{listed(map(repr, discrete))}. Sum them out, with pm.Mixture, a logsumexp in a "
            "pm.Potential, or pymc_extras.marginalize."
            + (" Drop the rows in which a discrete response is missing." if imputed else "")
        )
    if narrow := [repr(rv.name) for rv in model.free_RVs if rv.dtype != "float64"]:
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


def _guard(graph: Any, check_bounds: bool) -> None:
    """Turn PyMC's parameter checks into -inf, in loops too. The JAX backend would drop them."""
    from pymc.logprob import utils
    from pytensor.graph.op import HasInnerGraph
    from pytensor.graph.rewriting.basic import in2out

    to_infinity, away = (
        utils.local_check_parameter_to_ninf_switch,
        utils.local_remove_check_parameter,
    )
    in2out(to_infinity if check_bounds else away).rewrite(graph)
    for node in graph.apply_nodes:
        if isinstance(node.op, HasInnerGraph):
            _guard(node.op.fgraph, check_bounds)


def _asserted(value: Any, *conditions: Any) -> Any:
    """Compiled code cannot raise, but a sampler rejects a NaN."""
    if not jnp.issubdtype(jnp.result_type(value), jnp.floating):
        return value
    return jnp.where(reduce(jnp.logical_and, conditions), value, jnp.nan)


def _operation(node: Any) -> Callable[..., Any]:
    from pytensor.link.jax.dispatch import jax_funcify
    from pytensor.raise_op import CheckAndRaise

    if isinstance(node.op, CheckAndRaise):
        return _asserted
    kind = type(getattr(node.op, "scalar_op", node.op))
    is_builtin = kind.__module__.startswith(("pytensor.", "pymc."))
    if is_builtin and kind.__name__ in _OPERATIONS and not hasattr(node.op, "axis"):
        return _OPERATIONS[kind.__name__]
    return jax_funcify(node.op, node=node)


class _Function:
    """PyTensor expressions, at the present `pm.Data`, as a function that JAX can trace."""

    def __init__(
        self,
        inputs: Mapping[Any, tuple[int, ...]],
        outputs: Sequence[tuple[str, Any]],
        check_bounds: bool,
    ) -> None:
        import pytensor.tensor as pt
        from pytensor.compile import JAX, SharedVariable
        from pytensor.graph import Constant, FunctionGraph, clone_replace
        from pytensor.graph.basic import clone_get_equiv
        from pytensor.graph.traversal import ancestors, graph_inputs
        from pytensor.link.jax.dispatch import jax_typify
        from pytensor.tensor.random.type import RandomType

        names, expressions = [name for name, _ in outputs], [value for _, value in outputs]
        # With all shapes and data known, PyTensor folds the bookkeeping that JAX could not trace.
        known = {v: pt.tensor(dtype=v.dtype, shape=shape) for v, shape in inputs.items()}
        data = {
            v: v.type.make_constant(v.get_value())
            for v in graph_inputs(expressions)
            if isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
        }
        try:
            expressions = clone_replace(expressions, known | data)
        except ValueError as error:
            raise InputError(
                "The model's shapes do not fit together. Give pm.set_data every array that has "
                f"the changed axis; .ravel() flattens a column. PyTensor says: {error}"
            ) from error
        # The rewrites change the bodies of loops in place, and those belong to the user's model.
        roots = list(graph_inputs(expressions))
        copies = clone_get_equiv(roots, expressions, False, False, clone_inner_graphs=True)
        graph = FunctionGraph(outputs=[copies[v] for v in expressions], clone=False)
        _guard(graph, check_bounds)
        JAX.excluding("fusion").optimizer.rewrite(graph)  # XLA fuses, from a smaller trace

        def user_of(variable: Any) -> str:
            pairs = zip(names, graph.outputs, strict=True)
            return next(name for name, output in pairs if variable in ancestors([output]))

        for variable in graph.inputs:
            if isinstance(variable.type, RandomType) and graph.clients[variable]:
                raise InputError(
                    f"{user_of(variable)!r} draws random numbers as it is evaluated. Make them a "
                    "variable of the model, or draw them outside it."
                )
        self._inputs, self._outputs = list(known.values()), graph.outputs
        self._steps = []
        # These arrays outlive any trace that is under way.
        with jax.ensure_compile_time_eval():
            self._constants = {
                v: jax.device_put(np.array(v.data)) if _is_array(v.data) else jax_typify(v.data)
                for v in {*graph.variables, *graph.outputs}
                if isinstance(v, Constant)
            }
            for node in graph.toposort():
                try:
                    self._steps.append((node, _operation(node)))
                except NotImplementedError as error:
                    raise InputError(
                        f"{user_of(node.outputs[0])!r} uses {node.op}, which has no JAX version. "
                        "Write that step with pytensor.tensor's functions, or in JAX with "
                        f"pytensor.wrap_jax. PyTensor says: {error}"
                    ) from error

    def __call__(self, *arguments: Any) -> list[Any]:
        values = self._constants | dict(zip(self._inputs, arguments, strict=True))
        for node, operation in self._steps:
            result = operation(*(values[v] for v in node.inputs))
            results = result if len(node.outputs) > 1 else [result]
            values.update(zip(node.outputs, results, strict=True))
        return [jnp.asarray(values[v], v.dtype) for v in self._outputs]


def _is_array(data: Any) -> bool:
    return isinstance(data, np.ndarray) and data.ndim > 0


def _tensor(variable: Any) -> Any:
    """`variable` without the named axes of `pymc.dims`."""
    return variable.values if hasattr(variable.type, "dims") else variable


class _Snapshot:
    """A PyMC model with its data as they are now."""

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
        self.layout = Layout({rv.name: value.shape for rv, value in free.items()})
        centre = np.concatenate([[], *map(np.ravel, free.values())])
        self.centre = np.where(np.isfinite(centre), centre, 0.0)  # as for a mean that is infinite

        names = [v.name for v in (*self._summands, *self.reported, *model.observed_RVs)]
        outputs = [*densities, *model.replace_rvs_by_values(self.reported), *observed]
        self._function = _Function(
            {model.rvs_to_values[rv]: value.shape for rv, value in free.items()},
            list(zip(names, map(_tensor, outputs), strict=True)),
            model.check_bounds,
        )

    def is_current(self) -> bool:
        return self._names == list(self._model.named_vars) and all(
            _same(v.get_value(borrow=True), value) for v, value in self._data.items()
        )

    def evaluate(self, position: jax.Array) -> Evaluation:
        outputs = iter(self._function(*self.layout.split(position).values()))
        densities, values, observed = (
            {v.name: next(outputs) for v in group}
            for group in (self._summands, self.reported, self._model.observed_RVs)
        )
        terms = []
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
    def _shapes(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Of each term, and of each reported variable."""

        def arrays(position: jax.Array) -> Any:
            terms, values = self.evaluate(position)
            return {term.name: term.log_density for term in terms}, values

        return jax.eval_shape(arrays, self.centre)

    @cached_property
    def observations(self) -> Observations:
        from pymc.pytensorf import extract_obs_data

        model, columns = self._model, []
        if not model.observed_RVs:
            raise InputError("The model has no observed variable, so it has no rows to predict.")
        places: list[tuple[str, tuple[int, ...]]] = []
        for rv in model.observed_RVs:
            data = np.asarray(extract_obs_data(_tensor(model.rvs_to_values[rv])), float)
            shape = self._shapes[0][rv.name].shape
            if shape != data.shape[: len(shape)] or (not shape and data.size > 1):
                raise InputError(
                    f"{rv.name!r} has one joint density for its observations, so no row can be "
                    "left out. Write its likelihood with one term for each row."
                )
            # A row of several numbers needs one that stands for it; their order must matter.
            width = prod(data.shape[len(shape) :])
            columns.append(data.reshape(prod(shape), width) @ np.sqrt(np.arange(1, width + 1)))
            places.append((rv.name, shape))
        starts = np.cumsum([0, *map(len, columns)])

        def name_row(row: int) -> str:
            which = int(np.searchsorted(starts, row, side="right")) - 1
            name, shape = places[which]
            index = tuple(map(int, np.unravel_index(row - starts[which], shape or (1,))))
            return f"row {index[0] if len(index) == 1 else index} of {name!r} (counting from 0)"

        discrete = {not rv.dtype.startswith("float") for rv in model.observed_RVs}
        return Observations(
            listed(name for name, _ in places),
            np.concatenate(columns),
            discrete.pop() if len(discrete) == 1 else None,
            name_row,
        )

    @cached_property
    def likelihood(self) -> _Function:
        """From the free variables, on their natural scale, to each observed variable's terms."""
        from pymc.logprob.basic import transformed_conditional_logp

        model = self._model
        natural = {rv: rv.type(rv.name) for rv in model.free_RVs}
        densities = transformed_conditional_logp(
            model.observed_RVs, rvs_to_values=model.rvs_to_values | natural, rvs_to_transforms={}
        )
        return _Function(
            {value: self._shapes[1][rv.name].shape for rv, value in natural.items()},
            [(rv.name, _tensor(d)) for rv, d in zip(model.observed_RVs, densities, strict=True)],
            model.check_bounds,
        )


def _same(new: Any, old: Any) -> bool:
    if hasattr(old, "nnz"):
        return new.shape == old.shape and (new != old).nnz == 0
    return np.array_equal(new, old, equal_nan=True)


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

    def __init__(self, model: Any, centrings: Sequence[_Centring] = ()) -> None:
        self._model, self._centrings = model, centrings
        with _without_compilers():
            self._snapshot = _Snapshot(model)

    def _now(self) -> _Snapshot:
        with _without_compilers():
            if not self._snapshot.is_current():
                self._snapshot = _Snapshot(self._model)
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

    def centre(self) -> Any:
        return self._now().centre

    def evaluate(self, position: jax.Array) -> Evaluation:
        terms, values = self._now().evaluate(position)
        for centring in self._centrings:
            values[centring.intercept] -= centring.shift(values)
        return Evaluation(terms, values)

    def observations(self) -> Observations:
        with _without_compilers():
            return self._now().observations

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        with _without_compilers():
            snapshot = self._now()
            rows = np.arange(len(snapshot.observations.values))[rows]  # JAX would clamp a bad row
            likelihood, names = snapshot.likelihood, list(snapshot.layout.shapes)

        def at_rows(values: dict[str, Any]) -> jax.Array:
            for centring in self._centrings:
                values[centring.intercept] += centring.shift(values)
            terms = likelihood(*(values[name] for name in names))
            return jnp.concatenate([jnp.ravel(term) for term in terms])[rows]

        return over_draws(at_rows, {name: np.asarray(draws[name], float) for name in names})


def from_pymc(model: Any) -> PyMCModel:
    """A model from a `pymc.Model`, or from a `bambi.Model`, which is built if need be.

    `pm.Data` is read again at each fit. Discrete latent variables are refused: sum them out.
    """
    pymc = _import_pymc()
    bambi = sys.modules.get("bambi")  # whoever has one of its models has imported it
    if bambi is not None and isinstance(model, bambi.Model):
        if not model.built:
            with _without_compilers():
                model.build()
        return PyMCModel(model.backend.model, _centrings(model.backend))
    if not isinstance(model, pymc.Model):
        raise InputError(
            f"from_pymc takes a pymc.Model or a bambi.Model, not {type(model).__name__}. Pass the "
            "`model` of `with pm.Model() as model`."
        )
    return PyMCModel(model)
