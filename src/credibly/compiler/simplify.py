"""Trace a function into a `Graph`, leaving out all that XLA need not see.

Most of a small model's wall time is compilation, which grows with the number of operations, and
most operations in a log density are bookkeeping: `x * 1`, `log(2 pi)`, masks that are all true.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from credibly.compiler.bounds import check_bounds
from credibly.compiler.folding import fold
from credibly.compiler.graph import Constant, Graph, Node, Value, Variable, structure_of

_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr"}
_CALLS_WITH_DERIVATIVES = {"custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_NEUTRAL = {"add": 0, "add_any": 0, "mul": 1, "and": True, "or": False}
_NEUTRAL_ON_THE_RIGHT = {"sub": 0, "div": 1}
_RESHAPES = {"broadcast_in_dim", "reshape", "squeeze"}
_IDLE_WITHOUT_CHANGE_OF_TYPE = {"broadcast_in_dim", "convert_element_type", "reduce_sum", "squeeze"}


def trace(function: Callable[..., Any], *shapes: tuple[int, ...], final: bool = False) -> Graph:
    """The graph of `function` on finite float64 arrays of the given shapes.

    Its outputs are the leaves of the function's result. A `final` graph drops custom derivative
    rules, so it must not be differentiated.
    """
    closed = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(s, np.float64) for s in shapes))
    inputs = [Variable(shape, np.dtype(np.float64)) for shape in shapes]
    builder = _Builder(inputs, final)
    outputs = builder.inline(closed, inputs)
    return Graph(inputs, builder.nodes, outputs)


def _constant(value: Any, aval: Any) -> Constant:
    if jnp.issubdtype(aval.dtype, jax.dtypes.extended):
        return Constant(value)
    return Constant(np.asarray(value, aval.dtype))


def _exponent(value: Value) -> list[Value]:
    """What `value` is the exponential of, if anything."""
    node = value.producer if isinstance(value, Variable) else None
    return [node.inputs[0]] if node and node.primitive.name == "exp" else []


def _is(value: Value, number: Any) -> bool:
    return isinstance(value, Constant) and value.literal is not None and value.literal == number


def _check_extreme_steps(params: dict[str, Any], operands: list[Value]) -> None:
    """Checks the bounds in the steps of a scan at which an index in the data is least or most."""
    first = params["num_consts"] + params["num_carry"]
    scanned = [v.array if isinstance(v, Constant) else None for v in operands[first:]]
    indices = [x for x in scanned if isinstance(x, np.ndarray) and x.dtype.kind in "iu" and x.size]
    steps = {np.unravel_index(at, x.shape)[0] for x in indices for at in (x.argmin(), x.argmax())}
    for step in sorted(steps):
        inputs: list[Value] = [Variable(a.shape, a.dtype) for a in params["jaxpr"].in_avals]
        inputs[: params["num_consts"]] = operands[: params["num_consts"]]
        for n, x in enumerate(scanned):
            if isinstance(x, np.ndarray):
                inputs[first + n] = Constant(np.asarray(x[step]))
        _Builder([], final=False).inline(params["jaxpr"], inputs)


class _Builder:
    def __init__(self, inputs: Sequence[Variable], final: bool) -> None:
        self.nodes: list[Node] = []
        self._final = final
        self._seen: dict[Hashable, tuple[Variable, ...]] = {}
        self._finite: set[Value] = set(inputs)

    def inline(self, closed: core.ClosedJaxpr, inputs: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        values: dict[Any, Value] = dict(zip(jaxpr.invars, inputs, strict=True))
        for var, value in zip(jaxpr.constvars, closed.consts, strict=True):
            values[var] = _constant(value, var.aval)

        def read(atom: Any) -> Value:
            if isinstance(atom, core.Literal):
                return _constant(atom.val, atom.aval)
            return values[atom]

        for equation in jaxpr.eqns:
            results = self._add(equation, [read(atom) for atom in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def _add(self, equation: core.JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        name, params = equation.primitive.name, equation.params
        constant = all(isinstance(value, Constant) for value in operands)
        calls = _CALLS | _CALLS_WITH_DERIVATIVES if self._final or constant else _CALLS
        if name in calls:
            return self.inline(params[calls[name]], operands)
        if name == "platform_index" and params["platforms"] == (("mosaic",), None):
            return [Constant(np.asarray(1, np.int32))]  # only a kernel for a TPU takes the first
        if name == "cond" and isinstance(operands[0], Constant) and operands[0].literal is not None:
            return self.inline(params["branches"][operands[0].literal], operands[1:])
        if name == "scan" and not self._final:
            _check_extreme_steps(params, operands)
        check_bounds(equation, operands)
        if len(equation.outvars) == 1:
            aval: Any = equation.outvars[0].aval
            if constant and (folded := fold(name, params, operands, aval)) is not None:
                return [Constant(folded)]
            for value in self._equivalents(name, operands, aval):
                if (value.shape, value.dtype) == (aval.shape, aval.dtype):
                    return [value]
        return self._append(equation, operands)

    def _equivalents(self, name: str, operands: list[Value], aval: Any) -> list[Value]:
        """Values that equal the result, provided that they have its shape and type."""
        if name in _NEUTRAL and (name not in ("and", "or") or aval.dtype == bool):
            pairs = zip(operands, reversed(operands), strict=True)
            return [kept for kept, other in pairs if _is(other, _NEUTRAL[name])]
        if name in _NEUTRAL_ON_THE_RIGHT:
            return operands[:1] if _is(operands[1], _NEUTRAL_ON_THE_RIGHT[name]) else []
        if name == "select_n" and isinstance(operands[0], Constant) and operands[0].array.size:
            which = operands[0].compact
            return [operands[1 + int(which.flat[0])]] if which.min() == which.max() else []
        if name == "log":
            return _exponent(operands[0])
        if name in ("eq", "ne") and operands[0] in self._finite:
            return self._comparison(name, *operands, shape=aval.shape)
        return operands[:1] if name in _IDLE_WITHOUT_CHANGE_OF_TYPE else []

    def _comparison(self, name: str, finite: Value, other: Value, *, shape: Any) -> list[Value]:
        """Decides the tests for NaN and infinity that NumPyro makes of every real parameter."""
        if other is finite or _is(other, np.inf) or _is(other, -np.inf):
            return [Constant(np.broadcast_to((other is finite) == (name == "eq"), shape))]
        return []

    def _append(self, equation: core.JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        node = Node(equation.primitive, equation.params, tuple(operands), bool(equation.effects))
        avals: list[Any] = [variable.aval for variable in equation.outvars]
        node.outputs = tuple(Variable(aval.shape, aval.dtype, node) for aval in avals)
        if not node.has_effects and not any(core.jaxprs_in_params(node.params)):
            names = tuple(v.identity if isinstance(v, Constant) else v for v in operands)
            key = (node.primitive, structure_of(node.params), names)
            if (earlier := self._seen.setdefault(key, node.outputs)) is not node.outputs:
                return earlier
        if node.primitive.name in {"slice", *_RESHAPES} and operands[0] in self._finite:
            self._finite.update(node.outputs)
        self.nodes.append(node)
        return node.outputs
