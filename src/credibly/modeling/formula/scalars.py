"""Parameters that have a free coordinate to themselves, because they are bounded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy import special

from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.families.base import Estimate
from credibly.modeling.formula.prior_text import describe
from credibly.modeling.supports import bijection
from credibly.modeling.tracing import tracing

_POINTS = 201
_MOST_ZOOMS = 12
_NEGLIGIBLE = 12.0  # in log density below the peak


@dataclass(frozen=True)
class Scalar:
    """A parameter under a NumPyro prior, and roughly where it lies once freed of its bounds."""

    prior: Any
    centre: float = 0.0
    spread: float = 1.0

    def __call__(self, z: Any) -> tuple[Any, Any]:
        """The value at a coordinate of order 1, and that coordinate's log prior density."""
        value, log_jacobian = self._constrained(z)
        return value, self.prior.log_prob(value) + log_jacobian

    def log_jacobian(self, z: Any) -> Any:
        return self._constrained(z)[1]

    def _constrained(self, z: Any) -> tuple[Any, Any]:
        transform, free = bijection("", self.prior.support), self.centre + self.spread * z
        value = transform(free)
        return value, transform.log_abs_det_jacobian(free, value) + np.log(self.spread)


def in_numpy(function: Callable[[Any], Any], values: Array) -> list[Array]:
    """Tracing folds a prior's density in NumPy, where a direct call would compile each step."""
    with tracing():
        graph = trace(lambda: function(jnp.asarray(values)), final=True)
        return list(map(np.asarray, graph.bind()()))


def locate(
    name: str, prior: Any, log_likelihood: Callable[[Array], Array]
) -> tuple[Scalar, tuple[float, float]]:
    """Also the natural mean and sd of the prior times `exp(log_likelihood)`."""
    bijection(name, prior.support)
    # The scale is unknown, so start with every magnitude and zoom in on the mass.
    magnitudes = np.logspace(-100, 100, _POINTS // 2)
    free = np.concatenate([-magnitudes[::-1], [0.0], magnitudes])
    for zoom in range(_MOST_ZOOMS + 1):
        values, log_prior = in_numpy(Scalar(prior).__call__, free)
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
    with np.errstate(all="ignore"):
        of_free, natural = _moments(free[kept], weights), _moments(values[kept], weights)
    if not np.isfinite([*of_free, *natural]).all():
        raise InputError(
            f"priors[{name!r}] is {describe(prior)}, whose values are too large for float64. "
            "Check its arguments."
        )
    return Scalar(prior, *of_free), natural


def estimated(
    name: str, prior: Any, estimate: Estimate, *, is_given: bool, is_share: bool = False
) -> Scalar:
    """A positive parameter or a share. A default prior is too weak to move it."""
    if is_given:
        return locate(name, prior, partial(_of_share if is_share else _of_scale, *estimate))[0]
    centre = special.logit(estimate.value) if is_share else np.log(estimate.value)
    return Scalar(prior, float(centre), estimate.spread)


def _of_scale(value: float, spread: float, x: Array) -> Array:
    """Exact for a normal sd, and the right shape for others."""
    return -(np.log(x) + 0.5 * (value / x) ** 2) / (2 * spread**2)


def _of_share(value: float, spread: float, x: Array) -> Array:
    return (np.log(x) / (1 - value) + np.log1p(-x) / value) / spread**2


def _moments(points: Array, weights: Array) -> tuple[float, float]:
    mean = float(np.average(points, weights=weights))
    sd = float(np.sqrt(np.average((points - mean) ** 2, weights=weights)))
    return mean, max(sd, 1e-14 * abs(mean), 1e-150)
