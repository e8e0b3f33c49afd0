"""Read the arguments of a term such as `rw2(time, cyclic=True)`."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from credibly.errors import InputError


class _Signature(NamedTuple):
    most_inputs: int
    options: tuple[str, ...]
    usage: str


def _walk(name: str) -> _Signature:
    usage = f"{name}(t), {name}(t, cyclic=True) or {name}(t, period=12)"
    return _Signature(1, ("cyclic", "period"), usage)


SIGNATURES = {
    "ar1": _Signature(1, (), "ar1(t)"),
    "bym2": _Signature(1, ("graph",), "bym2(region, graph), with a column and a graph's name"),
    "gp": _Signature(3, ("k",), "gp(x), gp(x, k=80) or gp(x, z), with at most three inputs"),
    "icar": _Signature(1, ("graph",), "icar(region, graph), with a column and a graph's name"),
    "rw1": _walk("rw1"),
    "rw2": _walk("rw2"),
}


def _is_valid(option: str, value: Any) -> bool:
    if option == "period":
        return type(value) in (int, float) and 0 < value < 1e100
    return type(value) is {"cyclic": bool, "graph": str, "k": int}[option]


def read_arguments(
    function: str, call: ast.Call, text: str, columns: Mapping[str, str]
) -> tuple[list[ast.expr], dict[str, Any]]:
    """The inputs and the options. `columns` has the name behind each placeholder."""
    signature, inputs = SIGNATURES[function], list(call.args)
    nodes = [(str(keyword.arg), keyword.value) for keyword in call.keywords]
    needs_graph = "graph" in signature.options
    if needs_graph and len(inputs) == 2:
        nodes.append(("graph", inputs.pop()))
    options = {
        name: columns.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
        for name, node in nodes
    }
    if (
        not 1 <= len(inputs) <= signature.most_inputs
        or len(options) < len(nodes)
        or not all(name in signature.options and _is_valid(name, x) for name, x in options.items())
        or (needs_graph and not (options and isinstance(inputs[0], ast.Name)))
        or (options.get("cyclic") is False and "period" in options)
    ):
        raise InputError(f"Cannot read {text}. Write {signature.usage}.")
    return inputs, options
