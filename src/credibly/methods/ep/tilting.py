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
_SLIGHT, _STEEP = 0.1, 2.0


class Tilt(NamedTuple):
    """In standard coordinates.

    Attributes:
        step: The change of the site.
        power: That which was used.
    """

    step: Floats
    power: float


def _weights(points: Points, log_tilt: Floats) -> tuple[Floats, float]:
    """They sum to 1. Also the log of the mass."""
    heights = points.log_weights + log_tilt
    masses = np.exp(heights - (top := heights.max()))
    return masses / masses.sum(), top + np.log(masses.sum())


def _matching(points: Points, weights: Floats, log_mass: float) -> Floats:
    """The site that gives a standard normal this mass, and the moments of these weights."""
    mean, scaled = weights @ points.standard, np.sqrt(weights)[:, None] * points.standard
    root, log_determinant = inverse_root(scaled.T @ scaled - np.outer(mean, mean))
    slope = (precision := root.T @ root) @ mean
    level = log_mass - (log_determinant + float(slope @ mean)) / 2
    return site_of(precision - np.eye(len(mean)), slope, level)


def _tilt(points: Points, misfit: Floats, powers: Floats) -> Tilt:
    """At the first of the `powers` whose tilted distribution the points can resolve."""
    plain = np.exp(points.log_weights)
    least = effective_size(plain) * (
        _LEAST_EFFECTIVE_ON_A_GRID if points.is_grid else _LEAST_EFFECTIVE
    )
    for power in powers:
        weights, log_mass = _weights(points, power * misfit)
        if effective_size(weights) > least:
            break
    else:
        raise np.linalg.LinAlgError("The likelihood is 0 or NaN over most of the normal.")
    step, slope = _matching(points, weights, log_mass), power * (plain * misfit) @ points.standard
    if not points.is_grid and _SLIGHT < np.linalg.norm(slope) < _STEEP:
        # A control variate: most of the error is that for the slope alone, whose site is known.
        step -= _matching(points, *_weights(points, points.standard @ slope))
        step += site_of(np.zeros((len(slope), len(slope))), slope, 0)
    return Tilt(step / power, float(power))


def tilt(points: Points, log_factors: Floats, site: Floats, power: float) -> list[Tilt]:
    """For each of the factors `(factor, point)` that have this site.

    The power is halved until the cavity is proper, and further if the weights are too uneven.
    Raises `LinAlgError` if none will do.
    """
    powers = power / 2 ** np.arange(_MOST_HALVINGS)
    powers = powers[powers * np.linalg.eigvalsh(site[:-1, :-1])[-1] < 1]
    misfits = log_factors - log_site(site, points.standard)
    return [_tilt(points, misfit, powers) for misfit in misfits]


def on_lowered(powers: Floats, asked: float, factors: str) -> tuple[str, ...]:
    """A sentence for the verdict, if any of these factors had less than the power asked for."""
    if not len(lowered := powers[powers < asked]):
        return ()
    return (
        f"For {len(lowered)} of {len(powers)} {factors} the power was lowered, as far as "
        f"{lowered.min():.2g}, to keep their cavities proper and their moments sure.",
    )
