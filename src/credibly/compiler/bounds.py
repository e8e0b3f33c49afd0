"""Refuse an index that is out of range, which JAX would clamp without a word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from jax.extend import core, source_info_util

from credibly.compiler.graph import Constant, Value
from credibly.errors import InputError


def check_bounds(equation: core.JaxprEqn, operands: Sequence[Value]) -> None:
    """Raise if `equation` reads past the end of an axis at an index that the data fix."""
    params, name = equation.params, equation.primitive.name
    indices: dict[int, Any] = {}
    # `mode="clip"` and `mode="fill"` are the user's own answer to such an index.
    if name == "gather" and params["mode"] == lax.GatherScatterMode.PROMISE_IN_BOUNDS:
        if isinstance(operands[1], Constant):
            axes = params["dimension_numbers"].start_index_map
            indices = {axis: operands[1].array[..., n] for n, axis in enumerate(axes)}
    elif name == "dynamic_slice":
        indices = {n: v.array for n, v in enumerate(operands[1:]) if isinstance(v, Constant)}

    for axis, index in indices.items():
        size, index = operands[0].shape[axis], np.ravel(index)
        outside = np.flatnonzero((index < 0) | (index >= size))
        if outside.size and params["slice_sizes"][axis] == 1:
            row = outside[0]
            written = index[row] - size if index[row] < 0 else index[row]  # JAX added the size
            where = f" in row {row}" if index.size > 1 else ""
            raise InputError(
                f"Index {written}{where} is out of range for an axis of size {size}, at "
                f"{source_info_util.summarize(equation.source_info)}. Indices count from 0: "
                "subtract 1 from codes that count from 1, or make the axis longer. If the value "
                'is never used, write jnp.take(array, index, mode="clip").'
            )
