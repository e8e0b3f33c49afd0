"""A graph whose arrays are in float32, while its sums and scalars stay in float64."""

from math import prod
from typing import Any

import numpy as np
from jax import lax

from credibly.compiler.folding import ELEMENTWISE
from credibly.compiler.graph import Graph, Node
from credibly.compiler.simplify import trace

_NARROWED = ELEMENTWISE.keys() - {"convert_element_type"} | {
    *("broadcast_in_dim", "dot_general", "erf", "erfc", "gather", "integer_pow", "reshape"),
    *("rsqrt", "squeeze", "transpose"),
}


def _with_precision(node: Node) -> Any:
    is_array = any(prod(value.shape) > 1 for value in node.outputs)
    wanted = np.float32 if is_array and node.primitive.name in _NARROWED else np.float64
    params = dict(node.params)
    if node.primitive.name == "dot_general" and params["preferred_element_type"] == np.float64:
        # A GPU would otherwise multiply with 10 bits.
        params |= {
            "preferred_element_type": np.dtype(wanted),
            "precision": (lax.Precision.HIGHEST,) * 2,
        }

    def apply(*operands: Any) -> Any:
        pairs = zip(operands, node.inputs, strict=True)
        cast = [x.astype(wanted) if value.dtype == np.float64 else x for x, value in pairs]
        return node.primitive.bind(*cast, **node.primitive.get_bind_params(params))

    return apply


def narrowed(graph: Graph) -> Graph:
    """Of a final graph, with the same types of inputs and outputs. Loops stay in float64."""

    def function(*inputs: Any) -> list[Any]:
        found = graph.bind(stand_in=_with_precision)(*inputs)
        return [x.astype(value.dtype) for x, value in zip(found, graph.outputs, strict=True)]

    return trace(function, *(value.shape for value in graph.inputs), final=True)
