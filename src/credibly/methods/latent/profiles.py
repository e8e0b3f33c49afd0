"""A map from standard normal scores to hyperparameters, which follows the skew along each axis."""

import numpy as np
from scipy import special

from credibly.methods.latent.surface import Peak, Surface
from credibly.methods.numerics import Floats

_FIRST, _GROWTH, _MOST_STEPS, _DEPTH = 1.2, 1.7, 8, 9.0
_CLIFF = 60.0  # a fall so steep would make the interpolation ring
_TABLE = 801


def _side(surface: Surface, peak: Peak, direction: Floats) -> list[tuple[float, float]]:
    """Distances, and the depth below the peak at each."""
    found = []
    for distance in _FIRST * _GROWTH ** np.arange(_MOST_STEPS):
        depth = min(peak.height - surface.height(peak.point + distance * direction), _CLIFF)
        found.append((distance, depth))
        if depth > _DEPTH:
            break
    return found


class Profiles:
    """Along each principal axis of the peak, the distribution that the density has on that line."""

    def __init__(self, surface: Surface, peak: Peak) -> None:
        # The axes that are nearest the hyperparameters' own, along which the skew usually lies.
        scales = np.diag(peak.curvature) ** -0.5
        values, vectors = np.linalg.eigh(peak.curvature * np.outer(scales, scales))
        self._centre, self._axes = peak.point, (vectors / np.sqrt(values)) @ vectors.T * scales
        self._tables = [self._table(surface, peak, axis) for axis in self._axes]

    @staticmethod
    def _table(surface: Surface, peak: Peak, axis: Floats) -> tuple[Floats, Floats, Floats]:
        """Scores, the distance at each, and the log of its slope."""
        from scipy.interpolate import PchipInterpolator  # slow to import

        below = [(-distance, depth) for distance, depth in _side(surface, peak, -axis)]
        distances, depths = np.transpose([*below[::-1], (0, 0), *_side(surface, peak, axis)])
        # The signed root of twice the depth is a straight line for a normal.
        roots = np.sign(distances - distances[depths.argmin()]) * np.sqrt(
            2 * (depths - depths.min())
        )
        edges = np.interp(np.linspace(0, len(roots) - 1, _TABLE + 1), range(len(roots)), distances)
        middles = (edges[1:] + edges[:-1]) / 2
        heights = -np.minimum(PchipInterpolator(distances, roots)(middles) ** 2 / 2, 2 * _DEPTH)
        heights -= special.logsumexp(heights, b=np.diff(edges))
        masses = np.exp(heights) * np.diff(edges)
        scores = special.ndtri(np.cumsum(masses) - masses / 2)
        return scores, middles, -(scores**2 + np.log(2 * np.pi)) / 2 - heights

    def points(self, scores: Floats) -> tuple[Floats, Floats]:
        """Also the log Jacobian at each."""
        pairs = list(zip(scores.T, self._tables, strict=True))
        distances = np.transpose([np.interp(own, table[0], table[1]) for own, table in pairs])
        slopes = sum(np.interp(own, table[0], table[2]) for own, table in pairs)
        return self._centre + distances @ self._axes, slopes + np.linalg.slogdet(self._axes)[1]
