"""Run a function of one draw over many."""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from credibly.modeling.tracing import tracing


def over_draws(function: Callable[..., Any], *batches: Any) -> Any:
    """`function` of each draw of `batches`, stacked in NumPy. One draw is in memory at a time."""
    with tracing():
        return jax.device_get(jax.jit(lambda *b: lax.map(lambda one: function(*one), b))(*batches))
