"""Common primitives in NumPy, so that work on the data alone is done once and never compiled."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]


def _divide(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y  # integers round to zero


def _select(which: Array, *cases: Array) -> Array:
    return reduce(lambda kept, n: np.where(which == n, cases[n], kept), range(len(cases)), cases[0])


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "add": np.add,
    "add_any": np.add,
    "and": np.bitwise_and,
    "ceil": np.ceil,
    "convert_element_type": np.asarray,
    "copy": np.asarray,
    "cos": np.cos,
    "div": _divide,
    "eq": np.equal,
    "exp": np.exp,
    "expm1": np.expm1,
    "floor": np.floor,
    "ge": np.greater_equal,
    "gt": np.greater,
    "is_finite": np.isfinite,
    "le": np.less_equal,
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    "log": np.log,
    "log1p": np.log1p,
    "logistic": special.expit,
    "lt": np.less,
    "max": np.maximum,
    "min": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "pow": np.power,
    "rem": np.fmod,
    "select_n": _select,
    "sign": np.sign,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "square": np.square,
    "stop_gradient": np.asarray,
    "sub": np.subtract,
    "tanh": np.tanh,
}


def _broadcast(x: Array, shape: Sequence[int], broadcast_dimensions: Any, **_: Any) -> Array:
    new_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(
        np.expand_dims(x.transpose(np.argsort(broadcast_dimensions)), new_axes), shape
    )


def _iota(shape: Sequence[int], dimension: int, dtype: Any, **_: Any) -> Array:
    return _broadcast(np.arange(shape[dimension], dtype=dtype), shape, (dimension,))


def _reshape(x: Array, new_sizes: Sequence[int], dimensions: Any, **_: Any) -> Array:
    return (x if dimensions is None else x.transpose(dimensions)).reshape(new_sizes)


def _slice(x: Array, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: Sequence[int]) -> Array:
    clamped = np.clip(starts, 0, np.subtract(x.shape, slice_sizes))
    return _slice(x, clamped, clamped + slice_sizes, None)


def _gather(
    x: Array, indices: Array, dimension_numbers: Any, slice_sizes: Sequence[int], **_: Any
) -> Array | None:
    """Only `x[i, j]` on leading axes, which is how one index column looks up another."""
    count, batch = indices.shape[-1], indices.ndim - 1
    leading, kept = tuple(range(count)), tuple(range(batch, batch + x.ndim - count))
    plain = tuple(map(tuple, dimension_numbers)) == (kept, leading, leading, (), ())
    if not plain or tuple(slice_sizes[count:]) != x.shape[count:] or not count:
        return None
    inside = ((indices >= 0) & (indices < x.shape[:count])).all()
    return x[tuple(np.moveaxis(indices, -1, 0))] if inside else None


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, **_: function(x, axis=tuple(axes)) if x.size else None


SHAPING: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "integer_pow": lambda x, y: x**y,
    "iota": _iota,
    "reduce_and": _reduction(np.bitwise_and.reduce),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "reduce_or": _reduction(np.bitwise_or.reduce),
    "reduce_sum": _reduction(np.sum),
    "reshape": _reshape,
    "rev": lambda x, dimensions: np.flip(x, tuple(dimensions)),
    "slice": _slice,
    "squeeze": lambda x, dimensions: np.squeeze(x, tuple(dimensions)),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
}


def fold(name: str, params: dict[str, Any], operands: Sequence[Any], aval: Any) -> Array | None:
    """The result of a primitive on `Constant` operands, or `None` if it is left to XLA."""
    if not all(isinstance(c.array, np.ndarray) and c.dtype.kind in "biuf" for c in operands):
        return None
    with np.errstate(all="ignore"):
        if name in ELEMENTWISE:
            result = ELEMENTWISE[name](*(constant.compact for constant in operands))
        elif name in SHAPING:
            result = SHAPING[name](*(constant.array for constant in operands), **params)
        else:
            return None
        if result is None:
            return None
        return np.broadcast_to(np.asarray(result, aval.dtype), aval.shape)
