"""The draws as a list of scalar entries, each with a name such as `beta[0]`."""

from collections.abc import Iterator
from math import prod

import numpy as np
from numpy.typing import NDArray

from credibly.results.result import Result

_BLOCK_NUMBERS = 1_000_000


class Scalars:
    """Reads a result's entries a block at a time, so that no copy of all draws is ever made."""

    def __init__(self, result: Result) -> None:
        self._result = result
        self.are_chains = not result.is_approximation
        self._variables = list(result.draws)
        self._starts = np.cumsum([0, *(prod(v.shape[2:]) for v in result.draws.values())])
        self.chains, self.draws = next(iter(result.draws.values())).shape[:2]

    @property
    def are_discrete(self) -> NDArray[np.bool_]:
        """For each entry."""
        kinds = [values.dtype.kind in "biu" for values in self._result.draws.values()]
        return np.repeat(kinds, np.diff(self._starts))

    def nested(self) -> "Scalars":
        return Scalars(self._result.nested())

    def __len__(self) -> int:
        return int(self._starts[-1])

    def _locate(self, entries: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        variables = np.searchsorted(self._starts, entries, side="right") - 1
        return variables, entries - self._starts[variables]

    def name(self, entry: int) -> str:
        (variable,), (offset,) = self._locate(np.array([entry]))
        name, axes = self._variables[variable], self._result.axes
        index = np.unravel_index(offset, self._result.draws[name].shape[2:])
        dims = axes.dims.get(name) or [None] * len(index)
        labels = [
            axes.coords[dim][n] if dim is not None and dim in axes.coords else n
            for dim, n in zip(dims, index, strict=True)
        ]
        return f"{name}[{', '.join(map(str, labels))}]" if labels else name

    def take(self, entries: NDArray[np.intp]) -> NDArray[np.float64]:
        """The draws of `entries`, as `(entry, chain, draw)`."""
        values = np.empty((len(entries), self.chains, self.draws))
        variables, offsets = self._locate(entries)
        for variable in np.unique(variables):
            flat = self._result.draws[self._variables[variable]].reshape(*values.shape[1:], -1)
            chosen = variables == variable
            values[chosen] = np.moveaxis(np.take(flat, offsets[chosen], axis=2), 2, 0)
        return values

    def blocks(self, entries: NDArray[np.intp] | None = None) -> Iterator[NDArray[np.float64]]:
        """`take` on consecutive parts of `entries`, or else of all entries."""
        entries = np.arange(len(self)) if entries is None else entries
        size = max(1, _BLOCK_NUMBERS // (self.chains * self.draws))
        for start in range(0, len(entries), size):
            yield self.take(entries[start : start + size])
