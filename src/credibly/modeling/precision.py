"""Bring a user's arrays to the 64 bits that inference runs in."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.errors import CrediblyWarning
from credibly.modeling.arguments import blocks

# Values that span fewer float32 steps than this have visibly lost digits.
_FEWEST_STEPS = 1000


def upcast(tree: Any) -> Any:
    """`tree` with its narrow floats in float64. A JAX array stays one, as a tracer may index it."""

    def widen(leaf: Any) -> Any:
        if not _is_narrow(leaf):
            # JAX remembers an array's conversion by its identity, also one made in float32.
            return leaf.view() if type(leaf) is np.ndarray else leaf
        wide = np.asarray(leaf, np.float64)
        return jax.device_put(wide) if isinstance(leaf, jax.Array) else wide

    # Inside a trace `device_put` would give a tracer, on which the model could not call NumPy.
    with jax.enable_x64(), jax.ensure_compile_time_eval():
        return _map_leaves(widen, tree)


def warn_of_lost_precision(named: dict[str, Any]) -> None:
    """Warn of float32 data that are large beside their spread, such as timestamps."""
    for name, tree in named.items():
        for leaf in filter(_is_narrow, _leaves(tree)):
            finite = (block[np.isfinite(block)] for block in blocks(leaf))
            values = np.array([(part.min(), part.max()) for part in finite if part.size], float)
            if not values.size:
                continue
            step = np.abs(values).max() * jnp.finfo(leaf.dtype).eps
            if 0 < np.ptp(values) < _FEWEST_STEPS * step and leaf.dtype == np.float32:
                warnings.warn(
                    f"{name} is float32, which rounds its values to about {step:.2g} while they "
                    f"span only {np.ptp(values):.2g}. Load it as a float64 NumPy array.",
                    CrediblyWarning,
                    stacklevel=4,
                )


def _is_narrow(leaf: Any) -> bool:
    return (
        isinstance(leaf, np.ndarray | np.generic | jax.Array)
        and jnp.issubdtype(leaf.dtype, np.floating)
        and leaf.dtype.itemsize < 8
    )


def _is_dict(node: Any) -> bool:
    return type(node) is dict


def _map_leaves(function: Any, tree: Any) -> Any:
    """`jax.tree.map`, except that a dict keeps its order, which a model may depend on."""
    if _is_dict(tree):
        return {key: _map_leaves(function, value) for key, value in tree.items()}
    return jax.tree.map(
        lambda leaf: _map_leaves(function, leaf) if _is_dict(leaf) else function(leaf),
        tree,
        is_leaf=_is_dict,
    )


def _leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    _map_leaves(lambda leaf: found.append(leaf) or leaf, tree)  # type: ignore[func-returns-value]
    return found
