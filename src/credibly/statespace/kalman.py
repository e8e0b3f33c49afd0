"""The exact filter and smoother of a linear model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from credibly.compiler import xla
from credibly.compiler.island import in_float64
from credibly.errors import InputError
from credibly.statespace import score
from credibly.statespace.backward import smooth
from credibly.statespace.linear import LinearGaussian, check_fits
from credibly.statespace.recursion import Belief, rooted, updates
from credibly.statespace.roots import cov_of
from credibly.statespace.series import as_series, is_traced, to_trace

_SHORTEST_PADDED, _LONGEST_PADDED = 64, 4096


class KalmanResult(NamedTuple):
    """The state's normal distribution at each time.

    Attributes:
        mean: `(time, state)`.
        cov: `(time, state, state)`.
        log_likelihood: Of all values of `y` that are not missing.
    """

    mean: Any
    cov: Any
    log_likelihood: Any


def run(function: Callable[..., Any], *arguments: Any) -> Any:
    """In float64, into NumPy. Only the most recent programs are kept."""
    leaves, structure = jax.tree.flatten(arguments)
    key = function, structure, tuple(map(np.shape, leaves))
    with jax.enable_x64(), jax.core.eval_context():  # the caller may be tracing something else
        # JAX's own caches hold a program for as long as the function that it was made of.
        lower = jax.jit(lambda *given: function(*given)).lower
        program = xla.compiled(key, lambda: lower(*arguments), level=1).result()
        return jax.tree.map(np.array, program(*arguments))


def _filter_model(model: LinearGaussian, series: Any) -> tuple[Belief, jax.Array]:
    return updates(rooted(model), series)[:2]


def _smooth_model(model: LinearGaussian, series: Any) -> tuple[Belief, jax.Array]:
    return smooth(rooted(model), series)


def in_window(function: Callable[..., Any], model: Any, series: Any, first_time: int = 0) -> Any:
    """Runs a filter from `first_time`. Missing rows pad the series, so lengths share a program."""
    times = len(series)
    padded = max(2 ** (times - 1).bit_length(), _SHORTEST_PADDED)
    padded = padded if 1 < times <= _LONGEST_PADDED else times
    window = first_time + np.arange(padded)
    model = jax.tree.map(lambda a: a.take(window, 0, mode="clip") if a.ndim == 3 else a, model)
    series = np.pad(series, ((0, padded - times), (0, 0)), constant_values=np.nan)
    return jax.tree.map(lambda x: x[:times], run(function, model, series))


def check_sound(beliefs: Belief, log_likelihoods: Any, first_time: int = 0) -> None:
    """Raise where the numbers overflowed, or a value contradicts a model that has no noise."""
    with np.errstate(over="ignore", invalid="ignore"):
        sizes = np.abs(beliefs.mean).sum(axis=1) + (beliefs.root**2).sum(axis=(1, 2))
    if not (is_sound := np.isfinite(sizes) & np.isfinite(log_likelihoods)).all():
        time = int(np.argmin(is_sound))
        where = f"row {first_time + time} of y (counting from 0)"
        if np.isfinite(sizes[time]) and log_likelihoods[time] == -np.inf:
            raise InputError(
                f"The model leaves no noise in {where}, and predicts another value. Give "
                "observation_cov or transition_cov some variance."
            )
        raise InputError(
            f"The state's distribution overflows at {where}. Look for a transition that explodes "
            "in a part of the state that nothing observes, or rescale the model."
        )


def _result(model: Any, y: Any, function: Callable[..., Any], runner: Callable[..., Any]) -> Any:
    if not isinstance(model, LinearGaussian):
        raise InputError(
            f"The Kalman filter takes a LinearGaussian, not {type(model).__name__}. For a "
            "StateSpace use particle_filter or particle_smoother."
        )
    check_fits(model, series := as_series(y))

    def moments() -> tuple[Any, Any]:
        (mean, root), _ = function(*to_trace(model, series))
        return mean, cov_of(root)

    if is_traced(model, series):
        exact = in_float64(lambda: score.log_likelihood(model, series))
        return KalmanResult(*in_float64(moments), exact)  # type: ignore[call-arg]
    beliefs, log_likelihoods = runner(function, model, series)
    check_sound(beliefs, log_likelihoods)
    return KalmanResult(beliefs.mean, cov_of(beliefs.root), log_likelihoods.sum())


def kalman_filter(model: LinearGaussian, y: Any) -> KalmanResult:
    """Each state given the observations up to and including its time.

    It works under `jax.grad`, `jax.jit` and `jax.vmap`, and otherwise returns NumPy arrays.

    Args:
        model: Its initial distribution is that of the state at the first row of `y`.
        y: `(time, dimension)` or `(time,)`. NaN means missing, also in part of a row.

    Returns:
        `mean` `(time, state)`, `cov` `(time, state, state)`, and the exact `log_likelihood`.
    """
    return _result(model, y, _filter_model, in_window)


def kalman_smoother(model: LinearGaussian, y: Any) -> KalmanResult:
    """Each state given all observations.

    The arguments, the result and the use under JAX's transformations are as for `kalman_filter`.
    """
    return _result(model, y, _smooth_model, run)
