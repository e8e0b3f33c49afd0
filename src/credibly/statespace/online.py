"""Filter one observation at a time, and forecast: exactly if the model is linear."""

from typing import Any, Self

import jax

from credibly.errors import InputError
from credibly.statespace.dynamics import Proposal
from credibly.statespace.forecasts import Forecast, of_draws
from credibly.statespace.general import StateSpace
from credibly.statespace.kalman_stream import KalmanStream
from credibly.statespace.linear import LinearGaussian
from credibly.statespace.particle_stream import ParticleStream
from credibly.statespace.series import as_floats, is_traced


class OnlineFilter:
    """A filter that takes the rows as they arrive, in constant memory.

    It gives the numbers of `kalman_filter` for a `LinearGaussian`, and otherwise those of
    `particle_filter`.

    Args:
        model: A `LinearGaussian` or a `StateSpace`.
        particles: How many. For either kind of model it is also the number of a forecast's draws.
        seed: A whole number or a JAX key.
        proposal: As for `particle_filter`. A `LinearGaussian` takes none.
        resample_below: The share of effective particles under which they are resampled.
    """

    def __init__(
        self,
        model: LinearGaussian | StateSpace,
        particles: int = 1000,
        seed: Any = 0,
        *,
        proposal: Proposal | None = None,
        resample_below: float = 0.5,
    ) -> None:
        self._stream: KalmanStream | ParticleStream
        if not isinstance(model, LinearGaussian):
            options = {"proposal": proposal, "resample_below": resample_below}
            self._stream = ParticleStream(model, particles, seed, **options)  # type: ignore[arg-type]
            return
        if proposal is not None:
            raise InputError("A LinearGaussian is filtered exactly. Leave the proposal out.")
        _refuse_tracers(model, seed)
        with jax.enable_x64():
            self._stream = KalmanStream(model, particles, seed)

    @property
    def time(self) -> int:
        """The number of rows so far."""
        return self._stream.time

    @property
    def mean(self) -> Any:
        """The mean of the latest state; `None` before the first row."""
        return self._stream.mean

    @property
    def cov(self) -> Any:
        """The covariance of the latest state, flattened; `None` before the first row."""
        return self._stream.cov

    @property
    def log_likelihood(self) -> float:
        """The log likelihood of all rows so far."""
        return self._stream.log_likelihood

    @property
    def ess(self) -> float | None:
        """The effective number of particles, if there are any."""
        return getattr(self._stream, "ess", None)

    def update(self, row: Any) -> Self:
        """Takes one row, in which NaN means missing. If it raises, the filter is as it was."""
        if (row := as_floats("y", row)).ndim > 1:
            raise InputError(
                f"Give one row of y, a number or a vector, not the shape {row.shape}. extend takes "
                "several."
            )
        return self.extend(row.reshape(1, -1))

    def extend(self, y: Any) -> Self:
        """Takes several rows, as `(time, dimension)` or `(time,)`, and returns the filter."""
        _refuse_tracers(y)
        self._stream.extend(y)
        return self

    def forecast(self, steps: int = 1) -> Forecast:
        """The next `steps` rows, as `forecast` gives them. The filter stays as it is."""
        found = self._stream.forecast(steps)
        return found if isinstance(found, Forecast) else of_draws(*found)


def _refuse_tracers(*values: Any) -> None:
    if is_traced(values):
        raise InputError(
            "OnlineFilter and forecast cannot be traced. Under jax.jit or jax.grad, give "
            "kalman_filter or particle_filter further rows of NaN."
        )


def forecast(
    model: LinearGaussian | StateSpace,
    y: Any,
    steps: int = 1,
    particles: int = 1000,
    seed: Any = 0,
    *,
    proposal: Proposal | None = None,
) -> Forecast:
    """The rows that follow `y`, and their states. It is exact for a `LinearGaussian`.

    Args:
        model: A `LinearGaussian` or a `StateSpace`. What varies with time must cover the steps too.
        y: `(time, dimension)` or `(time,)`. NaN means missing.
        steps: How many rows to forecast.
        particles: How many. For either kind of model it is also the number of draws.
        seed: A whole number or a JAX key.
        proposal: As for `particle_filter`.

    Returns:
        `mean` `(step, dimension)`, `cov`, `interval(level)`, and whole paths as `draws`; and of the
        state `state_mean`, `state_cov` and `state_draws`.
    """
    return OnlineFilter(model, particles, seed, proposal=proposal).extend(y).forecast(steps)
