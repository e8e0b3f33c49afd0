"""A factor of any form, for hyperparameters that are not conjugate: weights on a grid."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy import special

from credibly.methods.numerics import Floats
from credibly.methods.weights import resampled

_LATTICES = {1: (0.25, 10.0), 2: (0.4, 6.0), 3: (1.0, 5.0)}  # the step and the radius, in sds
_SCATTERED, _WIDENING = 1024, 1.25
_MOST_SHRINKING = 4.0
_NEAR, _SIMILAR = 0.5, 0.25  # in sds, and as the log of their ratio

Terms = Callable[[Floats], Floats]
"""A row for each point, whose product with 1 and a natural parameter is the log density."""


@cache
def _pattern(size: int) -> tuple[Floats, Floats, float]:
    """Points for a distribution of unit width, the log volume of each, and the sd of a cell."""
    if size in _LATTICES:
        step, radius = _LATTICES[size]
        line = step * np.arange(-(reach := int(radius / step)), reach + 1)
        points = np.stack(np.meshgrid(*[line] * size), axis=-1).reshape(-1, size)
        points = points[np.linalg.norm(points, axis=1) <= radius]
        return points, np.full(len(points), size * np.log(step)), step / 12**0.5
    from scipy.stats import qmc  # slow to import

    half = special.ndtri(qmc.Sobol(size, seed=0).random(_SCATTERED // 2))
    scores = np.vstack([half, -half])
    log_densities = -((scores**2).sum(axis=1) + size * np.log(2 * np.pi * _WIDENING**2)) / 2
    return _WIDENING * scores, -log_densities - np.log(_SCATTERED), 0.3


class Grid:
    """Around `centre`, and stretched by the lower triangular `root` (Naylor and Smith 1982)."""

    def __init__(self, terms: Terms, centre: Floats, root: Floats) -> None:
        self._terms, self._centre, self._root = terms, centre, root
        scores, log_volumes, self._cell = _pattern(len(centre))
        found = terms(centre + scores @ root.T)
        if not (kept := np.isfinite(found).all(axis=1)).any():
            raise np.linalg.LinAlgError("The priors have no finite density.")
        self._scores, self._features = scores[kept], found[kept, 1:]
        self._bases = (found[:, 0] + log_volumes)[kept] + np.log(np.diag(root)).sum()

    def _shares(self, natural: Floats) -> tuple[Floats, float]:
        heights = self._bases + self._features @ natural
        log_mass = np.logaddexp.reduce(heights)
        return np.exp(heights - log_mass), log_mass

    def expected(self, natural: Floats) -> tuple[Floats, float]:
        """The moments; and the entropy plus the expectation of the first term."""
        shares, log_mass = self._shares(natural)
        moments = shares @ self._features
        return moments, log_mass - float(moments @ natural)

    def _shape(self, shares: Floats) -> tuple[Floats, Floats]:
        offsets = self._scores - (mean := shares @ self._scores)
        return mean, (offsets.T * shares) @ offsets

    def fitted(self, natural: Floats) -> "Grid":
        """One that suits this factor, which is itself if it does."""
        mean, covariance = self._shape(self._shares(natural)[0])
        variances, axes = np.linalg.eigh(covariance)
        variances = np.maximum(variances, _MOST_SHRINKING**-2)
        if np.linalg.norm(mean) < _NEAR and np.abs(np.log(variances)).max() < 2 * _SIMILAR:
            return self
        root = self._root @ np.linalg.cholesky((axes * variances) @ axes.T)
        return Grid(self._terms, self._centre + self._root @ mean, root)

    def draw(self, natural: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Spread over their cells, and shrunk so that the covariance stays."""
        mean, covariance = self._shape(shares := self._shares(natural)[0])
        noise = rng.multivariate_normal(0 * mean, covariance, count, check_valid="ignore")
        offsets = self._scores[resampled(shares, count, rng)] - mean + self._cell * noise
        return self._centre + (mean + offsets / np.hypot(1, self._cell)) @ self._root.T
