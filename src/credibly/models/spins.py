"""The Ising model of a grid."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax

from credibly.common.options import check_flag
from credibly.errors import InputError, listed
from credibly.methods.mcmc.kernel import Uniforms
from credibly.modeling.arguments import as_numbers
from credibly.modeling.unnormalized import UnnormalizedModel
from credibly.models.overrides import overriding

_SWEEPS, _MOST_CELLS = 6, 2**20


def _spins_of(grid: Any) -> np.ndarray:
    cells = np.asarray(as_numbers("grid", grid), float)
    if cells.ndim != 2 or not 2 <= cells.size <= _MOST_CELLS:
        raise InputError(
            f"grid must have rows and columns, and from 2 to {_MOST_CELLS:,} cells. It has the "
            f"shape {cells.shape}."
        )
    values = np.unique(cells)
    if not (set(values) <= {-1, 1} or set(values) <= {0, 1}):
        found = listed((f"{value:g}" for value in values), 5)
        raise InputError(f"grid must hold only -1 and 1, or only 0 and 1. It holds {found}.")
    return np.where(cells > 0, 1.0, -1.0)


def _neighbours(spins: jax.Array) -> jax.Array:
    padded = jnp.pad(spins, 1)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def _log_f(params: dict[str, Any], spins: jax.Array) -> jax.Array:
    return jnp.sum(spins * (params["coupling"] * _neighbours(spins) / 2 + params.get("field", 0)))


def _simulate(start: np.ndarray, params: dict[str, Any], key: jax.Array, sweeps: Any) -> jax.Array:
    """Gibbs sampling of each colour of a chessboard in turn."""
    coupling, field = params["coupling"], params.get("field", 0.0)
    is_black = np.indices(start.shape).sum(axis=0) % 2 == 0

    def sweep(_: Any, state: tuple[jax.Array, Uniforms]) -> tuple[jax.Array, Uniforms]:
        spins, uniforms = state
        tosses, uniforms = uniforms.take(start.size + 1)
        for colour in (is_black, ~is_black):
            odds_against = jnp.exp(-2 * (coupling * _neighbours(spins) + field))
            is_up = tosses[1:].reshape(start.shape) * (1 + odds_against) < 1
            spins = jnp.where(colour, jnp.where(is_up, 1.0, -1.0), spins)
        # Under a strong coupling, single cells would never turn the whole grid over.
        turns = tosses[0] * (1 + jnp.exp(2 * field * spins.sum())) < 1
        return jnp.where(turns, -spins, spins), uniforms

    return lax.fori_loop(0, sweeps, sweep, (jnp.asarray(start), Uniforms.of(key)))[0]


def ising(
    grid: Any, *, field: bool = True, prior: Mapping[str, Any] | None = None
) -> UnnormalizedModel:
    """The Ising model, in which a cell has up to four neighbours, for `"exchange"`.

    The log probability of spins `x` of -1 and 1 is, but for a constant, `coupling` times the sum of
    `x[i] * x[j]` over each pair of neighbours, plus `field` times the sum of `x`.

    Args:
        grid: Rows and columns of -1 and 1, or of 0 and 1, or of booleans.
        field: Whether `field` is a parameter. Without it, neither value is favoured.
        prior: A NumPyro distribution for `coupling` or `field`, in place of `Normal(0, 1)`.
    """
    check_flag("field", field)
    spins = _spins_of(grid)
    defaults = dict.fromkeys(["coupling", "field"][: 1 + field], dist.Normal(0.0, 1.0))
    simulate = partial(_simulate, spins)
    return UnnormalizedModel(_log_f, simulate, overriding(defaults, prior), spins, _SWEEPS)
