"""PyTensor's expressions as functions that JAX can trace."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from credibly.errors import InputError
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


def import_pymc() -> Any:
    # PyTensor's JAX backend sets JAX's precision for the whole process as it loads.
    x64 = jax.enable_x64.get_global()
    try:
        pymc = import_module("pymc")
        import_module("pytensor.link.jax.dispatch")
    except ImportError as error:
        raise ImportError(
            "from_pymc needs PyMC: pip install 'pymc>=5.28,<6' 'matplotlib<3.11'. "
            f"Python says: {error}"
        ) from error
    finally:
        jax.config.update("jax_enable_x64", x64)
    return pymc


@contextmanager
def without_compilers() -> Iterator[None]:
    import pytensor

    with tracing(), pytensor.config.change_flags(cxx="", linker="vm"):
        yield


def unnamed(variable: Any) -> Any:
    """`variable` without the named axes of `pymc.dims`."""
    return variable.values if hasattr(variable.type, "dims") else variable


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


class Function:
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
