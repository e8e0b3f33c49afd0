"""The step that all sequential Monte Carlo shares: reweigh, and resample (Del Moral 2004).

It takes NumPy arrays from the samplers, whose loop adapts on the host, and traced arrays from the
particle filter, whose loop is compiled.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from credibly.compiler.loops import running_sum


class Reweighed(NamedTuple):
    """Populations after a step, with the particles of each along the last axis.

    Attributes:
        weights: They sum to 1, or are all 0 in a population that died out.
        log_weights: Their logs, which hold on to weights too small for a float.
        log_gain: The log of the increments' mean under the old weights. Over the steps these add
            up to the log of an unbiased estimate of the evidence, whichever steps resample.
    """

    weights: Any
    log_weights: Any
    log_gain: Any


def reweighed(log_weights: Any, increments: Any) -> Reweighed:
    """Adds `increments` to normalised `log_weights`. One that is NaN or +inf gives the weight 0."""
    xp = increments.__array_namespace__()
    raw = xp.where(increments < np.inf, log_weights + increments, -np.inf)
    top = raw.max(axis=-1, keepdims=True)
    shift = xp.where(top > -np.inf, top, 0)
    scaled = xp.exp(raw - shift)
    total = xp.maximum(scaled.sum(axis=-1, keepdims=True), 1)  # only the dead sum to less
    log_total = xp.log(total)
    return Reweighed(scaled * (1 / total), raw - (shift + log_total), (top + log_total)[..., 0])


def effective(weights: Any) -> Any:
    """The effective sample size of weights that sum to 1."""
    return 1 / (weights @ weights)


def systematic(weights: Any, count: int, offset: Any) -> Any:
    """The rising indices of the weights on which the marks `(offset + 0, 1, ...) / count` fall."""
    xp = weights.__array_namespace__()
    # On a CPU, XLA's own running sum and search take several times as long as plain loops.
    by_loops = xp is not np and jax.default_backend() == "cpu"
    cumulative = running_sum(weights) if by_loops else weights.cumsum()
    total = cumulative[-1]
    # Rounding must leave no mark to a weight of 0 at the end.
    ends = xp.where(cumulative < total, cumulative * (count / total) - offset, count)
    return _merged(ends, count) if by_loops else xp.searchsorted(ends, xp.arange(count), "right")


def _merged(ends: jax.Array, count: int) -> Any:
    """How many of the rising `ends` are at most 0, 1, ..., in one pass over both."""

    def pass_by(passed: Any, mark: Any) -> tuple[Any, Any]:
        def is_behind(n: Any) -> Any:
            return (
                lax.dynamic_index_in_dim(ends, n, keepdims=False, allow_negative_indices=False)
                <= mark
            )

        return (lax.while_loop(is_behind, lambda n: n + 1, passed),) * 2

    return lax.scan(pass_by, np.int32(0), lax.iota(ends.dtype, count))[1]
