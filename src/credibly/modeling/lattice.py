"""A discrete parameter as the floor of a continuous one, so that a position can hold it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints

from credibly.errors import InputError

_MARGIN = 1e-6  # from a cell's walls, which rounding could cross


def within_cell(uniforms: Any) -> Any:
    return uniforms.clip(_MARGIN, 1 - _MARGIN)


class Lattice(NamedTuple):
    """The integers from `low` to `high`. Each has a cell of width 1, where the density is flat.

    A limit is `None` if there is none, or if it depends on a parameter.
    """

    low: Any
    high: Any

    def spread_out(self, free: Any) -> tuple[Any, Any]:
        """A point in a cell for each free coordinate, and the log of its derivative."""
        if self.low is None:
            return free, jnp.zeros_like(free)
        if self.high is None:
            return self.low + jnp.exp(free), free
        count = self.high - self.low + 1
        slope = jnp.log(count) - jnp.abs(free) - 2 * jnp.log1p(jnp.exp(-jnp.abs(free)))
        return jnp.minimum(self.low + count * jax.nn.sigmoid(free), self.high + 1 - _MARGIN), slope

    def free(self, point: Any) -> Any:
        """NaN outside the cells."""
        if self.low is None:
            return point
        above = jnp.log(point - self.low)
        return above if self.high is None else above - jnp.log(self.high + 1 - point)

    def walls(self, lowest: Any, highest: Any) -> tuple[Any, Any]:
        """The free coordinates that bound the cells of these and all between."""
        first, last = (jnp.floor(self.spread_out(x)[0]) for x in (lowest, highest))
        return np.asarray(self.free(first)), np.asarray(self.free(last + 1))

    def equals(self, other: "Lattice | None") -> bool:
        return other is not None and all(map(np.array_equal, self, other))


def _known(limit: Any) -> Any:
    return None if limit is None or isinstance(limit, jax.core.Tracer) else np.array(limit, float)


def lattice_of(name: str, support: Any) -> Lattice | None:
    """`None` for a continuous support."""
    if not getattr(support, "is_discrete", False):
        return None
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    if isinstance(support, type(constraints.boolean)):
        return Lattice(np.zeros(()), np.ones(()))
    if not hasattr(support, "lower_bound") or support.event_dim:
        raise InputError(
            f"{name!r} is a discrete parameter whose entries constrain each other, so none can "
            "move alone. Write it as Categorical or Binomial sites. If it is data, pass it as obs=."
        )
    low, high = _known(support.lower_bound), _known(getattr(support, "upper_bound", None))
    return Lattice(low, None if low is None else high)
