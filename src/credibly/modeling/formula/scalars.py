"""Parameters that have a free coordinate to themselves, because they are bounded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np

from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.families.base import Scale
from credibly.modeling.formula.priors import describe
from credibly.modeling.supports import bijection
from credibly.modeling.tracing import tracing

_POINTS = 201
_MOST_ZOOMS = 12
_NEGLIGIBLE = 12.0  # in log density below the peak


class Scalar(Protocol):
    def __call__(self, z: Any) -> tuple[Any, Any]:
        """The value at a free coordinate of order 1, and that coordinate's log prior density."""


@dataclass(frozen=True)
class DefaultScale:
    """A family's positive parameter under its exponential prior."""

    scale: Scale

    def __call__(self, z: Any) -> tuple[Any, Any]:
        typical, estimate, spread = self.scale
        log_value = np.log(estimate) + spread * z
        value = jnp.exp(log_value)
        return value, log_value - value / typical + np.log(spread / typical)


class GivenPrior:
    """A parameter under a NumPyro prior, and its rough posterior moments.

    Attributes:
        mean, sd: Of the prior times `exp(log_likelihood)`, on the natural scale.
    """

    def __init__(self, name: str, prior: Any, log_likelihood: Callable[[Array], Array]) -> None:
        self.prior = prior
        self._transform = bijection(name, prior.support)
        # The scale is unknown, so start with every magnitude and zoom in on the mass.
        magnitudes = np.logspace(-100, 100, _POINTS // 2)
        free = np.concatenate([-magnitudes[::-1], [0.0], magnitudes])
        for zoom in range(_MOST_ZOOMS + 1):
            with tracing():
                graph = trace(lambda at=free: self._constrain(jnp.asarray(at)), final=True)
                values, log_prior = map(np.asarray, graph.bind()())
            with np.errstate(all="ignore"):
                heights = log_prior + log_likelihood(values)
            heights[~np.isfinite(heights)] = -np.inf
            if np.isinf(heights).all():
                raise InputError(
                    f"priors[{name!r}] is {describe(prior)}, which has no finite density. Check "
                    "its arguments: a scale must be positive, and none NaN."
                )
            kept = np.flatnonzero(heights >= heights.max() - _NEGLIGIBLE)
            if zoom == _MOST_ZOOMS or (zoom and np.ptp(kept) > _POINTS // 8):
                break
            low, high = free[max(kept[0] - 1, 0)], free[min(kept[-1] + 1, _POINTS - 1)]
            free = np.linspace(low, high, _POINTS)
        weights = np.exp(heights[kept] - heights.max())
        self._centre, self._spread = _moments(free[kept], weights)
        self.mean, self.sd = _moments(values[kept], weights)

    def _constrain(self, free: Any) -> tuple[Any, Any]:
        value = self._transform(free)
        return value, self.prior.log_prob(value) + self._transform.log_abs_det_jacobian(free, value)

    def __call__(self, z: Any) -> tuple[Any, Any]:
        value, log_density = self._constrain(self._centre + self._spread * z)
        return value, log_density + np.log(self._spread)


def _moments(points: Array, weights: Array) -> tuple[float, float]:
    mean = float(np.average(points, weights=weights))
    sd = float(np.sqrt(np.average((points - mean) ** 2, weights=weights)))
    return mean, max(sd, 1e-14 * abs(mean), 1e-150)
