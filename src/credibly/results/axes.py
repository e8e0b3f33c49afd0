"""Give every axis of the draws a name of its own and labels."""

from collections.abc import Container, Iterable, Iterator
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.modeling.protocols import Axes
from credibly.results.result import Result

SAMPLE_DIMS = ("chain", "draw")


def variants(name: str) -> Iterator[str]:
    """`name`, `name_2`, `name_3` and so on."""
    yield name
    yield from (f"{name}_{n}" for n in count(2))


def unused(name: str, taken: Container[str]) -> str:
    return next(variant for variant in variants(name) if variant not in taken)


def _plain(labels: Iterable[Any]) -> list[Any]:
    """Labels as Python numbers of one type, or else as strings, so that any file can hold them."""
    plain = [x.item() if isinstance(x, np.number | np.bool_) else x for x in labels]
    types = set(map(type, plain))
    if len(types) == 1 and types <= {bool, int, float} and np.asarray(plain).dtype != object:
        return plain
    return [str(label) for label in plain]


def complete(result: Result) -> Axes:
    """The result's axes, all named, and such that one name means one length and one set of labels.

    A name that a variable, `chain` or `draw` has gains `_dim`. A name that recurs within a
    variable, or with another length, gains `_2`. Completing twice changes nothing.
    """
    reserved = {*SAMPLE_DIMS, *result.draws}
    given = {dim: _plain(labels) for dim, labels in result.axes.coords.items()}
    meanings: dict[str, tuple[int, list[Any] | None]] = {}
    dims: dict[str, list[str]] = {}
    for variable, values in result.draws.items():
        shape = values.shape[2:]
        names = dims[variable] = []
        wishes = result.axes.dims.get(variable) or [None] * len(shape)
        for axis, (wish, length) in enumerate(zip(wishes, shape, strict=True)):
            wish = f"{variable}_dim_{axis}" if wish is None else wish
            labels = given.get(wish)
            meaning = (length, labels if labels is not None and len(labels) == length else None)
            for name in variants(f"{wish}_dim" if wish in reserved else str(wish)):
                free = name not in reserved and name not in names
                if free and meanings.setdefault(name, meaning) == meaning:
                    names.append(name)
                    break
    return Axes(dims, {dim: labels for dim, (_, labels) in meanings.items() if labels is not None})


def dims_of(result: Result) -> dict[str, tuple[str, ...]]:
    """The names of all axes of each variable, for a result whose axes are complete."""
    return {name: (*SAMPLE_DIMS, *map(str, dims)) for name, dims in result.axes.dims.items()}


def coords_of(result: Result) -> dict[str, NDArray[Any]]:
    """The labels along every axis, which count from 0 where the model gave none."""
    return {
        dim: np.asarray(result.axes.coords.get(dim, range(length)), None if length else int)
        for variable, dims in dims_of(result).items()
        for dim, length in zip(dims, result.draws[variable].shape, strict=True)
    }
