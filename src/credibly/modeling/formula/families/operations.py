"""The functions that a log density needs, so that one formula serves both JAX and NumPy."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import log_ndtr
from scipy import special


class Operations(NamedTuple):
    xp: Any
    log_gamma: Callable[[Any], Any]
    log_sigmoid: Callable[[Any], Any]
    log_ndtr: Callable[[Any], Any]


@jax.custom_jvp
def _log_sigmoid(x: Any) -> Any:
    return jnp.minimum(x, 0.0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


@_log_sigmoid.defjvp
def _(primals: Any, tangents: Any) -> Any:
    # The value and the slope share one exponential, where JAX's own rule takes three.
    (x,), (change,) = primals, tangents
    small = jnp.exp(-jnp.abs(x))
    slope = jnp.where(x > 0, small, 1.0) / (1.0 + small)
    return jnp.minimum(x, 0.0) - jnp.log1p(small), slope * change


def _log_sigmoid_in_numpy(x: Any) -> Any:
    """NumPy's vector instructions make this several times as fast as SciPy's `log_expit`."""
    return np.minimum(x, 0.0) - np.log1p(np.exp(-np.abs(x)))


JAX = Operations(jnp, lax.lgamma, _log_sigmoid, log_ndtr)
NUMPY = Operations(np, special.gammaln, _log_sigmoid_in_numpy, special.log_ndtr)
