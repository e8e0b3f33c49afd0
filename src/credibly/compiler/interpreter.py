"""Run a small graph in NumPy, where compiling it would take longer than all its calls."""

from collections.abc import Callable
from typing import Any

import numpy as np

from credibly.compiler.folding import ELEMENTWISE, SHAPING
from credibly.compiler.graph import Constant, Graph, Node, Value


def _apply(node: Node, operands: list[Any]) -> list[Any]:
    name, result = node.primitive.name, None
    if name in ELEMENTWISE:
        result = ELEMENTWISE[name](*operands)
    elif name in SHAPING:
        result = SHAPING[name](*operands, **node.params)
    if result is None:
        result = node.primitive.bind(*operands, **node.primitive.get_bind_params(node.params))
    results = result if node.primitive.multiple_results else [result]
    return [np.asarray(x, output.dtype) for x, output in zip(results, node.outputs, strict=True)]


def interpreted(graph: Graph) -> Callable[..., list[Any]]:
    """Call it with float64 enabled: JAX runs the few primitives that NumPy lacks."""
    used = [*(value for node in graph.nodes for value in node.inputs), *graph.outputs]
    constants: dict[Value, Any] = {v: np.asarray(v.array) for v in used if isinstance(v, Constant)}

    def function(*inputs: Any) -> list[Any]:
        values = constants | dict(zip(graph.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                results = _apply(node, [values[operand] for operand in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
        return [values[output] for output in graph.outputs]

    return function
