"""All that a run has drawn so far."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.methods.mcmc.metric import Floats
from credibly.methods.mcmc.program import STATISTICS, Segment
from credibly.methods.mcmc.warmup import Chains

_MOST_VISITED = 200  # for each chain
THINNING = 5
_TYPES = {"n_steps": np.int64, "diverging": np.bool_}


@dataclass(frozen=True)
class History:
    """Never changed once made, so that Ctrl-C at any moment leaves a whole one.

    Attributes:
        chains: The chains after the last of `count` draws.
        variables: Arrays `(chain, room, ...)`, of which the first `count` draws are filled.
            Later histories fill more of the same arrays.
        statistics: Likewise, with one column for each of `STATISTICS`.
        visited: Some of the first positions, as `(chain, n, size)`.
    """

    chains: Chains
    count: int
    variables: Mapping[str, NDArray[Any]]
    statistics: Floats
    visited: Floats

    @classmethod
    def empty(cls, chains: Chains, shapes: Mapping[str, Any]) -> "History":
        number, size = chains.positions.shape
        variables = {k: np.empty((number, 0, *v.shape), v.dtype) for k, v in shapes.items()}
        statistics = np.empty((number, 0, len(STATISTICS)))
        return cls(chains, 0, variables, statistics, np.empty((number, 0, size)))

    def resized(self, room: int) -> "History":
        """With arrays of exactly `room` draws."""

        def moved(array: NDArray[Any]) -> NDArray[Any]:
            if array.shape[1] == room:
                return array
            other = np.empty((len(array), room, *array.shape[2:]), array.dtype)
            other[:, :count] = array[:, :count]
            return other

        count = min(self.count, room)
        variables = {name: moved(array) for name, array in self.variables.items()}
        return replace(self, count=count, variables=variables, statistics=moved(self.statistics))

    def extended(self, segment: Segment, values: Mapping[str, NDArray[Any]]) -> "History":
        end = self.count + segment.positions.shape[1]
        for name, array in self.variables.items():
            array[:, self.count : end] = values[name]
        self.statistics[:, self.count : end] = segment.statistics[..., : len(STATISTICS)]
        visited = self.visited
        if room := _MOST_VISITED - visited.shape[1]:
            thinned = segment.positions[:, -self.count % THINNING :: THINNING]
            visited = np.concatenate([visited, thinned[:, :room]], axis=1)
        return replace(self, chains=self.chains.after(segment), count=end, visited=visited)

    def visited_by(self, count: int) -> Floats:
        """The kept positions among the first `count` draws."""
        return self.visited[:, : -(-count // THINNING)]

    def named_statistics(self) -> dict[str, NDArray[Any]]:
        return {
            name: self.statistics[:, : self.count, n].astype(_TYPES.get(name, np.float64))
            for n, name in enumerate(STATISTICS)
        }
