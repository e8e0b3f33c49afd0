"""Checks of the arguments that the constructors share."""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from credibly.errors import InputError

_BLOCK_NUMBERS = 2**17


def check_function(function: Any, argument: str) -> None:
    if not callable(function):
        raise InputError(
            f"{argument} must be a function, not {type(function).__name__}. Pass it uncalled."
        )


def one_number(function: str, found: Any, advice: str) -> Any:
    """What a user's `function` returned, if it is one."""
    if found is None or np.shape(found) != ():
        got = "None" if found is None else f"shape {np.shape(found)}"
        raise InputError(f"{function} must return one number, not {got}. {advice}")
    return found


def check_names(names: Iterable[Any], argument: str) -> None:
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"{argument} has the key {name!r}. Name each parameter with a string.")


def as_numbers(what: str, value: Any) -> Any:
    """`value` as an array of real numbers, without a copy if it is one. `what` opens any error."""
    if np.ma.is_masked(value):
        raise InputError(
            f"{what} is a masked array, and JAX would read the masked entries as data. Drop those "
            "rows, or fill them and leave them out of the likelihood."
        )
    try:
        array = value if isinstance(value, jax.Array) else np.asarray(value)
    except ValueError:
        raise InputError(f"{what} has rows of different lengths. Pad or flatten them.") from None
    if array.dtype.kind not in "biufV":  # bfloat16 is of kind V
        found = {"O": "Python objects", "c": "complex numbers", "U": "text", "S": "text"}
        raise InputError(
            f"{what} must be an array of real numbers, and holds "
            f"{found.get(array.dtype.kind, array.dtype)}. Code labels as integers, and convert "
            "anything else with .astype(float)."
        )
    return array


def finite(what: str, value: Any) -> Any:
    """A copy in float64, with each column in one piece. `what` opens any error."""
    array = np.array(as_numbers(what, value), np.float64, order="F")
    if not array.size:
        raise InputError(f"{what} is empty. Give at least one value.")
    if not (is_finite := np.isfinite(array)).all():
        place = np.argwhere(~np.atleast_1d(is_finite))[0]
        raise InputError(
            f"{what} has a missing or infinite value in row {place[0]} (counting from 0). Drop "
            "that row, or fill it."
        )
    return array


def checksum(data: Any) -> int:
    """Of the numbers in any nest of arrays and tables."""
    total = 0
    for leaf in jax.tree.leaves(data):
        can_change = isinstance(leaf, np.ndarray) or hasattr(leaf, "to_numpy")
        if can_change and (array := np.asarray(leaf)).dtype.kind in "biuf":
            for block in blocks(array):
                total = zlib.crc32(np.ascontiguousarray(block).data, total)
    return total


def blocks(array: Any) -> Iterator[Any]:
    """Consecutive rows, so few that a copy is small even if `array` is mapped from a large file."""
    array = np.atleast_1d(np.asarray(array))
    rows = max(1, _BLOCK_NUMBERS * len(array) // max(array.size, 1))
    return (array[start : start + rows] for start in range(0, len(array), rows))
