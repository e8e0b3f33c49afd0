"""Which entry of an input each number in a graph depends on, by structure and never by trial."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.compiler.folding import ELEMENTWISE, SHAPING
from credibly.compiler.graph import Constant, Graph, Node, Value, Variable

Span = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Minus the first and plus the last entry that each number depends on, so that `max` joins two."""

_ALSO_ELEMENTWISE = {
    "clamp",
    "digamma",
    "erf",
    "erf_inv",
    "erfc",
    "integer_pow",
    "round",
    "rsqrt",
    "xor",
}
_REARRANGING = {
    "broadcast_in_dim",
    "concatenate",
    "reshape",
    "rev",
    "slice",
    "squeeze",
    "stack",
    "transpose",
}
_KEEPING_THE_SUM = {"add", "reduce_sum", "reshape", "squeeze"}


def _most(array: Any, axes: Any = None) -> Any:
    return np.max(array, axis=None if axes is None else tuple(axes), initial=-np.inf)


def _through_product(left: Any, right: Any, dimension_numbers: Any) -> Any:
    sides = []
    for array, summed, batch in zip((left, right), *dimension_numbers, strict=True):
        array = np.max(array, axis=tuple(summed), keepdims=True, initial=-np.inf)
        array = np.moveaxis(array, (*batch, *summed), range(len(batch) + len(summed)))
        sides.append(array[(slice(None),) * len(batch) + (0,) * len(summed)])
    left, right = sides
    free = range(len(batch), left.ndim)
    return np.maximum(
        left[(..., *[None] * (right.ndim - len(batch)))], np.expand_dims(right, tuple(free))
    )


def _through(node: Node, arrays: list[Any]) -> Any:
    """One half of the span of a node's outputs, up to broadcasting."""
    name, params = node.primitive.name, node.params
    if name in ELEMENTWISE or name in _ALSO_ELEMENTWISE:
        return reduce(np.maximum, arrays)
    if name in _REARRANGING:
        return SHAPING[name](*arrays, **params)
    if name.startswith(("reduce_", "argm")) and "axes" in params:
        return _most(arrays[0], params["axes"])
    if name == "dot_general":
        return _through_product(arrays[0], arrays[1], params["dimension_numbers"])
    if name == "gather":
        indices, taken = node.inputs[1], None
        if isinstance(indices, Constant):
            taken = SHAPING[name](arrays[0], indices.array, **params)
        if taken is not None:
            return taken
        by_index = np.expand_dims(_most(arrays[1], [-1]), params["dimension_numbers"].offset_dims)
        return np.maximum(by_index, _most(arrays[0]))
    return max(map(_most, arrays))


class Dependence:
    """Of a graph of one vector, on the entries `columns` of it. An unknown operation joins all."""

    def __init__(self, graph: Graph, columns: NDArray[np.intp]) -> None:
        first = np.full((2, *graph.inputs[0].shape), -np.inf)
        first[:, columns] = np.outer([-1, 1], np.arange(len(columns)))
        self._spans: dict[Value, Span] = {graph.inputs[0]: (first[0], first[1])}
        for node in graph.nodes:
            if any(value in self._spans for value in node.inputs):
                operands = zip(*map(self._span, node.inputs), strict=True)
                low, high = (_through(node, list(arrays)) for arrays in operands)
                for value in node.outputs if _most(high) >= 0 else ():
                    self._spans[value] = (
                        np.broadcast_to(low, value.shape),
                        np.broadcast_to(high, value.shape),
                    )

    def _span(self, value: Value) -> Span:
        nothing = np.broadcast_to(-np.inf, value.shape)
        return self._spans.get(value, (nothing, nothing))

    def owners(self, value: Value) -> NDArray[np.intp] | None:
        """The one entry that each number depends on, or -1; `None` if any depends on several."""
        low, high = self._span(value)
        return None if (high > -low).any() else np.maximum(high, -1).astype(np.intp)

    def summands(self, value: Value) -> Iterator[Value]:
        """Arrays whose numbers add up to those of `value`, but for what depends on no entry."""
        waiting = [value]
        while waiting:
            if (value := waiting.pop()) not in self._spans:
                continue
            node = value.producer if isinstance(value, Variable) else None
            is_sum = node and node.primitive.name in _KEEPING_THE_SUM
            if node and is_sum and node.primitive.name == "add":
                is_sum = all(v.shape == value.shape or v not in self._spans for v in node.inputs)
            if node and is_sum:
                waiting += node.inputs
            else:
                yield value
