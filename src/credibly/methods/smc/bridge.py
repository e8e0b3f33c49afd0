"""The densities between two others, and particles that know their level under both."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from credibly.methods.numerics import Floats
from credibly.methods.smc.reference import Reference
from credibly.methods.target import Target


class Cloud(NamedTuple):
    """Particles, with the log density and gradient of a bridge's two ends on the second axis."""

    positions: Floats
    levels: Floats
    gradients: Floats

    def part(self, index: Any) -> "Cloud":
        return Cloud(*(array[index] for array in self))

    def where(self, taken: NDArray[np.bool_], other: "Cloud") -> "Cloud":
        """With the particles of `other` in the places that are `taken`."""
        merged = Cloud(*(array.copy() for array in self))
        for mine, theirs in zip(merged, other, strict=True):
            mine[taken] = theirs[taken]
        return merged

    @staticmethod
    def of_paths(states: Sequence["Cloud"]) -> "Cloud":
        """The states of the first path, then those of the next."""
        stacks = (np.stack(arrays, axis=1) for arrays in zip(*states, strict=True))
        return Cloud(*(a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]) for a in stacks))


@dataclass(frozen=True)
class Bridge:
    """The density `start ** (1 - power) * end ** power`."""

    start: Reference | Target
    end: Target
    power: float = 0.0

    def at(self, positions: Floats) -> Cloud:
        """At a power of 1 the start no longer counts, and is not evaluated."""
        count, has_gradient = len(positions), self.end.has_gradient
        levels, gradients = np.zeros((count, 2)), np.zeros((count, 2, self.end.size * has_gradient))
        for side, density in enumerate((self.start, self.end)):
            if side == 0 and self.power == 1:
                continue
            if has_gradient:
                levels[:, side], gradients[:, side] = density.evaluate(positions)
            elif isinstance(density, Target):
                levels[:, side] = density.log_densities(positions)
            else:
                levels[:, side] = density.log_density(positions)
        return Cloud(positions, levels, gradients)

    def _blend(self, both: Floats) -> Floats:
        if self.power == 1:
            return both[:, 1]
        return (1 - self.power) * both[:, 0] + self.power * both[:, 1]

    def level(self, cloud: Cloud) -> Floats:
        return self._blend(cloud.levels)

    def gradient(self, cloud: Cloud) -> Floats:
        return self._blend(cloud.gradients)
