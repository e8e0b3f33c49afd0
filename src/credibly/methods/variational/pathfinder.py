"""The method `"pathfinder"` (Zhang, Carpenter, Gelman and Vehtari 2022)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import softmax

from credibly.common.options import check_integer
from credibly.methods.method import Run
from credibly.methods.numerics import Floats
from credibly.methods.starts import find_starts
from credibly.methods.target import Target
from credibly.methods.variational.approximation import Approximation, Fit
from credibly.methods.variational.climb import best_along, climb, log_weights
from credibly.methods.variational.mixture import Mixture
from credibly.methods.variational.normal import Normal
from credibly.methods.weights import effective_size, resampled, smoothed

_POOL, _LEAST_POOL = 2, 2000  # for each draw, and in all
_LEAST_EFFECTIVE = 200
_FLATTER = 0.8


def _flattened(logs: Floats) -> Floats:
    """The highest power of the weights that leaves more than a handful of distinct draws."""
    usable = np.isfinite(logs)
    for power in _FLATTER ** np.arange(60):
        weights = softmax(np.where(usable, power * logs, -1e300))
        if effective_size(weights) >= min(_LEAST_EFFECTIVE, usable.sum() / 2):
            break
    return weights


@dataclass(frozen=True, kw_only=True)
class Pathfinder(Approximation):
    """The best normal along each of several L-BFGS paths, pooled and importance resampled.

    Attributes:
        draws: The number of draws.
        paths: The number of paths, each from its own start.
    """

    name: ClassVar[str] = "pathfinder"

    paths: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("paths", self.paths, 1, 1000)

    def _fit(self, target: Target, run: Run, rng: np.random.Generator) -> Fit:
        normals: list[Normal] = []
        for start in find_starts(target.model, target.evaluate, self.paths, rng)[0]:
            run.progress("Following paths", len(normals), self.paths)
            normals.append(best_along(target, climb(target, start), rng.integers(2**63)))
        mixture = Mixture(normals, np.full(self.paths, -np.log(self.paths)))
        pool = mixture.draw(rng, max(_POOL * self.draws, _LEAST_POOL))
        logs = log_weights(target, mixture, pool)
        weights = smoothed(logs)
        if weights.log_mean == -np.inf:
            return Fit(mixture, failure="No draw near any path has a finite density.")
        values = weights.values if weights.effective >= _LEAST_EFFECTIVE else _flattened(logs)
        return Fit(mixture, pool[resampled(values, self.draws, rng)], weights.log_mean)
