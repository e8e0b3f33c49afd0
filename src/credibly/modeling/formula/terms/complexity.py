"""Priors that penalise complexity (Simpson, Rue, Riebler, Martins and Soerbye 2017).

Each is exponential in a distance from a simpler model: the root of twice the Kullback-Leibler
divergence. These distances are bounded, so the exponential is cut off.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpyro import distributions as dist

from credibly.modeling.formula.columns import Array

_RATES = np.linspace(1e-3, 30, 30_000)  # per the greatest distance
_SERIES_BELOW = 1e-3


def _rate(distance: float, furthest: float, probability: float) -> float:
    """That under which the distance is shorter with this probability, or the nearest to it."""
    shorter = np.expm1(-_RATES * distance / furthest) / np.expm1(-_RATES)
    return float(np.interp(probability, shorter, _RATES)) / furthest


def _log_exponential(distance: Any, rate: float, furthest: float) -> Any:
    return np.log(-rate / np.expm1(-rate * furthest)) - rate * distance


class Persistence(dist.Distribution):  # type: ignore[misc]
    """Of an autocorrelation, against one of 1: no change in time (Soerbye and Rue 2017)."""

    def __init__(self, lowest: float) -> None:
        self._lowest, self._rate = lowest, _rate(1.0, np.sqrt(2), 0.9)
        self.words = "PC towards 1, with P(rho > 0) = 0.9" + ", kept above 0" * (lowest == 0)
        super().__init__()

    @property
    def support(self) -> Any:
        return dist.constraints.interval(self._lowest, 1.0)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        distance, furthest = jnp.sqrt(1 - value), np.sqrt(1 - self._lowest)
        return _log_exponential(distance, self._rate, furthest) - jnp.log(2 * distance)


class SpatialShare(dist.Distribution):  # type: ignore[misc]
    """Of the share of the variance that is spatial, against none (Riebler et al. 2016).

    The divergence is within the space that the constraints leave. Along a constraint, it would
    put mass at shares that float64 cannot tell from 1.
    """

    support = dist.constraints.unit_interval
    words = "PC towards 0, with P(phi < 0.5) = 2/3"

    def __init__(self, spectrum: Callable[[], tuple[Array, Array]]) -> None:
        """`spectrum` gives the eigenvalues of the spatial covariance, and how often each occurs."""
        self._find_spectrum = spectrum
        super().__init__()

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        variances, counts = self._find_spectrum()
        return variances - 1, counts * (variances - 1) ** 2

    def _distance(self, share: Any, xp: Any) -> tuple[Any, Any]:
        """And its slope."""
        excess, weights = self._spectrum
        x = xp.asarray(share)[..., None] * excess
        is_small = xp.abs(x) < _SERIES_BELOW
        safe = xp.where(is_small, 1.0, x)
        series = 1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))
        ratios = xp.where(is_small, series, (safe - xp.log1p(safe)) / safe**2)
        per_share = xp.sqrt(xp.sum(weights * ratios, axis=-1))
        return share * per_share, xp.sum(weights / (1 + x), axis=-1) / (2 * per_share)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        half, furthest = self._distance(np.array([0.5, 1.0]), np)[0]
        distance, slope = self._distance(value, jnp)
        return _log_exponential(distance, _rate(half, furthest, 2 / 3), furthest) + jnp.log(slope)
