"""The linear state-space model with normal noise."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from credibly.errors import InputError
from credibly.statespace.roots import ROUNDING
from credibly.statespace.series import as_floats, is_traced


class Matrices(NamedTuple):
    """What may vary with time."""

    transition: Any
    transition_cov: Any
    observation: Any
    observation_cov: Any


_FIELDS = (*Matrices._fields, "initial_mean", "initial_cov")


def _finite(name: str, value: Any) -> Any:
    array = as_floats(name, value)
    if not is_traced(array) and not np.isfinite(array).all():
        hint = " For a diffuse start give a large variance." if name == "initial_cov" else ""
        raise InputError(f"{name} holds NaN or an infinity.{hint}")
    return array


def _shaped(name: str, array: Any, shape: tuple[int, ...], reason: str) -> Any:
    may_vary = name in Matrices._fields
    if array.size and (array.shape == shape or (may_vary and array.shape[1:] == shape)):
        return array
    varying = f", or (time, {shape[0]}, {shape[1]}) if it varies" if may_vary else ""
    raise InputError(f"{name} has the shape {array.shape}. {reason}, so give {shape}{varying}.")


def _covariance(name: str, value: Any, size: int, reason: str) -> Any:
    array = _finite(name, value)
    if array.shape in ((), (size,)):
        array = array * np.eye(size)
    array = _shaped(name, array, (size, size), reason)
    if is_traced(array):
        return array
    variances = np.diagonal(array, axis1=-2, axis2=-1)
    if (variances < -1e-12 * variances.max()).any():
        raise InputError(f"{name} has the negative variance {variances.min():.3g}.")
    sds = np.sqrt(np.where(variances > 0, variances, variances.max() or 1.0))
    correlation = array / sds[..., None] / sds[..., None, :]
    if np.abs(correlation - correlation.mT).max() > ROUNDING:
        raise InputError(f"{name} is not symmetric. Give the covariance, not a factor of it.")
    if np.linalg.eigvalsh(correlation).min() < -ROUNDING * size:
        raise InputError(f"{name} is no covariance, as it has a negative eigenvalue.")
    return (array + array.mT) / 2


@jax.tree_util.register_pytree_node_class
class LinearGaussian:
    """A hidden state `x` and its observations `y`, at the times 0, 1, ...

        x[0] ~ Normal(initial_mean, initial_cov)
        x[t] ~ Normal(transition @ x[t - 1], transition_cov)
        y[t] ~ Normal(observation @ x[t], observation_cov)

    A covariance may be singular, and a number or a vector stands for its diagonal. Each of the
    first four arguments may vary, as `(time, rows, columns)`; entry `t` then stands in the lines
    above, so entry 0 of the first two is not used. The attributes are arrays of the full shape.

    Args:
        transition: `(state, state)`, or a number.
        transition_cov: Of the noise that each step adds to the state.
        observation: `(dimension, state)`, or a vector if either size is 1.
        observation_cov: Of the noise in a row of `y`.
        initial_mean: Of the state at the first row. A number fills the vector.
        initial_cov: Of that state. For an unknown start, give a large variance.
    """

    def __init__(
        self,
        transition: Any,
        transition_cov: Any,
        observation: Any,
        observation_cov: Any,
        initial_mean: Any,
        initial_cov: Any,
    ) -> None:
        transition = _finite("transition", transition)
        if transition.shape in ((), (1,)):
            transition = transition.reshape(1, 1)
        size = transition.shape[-1]
        self.transition = _shaped("transition", transition, (size, size), "It must be square")
        state = f"By transition the state has size {size}"
        self.transition_cov = _covariance("transition_cov", transition_cov, size, state)

        observation = _finite("observation", observation)
        if observation.ndim < 2:
            observation = observation.reshape((-1, 1) if size == 1 else (1, -1))
        seen = observation.shape[-2]
        self.observation = _shaped("observation", observation, (seen, size), state)
        row = f"By observation a row of y has size {seen}"
        self.observation_cov = _covariance("observation_cov", observation_cov, seen, row)

        mean = _finite("initial_mean", initial_mean)
        mean = mean + np.zeros(size) if mean.ndim == 0 else mean
        self.initial_mean = _shaped("initial_mean", mean, (size,), state)
        self.initial_cov = _covariance("initial_cov", initial_cov, size, state)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}={np.shape(getattr(self, name))}" for name in _FIELDS)
        return f"LinearGaussian({shapes})"

    def tree_flatten(self) -> tuple[list[Any], None]:
        return [getattr(self, name) for name in _FIELDS], None

    @classmethod
    def tree_unflatten(cls, _: None, arrays: Any) -> "LinearGaussian":
        """Without checks, as JAX also keeps gradients and batches in this form."""
        model = object.__new__(cls)
        vars(model).update(zip(_FIELDS, arrays, strict=True))
        return model


def at_time(array: Any, time: Any) -> Any:
    """Of a matrix that may vary. NumPy's stays NumPy's unless `time` is traced."""
    if array.ndim < 3:
        return array
    return (jnp.asarray(array) if is_traced(time) else array)[time]


def matrices_at(model: LinearGaussian, time: Any) -> Matrices:
    """Those that lead to the state at `time`, which may be traced, and observe it."""
    return Matrices(*(at_time(getattr(model, name), time) for name in Matrices._fields))


def check_times(model: LinearGaussian, times: int) -> None:
    """Raise unless each matrix that varies has so many entries: JAX would repeat the last."""
    for name in Matrices._fields:
        if (array := getattr(model, name)).ndim == 3 and len(array) < times:
            raise InputError(
                f"{name} varies over {len(array)} times, and {times} are needed: one for each row "
                "of y and each step of a forecast."
            )


def check_fits(model: LinearGaussian, series: Any) -> None:
    """Raise unless `model` can have made `series`, which is `(time, dimension)`."""
    if (seen := model.observation.shape[-2]) != series.shape[1]:
        raise InputError(
            f"By observation a row of y has size {seen}, and y has the shape {series.shape}. Give "
            "y as (time, dimension)."
        )
    check_times(model, len(series))
