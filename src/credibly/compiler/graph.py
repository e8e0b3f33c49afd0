"""A traced function as a flat list of JAX primitives, with its data kept apart from its structure.

A function is traced with its data concrete, so it may call NumPy on them. The data then become
arguments of the compiled program, which is found again by the graph's `structure`. So new data of
the same shape need no compilation, and changed data never meet a stale program.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

# Compiled into the program. Other floats may come from the data, so they are arguments.
_STRUCTURAL_NUMBERS = frozenset({0.0, 0.5, 1.0, 2.0, float("inf")})


@dataclass(frozen=True, eq=False)
class Variable:
    """A value that is known only when the graph runs."""

    shape: tuple[int, ...]
    dtype: Any
    producer: "Node | None" = field(default=None, repr=False)


@dataclass(frozen=True, eq=False)
class Constant:
    """A value that is known now. An array that was broadcast stays small."""

    array: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    @cached_property
    def compact(self) -> Any:
        """The array without the copies that broadcasting made."""
        if not isinstance(self.array, np.ndarray) or self.array.size == 0:
            return self.array
        kept = self.array[tuple(slice(None if step else 1) for step in self.array.strides)]
        return np.asarray(kept).reshape(()) if kept.size == 1 else kept

    @cached_property
    def literal(self) -> Any:
        """The one number that fills the array, if it belongs to the structure; else `None`."""
        if not isinstance(self.compact, np.ndarray) or self.compact.ndim:
            return None
        number = self.compact.item()
        inexact = isinstance(number, float | complex) and number == number
        return None if inexact and abs(number) not in _STRUCTURAL_NUMBERS else number

    @property
    def identity(self) -> Hashable:
        """Equal for two constants that are interchangeable whatever the data."""
        return self if self.literal is None else (repr(self.literal), self.shape, self.dtype)


Value = Variable | Constant


@dataclass(eq=False)
class Node:
    """One application of a primitive."""

    primitive: core.Primitive
    params: dict[str, Any]
    inputs: tuple[Value, ...]
    has_effects: bool = False
    outputs: tuple[Variable, ...] = ()


StandIn = Callable[[Node], Callable[..., Any] | None]
"""For a node, another function of its operands to compute it by, or `None`."""


class Graph:
    """The nodes that `outputs` need, in the order to run them."""

    def __init__(
        self, inputs: Sequence[Variable], nodes: Sequence[Node], outputs: Sequence[Value]
    ) -> None:
        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if node.has_effects or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        self.inputs, self.nodes, self.outputs = tuple(inputs), kept[::-1], tuple(outputs)

        used = dict.fromkeys([*(v for node in self.nodes for v in node.inputs), *outputs])
        lifted = [v for v in used if isinstance(v, Constant) and v.literal is None]
        self._scalars = [c for c in lifted if c.compact.shape == () and c.dtype == np.float64]
        self._arrays = [c for c in lifted if c not in self._scalars]

    def select(self, outputs: Sequence[Value]) -> "Graph":
        """The part of the graph that computes `outputs`, without its prints and other effects."""
        pure = [node for node in self.nodes if node.outputs or not node.has_effects]
        return Graph(self.inputs, pure, outputs)

    @cached_property
    def data(self) -> list[Any]:
        """What `bind` takes: the scalars in one vector, then each array."""
        scalars = np.array([constant.compact for constant in self._scalars], np.float64)
        return [scalars, *(constant.compact for constant in self._arrays)]

    @cached_property
    def structure(self) -> Hashable:
        """Equal for two graphs that differ only in the values of their `data`."""
        names: dict[Value, Hashable] = {}
        arguments: list[Value] = [*self.inputs, *self._scalars, *self._arrays]
        for value in arguments:
            stored = value.compact.shape if isinstance(value, Constant) else None
            names[value] = (len(names), value.shape, value.dtype, stored)

        def name(value: Value) -> Hashable:
            if isinstance(value, Constant) and value not in names:
                return value.identity
            return names.setdefault(value, len(names))

        nodes = tuple(
            (n.primitive, structure_of(n.params), tuple(map(name, (*n.inputs, *n.outputs))))
            for n in self.nodes
        )
        return tuple(map(name, self.inputs)), nodes, tuple(map(name, self.outputs))

    def bind(
        self, data: Sequence[Any] | None = None, stand_in: StandIn = lambda node: None
    ) -> Callable[..., list[Any]]:
        """The graph as a function to trace, on `data` or else its own.

        Work on the data alone is done here, so that a loop which calls the function skips it.
        """
        scalars, *arrays = self.data if data is None else data
        known: dict[Value, Any] = dict(zip(self._arrays, arrays, strict=True))
        known.update(zip(self._scalars, scalars, strict=True))
        varying = []
        for node in self.nodes:
            is_known = (isinstance(v, Constant) or v in known for v in node.inputs)
            if all(is_known) and not node.has_effects:
                _apply(node, known, stand_in)
            else:
                varying.append(node)

        def function(*inputs: Any) -> list[Any]:
            values = known | dict(zip(self.inputs, inputs, strict=True))
            for node in varying:
                _apply(node, values, stand_in)
            return [_read(output, values) for output in self.outputs]

        return function


def _read(value: Value, values: dict[Value, Any]) -> Any:
    if isinstance(value, Variable):
        return values[value]
    small = values.get(value, value.compact)
    if small.shape == value.shape:
        return small
    return lax.broadcast_in_dim(small, value.shape, tuple(range(small.ndim)))


def _has_custom_derivative(params: dict[str, Any]) -> bool:
    return "jvp_jaxpr_fun" in params or "fwd_jaxpr_thunk" in params


def _apply(node: Node, values: dict[Value, Any], stand_in: StandIn) -> None:
    primitive = node.primitive
    operands = [_read(value, values) for value in node.inputs]
    if function := stand_in(node):
        results = function(*map(jnp.asarray, operands))
    else:
        if _has_custom_derivative(node.params):
            operands = list(map(jnp.asarray, operands))  # its rule may index them with a tracer
        results = primitive.bind(*operands, **primitive.get_bind_params(node.params))
    values.update(zip(node.outputs, results if primitive.multiple_results else [results]))  # noqa: B905


def structure_of(item: Any) -> Hashable:
    """A primitive's parameters in a form that is equal from one tracing to the next."""
    match item:
        case dict() if _has_custom_derivative(item):
            # Derivative rules are new closures each time; programs hold derivatives already taken.
            return structure_of(item["call_jaxpr"])
        case dict():
            return tuple((key, structure_of(value)) for key, value in item.items())
        case tuple() | list():
            return tuple(map(structure_of, item))
        case core.ClosedJaxpr():
            return _structure_of_jaxpr(item.jaxpr, item.consts)
        case core.Jaxpr():
            return _structure_of_jaxpr(item, ())
        case float():
            return repr(item)  # NaN is unequal to itself
        case np.ndarray() | jax.Array():
            return _contents(item)
    return item if isinstance(item, Hashable) else object()


def _contents(array: Any) -> Hashable:
    if jnp.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.shape, array.dtype, array.tobytes()


def _structure_of_jaxpr(jaxpr: core.Jaxpr, consts: Sequence[Any]) -> Hashable:
    names: dict[Any, int] = {}

    def name(atom: Any) -> Hashable:
        if isinstance(atom, core.Literal):
            return _contents(atom.val), atom.aval
        return names.setdefault(atom, len(names)), atom.aval

    inputs = tuple(map(name, (*jaxpr.constvars, *jaxpr.invars)))
    equations = tuple(
        (e.primitive, structure_of(e.params), tuple(map(name, (*e.invars, *e.outvars))))
        for e in jaxpr.eqns
    )
    return inputs, equations, tuple(map(name, jaxpr.outvars)), tuple(map(_contents, consts))
