"""Points with a small kernel Stein discrepancy, which measures them against the density itself.

The kernel is the inverse multiquadric (Gorham and Mackey 2017). It works in free coordinates,
whitened by the draws' covariance, with the typical distance between draws as its width.
"""

from typing import NamedTuple

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.variational.beginning import matching
from credibly.results.compression import herd, squared_distances

_DRAWS_FOR_CORRELATIONS = 10  # for each coordinate
_REACHES = np.repeat([1.0, 0.3, 0.1, 0.03], 8)  # of the proposals, in standard deviations
_SWEEPS = 8


class Scored(NamedTuple):
    """Whitened positions, and the gradients there."""

    points: Floats
    scores: Floats

    def part(self, index: object) -> "Scored":
        return Scored(self.points[index], self.scores[index])  # type: ignore[call-overload]


class Stein:
    """Over some `positions` of draws."""

    def __init__(self, target: Target, positions: Floats, rng: np.random.Generator) -> None:
        self._target, self._rng, self._size = target, rng, target.size
        rank = self._size if len(positions) >= _DRAWS_FOR_CORRELATIONS * self._size else 0
        self._frame: Metric = matching(positions, rank).metric
        self._mean, self._width = positions.mean(axis=0), 2.0 * self._size
        self.draws, self._usable = self.scored(self._frame.whiten(positions - self._mean))

    def positions(self, scored: Scored) -> Floats:
        return self._mean + self._frame.colour(scored.points)

    def scored(self, points: Floats) -> tuple[Scored, np.ndarray]:
        """Also whether each has a density."""
        log_densities, gradients = self._target.evaluate(self._mean + self._frame.colour(points))
        return Scored(points, self._frame.whiten_gradient(gradients)), np.isfinite(log_densities)

    def _kernel(self, left: Scored, right: Scored) -> Floats:
        squares = squared_distances(left.points, right.points) / self._width
        own = [np.einsum("ij,ij->i", *side) for side in (left, right)]
        mixed = (
            own[0][:, None] + own[1] - left.scores @ right.points.T - left.points @ right.scores.T
        )
        inverse = 1 / (1 + squares)
        curvature = (self._size + mixed - 3 * squares * inverse) / self._width
        return np.sqrt(inverse) * (left.scores @ right.scores.T + inverse * curvature)

    def _half_diagonal(self, scored: Scored, usable: np.ndarray) -> Floats:
        diagonal = (scored.scores**2).sum(axis=1) + self._size / self._width
        return np.where(usable, diagonal / 2, np.inf)

    def discrepancy(self, scored: Scored) -> float:
        rows = (self._kernel(scored.part([n]), scored).mean() for n in range(len(scored.points)))
        return float(np.sqrt(max(np.mean(list(rows)), 0)))

    def thinned(self, count: int) -> np.ndarray:
        """Which draws (Riabiz, Chen, Cockayne, Swietach, Niederer, Mackey and Oates 2022)."""

        def column(n: int) -> Floats:
            return self._kernel(self.draws.part([n]), self.draws)[0]

        return herd(self._half_diagonal(self.draws, self._usable), column, count, distinct=False)

    def moved(self, start: Scored) -> Scored:
        """Each point in turn to the best of some near it (Chen et al. 2018)."""
        scored = Scored(start.points.copy(), start.scores.copy())
        for _ in range(_SWEEPS):
            for n, point in enumerate(scored.points):
                steps = self._rng.standard_normal((len(_REACHES), self._size)) * _REACHES[:, None]
                tried, usable = self.scored(np.vstack([point, point + steps]))
                others = scored.part(np.arange(len(scored.points)) != n)
                costs = self._half_diagonal(tried, usable) + self._kernel(tried, others).sum(axis=1)
                scored.points[n], scored.scores[n] = tried.part(np.nanargmin(costs))
        return scored
