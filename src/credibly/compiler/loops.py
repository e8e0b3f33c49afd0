"""Plain loops that stand in for primitives, in a program that is one kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler.graph import Node


def running_sum(x: jax.Array, axis: int = 0, reverse: bool = False) -> jax.Array:
    """XLA's is a tree of many operations, which takes longer both to compile and to run."""
    rows = jnp.moveaxis(x, axis, 0)
    zero = np.zeros(rows.shape[1:], rows.dtype)
    sums = lax.scan(lambda total, row: (total + row,) * 2, zero, rows, reverse=reverse)[1]
    return jnp.moveaxis(sums, 0, axis)


def as_loop(node: Node) -> Callable[..., Any] | None:
    return partial(running_sum, **node.params) if node.primitive.name == "cumsum" else None
