"""Coordinates between the centred and the non-centred form (Gorinova, Moore and Hoffman 2020).

A parameter `x` with a prior of location `m` and scale `s` is `m + s**(1 - c) * (z - c * m)`. So `z`
is `x` itself at a centring `c` of 1, and the standardised `x` at 0.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from credibly.modeling.protocols import Placement

_LEAST_RELATIVE_SCALE = 1e-13
# A log-normal's free coordinate is normal.
_SCALED = (
    *(dist.Normal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic, dist.Gumbel),
    dist.LogNormal,
)


def location_and_log_scale(prior: Any) -> tuple[Any, Any] | None:
    """Of the free coordinates of a NumPyro distribution, if it has them."""
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        prior = prior.base_dist
    if isinstance(prior, dist.MultivariateNormal | dist.MultivariateStudentT):
        return prior.loc, jnp.log(jnp.sum(prior.scale_tril**2, axis=-1)) / 2
    if isinstance(prior, dist.GaussianRandomWalk):
        return 0.0, jnp.log(prior.scale)[..., None]
    return (prior.loc, jnp.log(prior.scale)) if isinstance(prior, _SCALED) else None


def as_written(z: Any, centring: Any, location: Any, log_scale: Any) -> tuple[Any, Any]:
    """`x`, and the log of the Jacobian's determinant."""
    slopes = (1 - centring) * log_scale
    # Where `x` rounds to `m` whatever `z` is, the density would be flat in `z`, and so improper.
    is_lost = jnp.exp(log_scale) < _LEAST_RELATIVE_SCALE * jnp.abs(location)
    log_jacobian = jnp.sum(jnp.where(is_lost, -np.inf, slopes))
    return location + jnp.exp(slopes) * (z - centring * location), log_jacobian


def centred_by(placement: Placement, centring: Any) -> Any:
    """`z`, in NumPy."""
    free, location, log_scale = placement
    return centring * location + (free - location) * np.exp((centring - 1) * log_scale)


def misfit(draws: Placement, centring: Any) -> Any:
    """Each coordinate's share of the KL divergence to independent normals, up to a constant."""
    width = np.log(centred_by(draws, centring).std(axis=0))
    return np.nan_to_num(width + (1 - centring) * draws.log_scale.mean(axis=0), nan=np.inf)
