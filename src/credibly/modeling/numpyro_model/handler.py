"""The NumPyro handler that gives each latent site its value, also inside `scan` and `cond`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
from numpyro.primitives import Messenger

from credibly.errors import InputError
from credibly.modeling.numpyro_model.imputation import spare_entries
from credibly.modeling.numpyro_model.sites import Site, as_array, check_plate, is_latent


class Address(NamedTuple):
    """Identifies a latent site. Its name does not: inside a `scan` it lacks any outer scope."""

    flow: int
    """Which `scan` or `cond` holds the site, counting from 1; 0 for none."""
    name: str


ValueOf = Callable[[Address, Site, Any], Any]
"""The value of a latent site. The last argument is its `spare_entries`."""


def address_of(site: Site) -> Address | None:
    """The address of a site in a finished trace, if it was latent."""
    return site.get("infer", {}).get("_credibly_address")


class Supply(Messenger):  # type: ignore[misc]
    """Asks `value_of` for each latent site, and refuses whatever would draw a random number."""

    def __init__(self, fn: Callable[..., Any], value_of: ValueOf) -> None:
        super().__init__(fn)
        self._value_of = value_of
        self._flows = 0
        self._previous: Site | None = None
        self._initialising = False

    def process_message(self, site: Site) -> None:
        if site.get("_control_flow_done"):
            return
        match site["type"]:
            case "control_flow":
                self._flows += 1
                inner = partial(self._latent, self._flows)
                site["kwargs"]["substitute_stack"].append(("substitute", inner))
            case "sample" if is_latent(site):
                site["value"] = self._latent(0, site)
            case "sample" | "deterministic":
                site["value"], self._previous = as_array(site), site
            case "plate":
                check_plate(site)
            case "param":
                self._initialising = all(first is None for first in site["args"])
            case "prng_key" if site["value"] is None:
                site["value"] = self._key()

    def _latent(self, flow: int, site: Site) -> Any:
        previous, self._previous = self._previous, site
        if not is_latent(site):
            return None
        address = Address(flow, site["name"])
        site["infer"] = site["infer"] | {"_credibly_address": address}
        return self._value_of(address, site, spare_entries(previous, site))

    def _key(self) -> jax.Array:
        """One fixed key for a `param` without a value, which is how a network finds its shapes."""
        if not self._initialising:
            raise InputError(
                "The model asks for a random key, by numpyro.prng_key() or at a site that "
                "handlers.block hides, which would make the density random. Draw the numbers "
                "outside the model, or make them a parameter with numpyro.sample."
            )
        self._initialising = False
        return jax.random.key(0)
