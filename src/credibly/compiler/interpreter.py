"""Run a small graph in NumPy, where compiling it would take longer than all its calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from credibly.compiler.folding import ELEMENTWISE, SHAPING
from credibly.compiler.graph import Constant, Graph, Node, Value


def _in_numpy(node: Node) -> Callable[..., Any]:
    """It returns `None` where NumPy has no rule."""
    if (name := node.primitive.name) in SHAPING:
        return partial(SHAPING[name], **node.params)
    return ELEMENTWISE.get(name, lambda *_: None)


def _in_jax(node: Node, operands: list[Any]) -> list[Any]:
    result = node.primitive.bind(*operands, **node.primitive.get_bind_params(node.params))
    return list(map(np.asarray, result if node.primitive.multiple_results else [result]))


def interpreted(graph: Graph) -> Callable[..., list[Any]]:
    """Call it with float64 enabled: JAX runs the few primitives that NumPy lacks."""
    used = [*(value for node in graph.nodes for value in node.inputs), *graph.outputs]
    constants: dict[Value, Any] = {v: np.asarray(v.array) for v in used if isinstance(v, Constant)}
    steps = [(node, _in_numpy(node)) for node in graph.nodes]

    def function(*inputs: Any) -> list[Any]:
        values = constants | dict(zip(graph.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            for node, rule in steps:
                operands = [values[operand] for operand in node.inputs]
                if (result := rule(*operands)) is None:
                    values.update(zip(node.outputs, _in_jax(node, operands), strict=True))
                else:
                    values[node.outputs[0]] = np.asarray(result, node.outputs[0].dtype)
        return [values[output] for output in graph.outputs]

    return function
