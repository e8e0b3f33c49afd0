"""From free coordinates to a term's effects, so that there is no funnel, whatever the data say.

As for group effects, they are their conditional mean plus their conditional spread times the
coordinates, under a normal approximation of the likelihood. The density is exact regardless.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from credibly.modeling.formula.columns import Array
from credibly.modeling.latent.blocks import Values


class Evidence(NamedTuple):
    """What the rows say of the effects, at some coefficients and earlier effects.

    Attributes:
        base, response: The score at effects of 0, and how it falls with `shift`.
        taken: What earlier effects take off it, if there are any.
        shift: Of the coefficients' weights from those of the approximation.
        weight: How many times more the rows count than they did in it.
    """

    base: Array
    response: Array
    taken: jax.Array | None
    shift: jax.Array
    weight: Any

    def score(self, matrix: Array | None = None) -> Any:
        """Times `matrix`, which is applied beforehand where it can be."""
        if matrix is None:
            found = self.base - jnp.dot(self.response, self.shift)
            return found if self.taken is None else found - self.taken
        if self.taken is not None:
            return jnp.dot(matrix, self.score())
        return matrix @ self.base - jnp.dot(matrix @ self.response, self.shift)


class Conditional(Protocol):
    """What only JAX needs is worked out at the first call."""

    size: int

    def __call__(self, values: Values, z: jax.Array, rows: Evidence) -> tuple[jax.Array, Any]:
        """The effects, and the log density of `z`."""


def log_standard_normal(x: Any) -> Any:
    return -0.5 * jnp.sum(x**2) - x.size / 2 * np.log(2 * np.pi)
