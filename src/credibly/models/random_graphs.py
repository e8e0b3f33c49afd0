"""Exponential random graph models."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax

from credibly.common.options import check_choice
from credibly.errors import InputError
from credibly.methods.mcmc.kernel import Uniforms, read_row
from credibly.modeling.unnormalized import UnnormalizedModel
from credibly.models.overrides import overriding

_SWEEPS = 3
_LOG_ODDS = np.linspace(-8, 8, 17)  # of a tie, in the graphs that a leap proposes


class _Term(NamedTuple):
    """`change` is what a tie adds to the `total`, given its two nodes' other ties."""

    total: Callable[[jax.Array], jax.Array]
    change: Callable[[jax.Array, jax.Array], Any]


_TERMS = {
    "edges": _Term(lambda x: x.sum() / 2, lambda a, b: 1.0),
    "two_stars": _Term(lambda x: x.sum(0) @ (x.sum(0) - 1) / 2, lambda a, b: jnp.sum(a + b)),
    "triangles": _Term(lambda x: jnp.sum(x @ x * x) / 6, lambda a, b: jnp.sum(a * b)),
}


def _log_f(params: dict[str, Any], ties: jax.Array) -> Any:
    return sum(value * _TERMS[name].total(ties) for name, value in params.items())


def _leap(
    params: dict[str, Any], ties: jax.Array, uniforms: Uniforms
) -> tuple[jax.Array, Uniforms]:
    """Proposes independent ties of a random density.

    These models can put their mass on nearly full graphs, which no chain of single ties reaches
    from a sparse one. Left at that, the posterior would keep values that the data rule out.
    """
    pairs = len(ties) * (len(ties) - 1) / 2
    tosses, uniforms = uniforms.take(ties.size + 2)
    log_odds = read_row(jnp.asarray(_LOG_ODDS), (tosses[0] * len(_LOG_ODDS)).astype(int))
    upper = jnp.triu(tosses[2:].reshape(ties.shape) < jax.nn.sigmoid(log_odds), 1).astype(float)

    def log_weight(x: jax.Array) -> jax.Array:
        proposed = x.sum() / 2 * _LOG_ODDS - pairs * np.logaddexp(0, _LOG_ODDS)
        return _log_f(params, x) - jax.nn.logsumexp(proposed)

    is_accepted = jnp.log(tosses[1]) < log_weight(upper + upper.T) - log_weight(ties)
    return jnp.where(is_accepted, upper + upper.T, ties), uniforms


def _simulate(start: np.ndarray, params: dict[str, Any], key: jax.Array, sweeps: Any) -> jax.Array:
    """A sweep is a leap, and then Gibbs sampling of each pair of nodes."""

    def toss(state: tuple[jax.Array, Uniforms], pair: Any) -> tuple[Any, None]:
        (ties, uniforms), (i, j) = state, pair
        others = (jnp.arange(len(start)) != i) & (jnp.arange(len(start)) != j)
        a, b = (read_row(ties, node) * others for node in (i, j))
        log_odds = sum(value * _TERMS[name].change(a, b) for name, value in params.items())
        uniform, uniforms = uniforms.next()
        tie = (uniform * (1 + jnp.exp(-log_odds)) < 1).astype(float).reshape(1, 1)
        for cell in ((i, j), (j, i)):
            ties = lax.dynamic_update_slice(ties, tie, cell, allow_negative_indices=False)
        return (ties, uniforms), None

    def sweep(_: Any, state: tuple[jax.Array, Uniforms]) -> tuple[jax.Array, Uniforms]:
        return lax.scan(toss, _leap(params, *state), np.triu_indices(len(start), 1))[0]

    return lax.fori_loop(0, sweeps, sweep, (jnp.asarray(start), Uniforms.of(key)))[0]


def ergm(
    edges: Any,
    terms: str | Iterable[str] = ("edges",),
    *,
    nodes: int | Iterable[Any] | None = None,
    prior: Mapping[str, Any] | None = None,
) -> UnnormalizedModel:
    """An exponential random graph model of an undirected graph, for `"exchange"`.

    The log probability of a graph is, but for a constant, each term's count times its parameter.

    Args:
        edges: Pairs of nodes; or a table or a file's path, with the columns `from` and `to`; or a
            networkx graph; or a square matrix of 0 and 1.
        terms: Any of `"edges"`, `"two_stars"` and `"triangles"`. They name the parameters.
        nodes: All nodes, or their number, if some have no tie.
        prior: A NumPyro distribution for any term, in place of `Normal(0, 5)`.
    """
    from credibly.models.adjacency import adjacency  # pandas is slow to import

    names = [terms] if isinstance(terms, str) else list(terms)
    names = [name.replace("-", "_") if isinstance(name, str) else name for name in names]
    for name in names:
        check_choice("term", name, _TERMS)
    if not names:
        raise InputError('terms is empty. Give at least one, such as ["edges"].')
    ties, defaults = adjacency(edges, nodes), dict.fromkeys(names, dist.Normal(0.0, 5.0))
    simulate = partial(_simulate, ties)
    return UnnormalizedModel(_log_f, simulate, overriding(defaults, prior), ties, _SWEEPS)
