"""A proper prior for the spare entries that `obs_mask` makes.

NumPyro splits such a site into `y_observed` and a latent `y_unobserved` of the same shape. It
discards that one's entries at the observed rows, and gives them no density, so the posterior is
improper. Any proper prior of their own leaves all other variables, and the evidence, as they are.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from numpyro.distributions import ExpandedDistribution, MaskedDistribution

from credibly.modeling.lattice import lattice_of
from credibly.modeling.numpyro_model.sites import Site


def _counted(fn: Any) -> Any:
    """Which entries of its batch no mask hides."""
    counted: Any = np.ones(fn.batch_shape, bool)
    while isinstance(fn, ExpandedDistribution | MaskedDistribution):
        counted, fn = counted & getattr(fn, "_mask", True), fn.base_dist
    return counted


def spare_entries(previous: Site | None, latent: Site) -> Any:
    """Over the batch of `latent`; `None` unless it and the site before it are such a pair."""
    stem, _, ending = latent["name"].rpartition("_")
    if previous is None or (previous["name"], ending) != (f"{stem}_observed", "unobserved"):
        return None
    first, second = previous["fn"], latent["fn"]
    if first.shape() != second.shape() or _is_plain(first) or _is_plain(second):
        return None
    return _counted(first) & ~_counted(second)


def _is_plain(fn: Any) -> bool:
    while isinstance(fn, ExpandedDistribution):
        fn = fn.base_dist
    return not isinstance(fn, MaskedDistribution)


def sum_over(entries: Any, terms: Any) -> Any:
    """Of the `terms` at those `entries`, which run along the first axes."""
    events = (1,) * (jnp.ndim(terms) - entries.ndim)
    return jnp.sum(jnp.where(entries.reshape(entries.shape + events), terms, 0.0))


def spare_prior(site: Site, free: Any) -> Any:
    """A standard normal on each free coordinate. A discrete value has the mass of its cell."""
    if not (lattice := lattice_of(site["name"], site["fn"].support)):
        return -(free**2 + np.log(2 * np.pi)) / 2
    point, slopes = lattice.spread_out(free)
    first, last = lattice.free(jnp.floor(point)), lattice.free(jnp.floor(point) + 1)
    side = jnp.where(first > 0, -1.0, 1.0)  # the lower tail keeps its digits
    return slopes + jnp.log(jnp.abs(ndtr(side * last) - ndtr(side * first)))
