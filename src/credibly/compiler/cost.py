"""How much work a graph is, by count and never by the clock, so that choices are repeatable."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod
from typing import Any

from jax.extend import core

from credibly.compiler.graph import Node

# Time per element, in additions.
_WEIGHTS = dict.fromkeys(["exp", "expm1", "log", "log1p", "logistic", "tanh", "erf", "erfc"], 12)
_WEIGHTS |= dict.fromkeys(["lgamma", "digamma", "pow"], 50)
_WEIGHTS |= dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "jit"], 0)
_UNKNOWN_TRIP_COUNT = 20
_SMALL_MATRIX_PRODUCT = 10_000


def _walk(
    primitive: Any, params: Any, shapes: Sequence[Any], repeat_loops: bool
) -> Iterator[tuple[str, float]]:
    name = primitive.name
    largest = max((prod(shape) for shape in shapes), default=1)
    inner = list(core.jaxprs_in_params(params))
    if name == "dot_general":
        summed = prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
        largest = prod(shapes[-1]) * summed
        narrowest = min(prod(shape) for shape in shapes[:2]) / max(summed, 1)
        if narrowest > 1 and largest > _SMALL_MATRIX_PRODUCT:
            name = "matrix_product"  # which a library does several times faster than a plain loop
    elif name in ("dynamic_slice", "gather", "slice"):
        largest = prod(shapes[-1])
    yield name, largest * _WEIGHTS.get(name, 1)
    repeats = params.get("length", _UNKNOWN_TRIP_COUNT if name == "while" else 1)
    for equation in (equation for jaxpr in inner for equation in jaxpr.eqns):
        shapes = [getattr(v.aval, "shape", ()) for v in (*equation.invars, *equation.outvars)]
        for name, work in _walk(equation.primitive, equation.params, shapes, repeat_loops):
            yield name, work * repeats if repeat_loops else work


def operations(nodes: Iterable[Node], repeat_loops: bool = True) -> dict[str, float]:
    """Each primitive of the nodes, loop bodies included, with its work in additions.

    XLA's own cost analysis counts a loop's body once, and needs the program lowered first.
    """
    totals: dict[str, float] = {}
    for node in nodes:
        shapes = [value.shape for value in (*node.inputs, *node.outputs)]
        for name, work in _walk(node.primitive, node.params, shapes, repeat_loops):
            totals[name] = totals.get(name, 0.0) + work
    return totals
