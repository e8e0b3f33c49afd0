"""What can be read off one site of a NumPyro trace, and which sites are refused."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Delta

from credibly.errors import InputError
from credibly.modeling.arguments import as_numbers

Site = dict[str, Any]


def is_latent(site: Site) -> bool:
    # A site that `handlers.substitute` or `handlers.do` fixes has a value, yet is not observed.
    return site["type"] == "sample" and site["value"] is None


def scan_index(site: Site) -> Any:
    """The current step, for a site in the body of a `scan`."""
    return site["infer"].get("_scan_current_index")


def as_array(site: Site) -> Any:
    """The value of an observed or deterministic site, which may be a list or a Series."""
    value = site["value"]
    if isinstance(value, int | float):
        return value
    if isinstance(value, list | tuple) and any(
        isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)
    ):
        value = jnp.asarray(value)
    return as_numbers(f"The value of {site['name']!r}", value)


def check_plate(site: Site) -> None:
    size, subsample_size = site["args"]
    if site["value"] is None and subsample_size not in (None, size):
        raise InputError(
            f"The plate {site['name']!r} subsamples its rows, which would make the density "
            "random. Remove subsample_size."
        )


def check_latent(site: Site) -> None:
    base = site["fn"]
    while hasattr(base, "base_dist"):
        base = base.base_dist
    if isinstance(base, Delta):
        raise InputError(
            f"{site['name']!r} has a Delta distribution, which leaves a sampler no room to move. "
            "Record it with numpyro.deterministic."
        )


def check_observation(site: Site) -> None:
    """Refuse the classic slip: a column against a vector, which pairs every row with every row."""
    name, value, fn = site["name"], jnp.shape(site["value"]), site["fn"]
    rows = value[: len(value) - fn.event_dim]
    try:
        paired = np.broadcast_shapes(rows, fn.batch_shape)
    except ValueError:
        paired = None
    n = int(np.prod(rows))
    if paired is None or (n > 1 and n in rows and paired.count(n) > 1):
        outcome = "They do not match" if paired is None else f"They broadcast to {paired}"
        raise InputError(
            f"The observations of {name!r} have shape {value}, and their distribution has shape "
            f"{fn.shape()}. {outcome}. Give both the same shape; .ravel() flattens a column."
        )


def plate_names(site: Site) -> list[str | None]:
    """For each axis of the site's value, the plate that it runs along."""
    shape, frames = jnp.shape(site["value"]), site.get("cond_indep_stack", ())
    event_dim = site["fn"].event_dim if site["type"] == "sample" else 0
    # A deterministic site does not say which of its axes are events, so only sizes can tell.
    by_size = site["type"] != "sample" and all(len(shape) > -frame.dim for frame in frames)
    names: list[str | None] = [None] * len(shape)
    for frame in frames:
        axes = [axis for axis, size in enumerate(shape) if size == frame.size]
        if not by_size:
            axes = [axis for axis in axes if axis == len(shape) + frame.dim - event_dim]
        if len(axes) == 1:
            names[axes[0]] = frame.name
    return names
