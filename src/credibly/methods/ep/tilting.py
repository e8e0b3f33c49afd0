"""Put one factor in place of its site, and find the site that gives the same moments."""

from typing import NamedTuple

import numpy as np

from credibly.methods.ep.points import Points
from credibly.methods.ep.sites import log_site, site_of
from credibly.methods.numerics import Floats
from credibly.methods.weights import effective_size
from credibly.modeling.latent.markov import inverse_root

_MOST_HALVINGS = 40
_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_ON_A_GRID = 0.1, 0.03  # as shares of what the points have


class Tilt(NamedTuple):
    """In standard coordinates.

    Attributes:
        step: The change of the site.
        power: The lowest that was used.
    """

    step: Floats
    power: float


def _tilt(points: Points, misfit: Floats, powers: Floats) -> Tilt:
    """At the first of the `powers` whose tilted distribution the points can resolve."""
    least = _LEAST_EFFECTIVE_ON_A_GRID if points.is_grid else _LEAST_EFFECTIVE
    least *= effective_size(np.exp(points.log_weights))
    for power in powers:
        heights = points.log_weights + power * misfit
        masses = np.exp(heights - (top := heights.max()))
        if effective_size(weights := masses / (total := masses.sum())) > least:
            break
    else:
        raise np.linalg.LinAlgError("The likelihood is 0 or NaN over most of the normal.")
    mean, scaled = weights @ points.standard, np.sqrt(weights)[:, None] * points.standard
    root, log_determinant = inverse_root(scaled.T @ scaled - np.outer(mean, mean))
    slope = (precision := root.T @ root) @ mean
    level = top + np.log(total) - (log_determinant + slope @ mean) / 2
    return Tilt(site_of(precision - np.eye(len(mean)), slope, level) / power, float(power))


def tilt(points: Points, log_factors: Floats, site: Floats, power: float) -> Tilt:
    """The mean step for the factors `(factor, point)` that have this site.

    The power is halved until the cavity is proper, and further if the weights are too uneven.
    Raises `LinAlgError` if none will do.
    """
    powers = power / 2 ** np.arange(_MOST_HALVINGS)
    powers = powers[powers * np.linalg.eigvalsh(site[:-1, :-1])[-1] < 1]
    misfits = log_factors - log_site(site, points.standard)
    steps, taken = zip(*(_tilt(points, misfit, powers) for misfit in misfits), strict=True)
    return Tilt(np.mean(steps, axis=0), min(taken))
