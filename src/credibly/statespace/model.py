"""A model of the parameters of a state-space model."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from credibly.errors import InputError
from credibly.methods.target import check_room
from credibly.modeling.arguments import check_function, checksum
from credibly.modeling.mapping import over_draws
from credibly.modeling.precision import warn_of_lost_precision
from credibly.modeling.priors import PriorModel
from credibly.modeling.protocols import Draws, Evaluation, Term
from credibly.modeling.seeds import SEEDS, key_of
from credibly.modeling.tempering import raised
from credibly.modeling.tracing import tracing
from credibly.statespace.filtering import log_estimate
from credibly.statespace.general import StateSpace
from credibly.statespace.linear import LinearGaussian, check_fits
from credibly.statespace.paths import Request, path
from credibly.statespace.score import log_likelihood
from credibly.statespace.series import as_series
from credibly.statespace.swarm import Model

Build = Callable[[dict[str, Any]], Model]

_FEWEST_PARTICLES, _TRIES = 64, 32


class SeriesModel(PriorModel):
    """See `from_state_space`. It is all but the likelihood."""

    def __init__(self, build: Build, prior: Mapping[str, Any], y: Any) -> None:
        check_function(build, "build")
        super().__init__(prior)
        self._build, self._y = build, y
        as_series(y)

    def _built(self, params: Mapping[str, Any]) -> Any:
        if not isinstance(model := self._build(dict(params)), LinearGaussian | StateSpace):
            raise InputError(
                "build must return a statespace.LinearGaussian or a statespace.StateSpace, not "
                f"{type(model).__name__}."
            )
        if isinstance(model, LinearGaussian):
            check_fits(model, as_series(self._y))
        return model

    def _is_linear(self) -> bool:
        kinds = []
        with tracing():
            jax.eval_shape(
                lambda x: kinds.append(type(self._built(self.evaluate_prior(x).values))),
                np.zeros(self.layout.size),
            )
        return issubclass(kinds[0], LinearGaussian)

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        """One path for each draw, of the fitted times or of those that follow."""
        request, series = Request.of(new_data), as_series(self._y)
        seeds = rng.integers(SEEDS, size=len(next(iter(draws.values()))))
        check_room(8 * len(seeds) * (len(series) + request.steps) * series.shape[1])
        found = over_draws(
            lambda params, seed: path(self._built(params), series, request, mean, key_of(seed)),
            dict(draws),
            seeds,
        )
        if failed := np.sum(~np.isfinite(found.reshape(len(seeds), -1)).all(axis=1)):
            raise InputError(
                f"The paths of {failed:,} of {len(seeds):,} draws are NaN or infinite. Look for a "
                "state that overflows, and for a row that few particles can explain."
            )
        return np.array(found if request.states or np.ndim(self._y) > 1 else found[..., 0])

    def checksum(self) -> int:
        return checksum(as_series(self._y))


class ParticleModel(SeriesModel):
    """A particle filter estimates its likelihood."""

    fewest_particles = _FEWEST_PARTICLES

    def log_estimate(self, params: Mapping[str, Any], key: jax.Array, particles: int) -> jax.Array:
        return log_estimate(self._built(params), self._y, key, particles)


class KalmanModel(SeriesModel):
    """The Kalman filter gives its likelihood exactly."""

    power = 1.0

    def evaluate(self, position: jax.Array) -> Evaluation:
        terms, params = self.evaluate_prior(position)
        exact = self.power * log_likelihood(self._built(params), as_series(self._y))
        return Evaluation([*terms, Term("the model that build returns", exact)], params)

    def tempered(self, alpha: float) -> "KalmanModel":
        """A copy whose likelihood is raised to the power `alpha`. It predicts as this one does."""
        # No `LinearModel`, as the power of an unbiased estimate is biased.
        model = KalmanModel(self._build, self._prior, self._y)
        model.power = raised(self.power, alpha)
        return model

    def _fault(self, positions: Any) -> InputError | None:
        """What is wrong with the matrices at the first position, unless some have sound ones."""
        built = over_draws(lambda x: self._built(self.evaluate_prior(x).values), positions)
        faults = []
        for n in range(len(positions)):
            try:
                LinearGaussian(**{name: arrays[n] for name, arrays in vars(built).items()})
            except InputError as error:
                faults.append(error)
        return faults[0] if len(faults) == len(positions) else None

    def _check_matrices(self) -> None:
        """A fit would start where a negative variance underflows to 0, and never say why."""
        if not self._fault(self.centre()[None]):
            return
        tried = np.random.default_rng(0).uniform(-2, 2, (_TRIES, self.layout.size))
        with suppress(InputError), tracing():  # a prior may be improper
            drawn = jax.jit(self.draw_positions, static_argnums=1)(jax.random.key(0), _TRIES)
            tried = np.vstack([tried, drawn])
        if fault := self._fault(tried):
            raise InputError(
                f"build returns no valid model at any of {len(tried)} values of the parameters. At "
                f"the first, {fault} Correct build, or give the priors a support where it is valid."
            )


class LinearModel(KalmanModel, ParticleModel):
    """Either filter gives its likelihood."""


def from_state_space(build: Build, prior: Mapping[str, Any], y: Any) -> SeriesModel:
    """A model of the parameters of a hidden state and its observations.

    Args:
        build: Takes `params`, which JAX traces, and returns a model from `statespace`. Any method
            fits a `LinearGaussian`, through the Kalman filter. A `StateSpace` is for
            `"pseudo_marginal"` and `"vi"`, through a particle filter.
        prior: A NumPyro distribution for each parameter. It gives the shape and the support.
        y: `(time, dimension)` or `(time,)`. NaN means missing. It is read again at each fit.
    """
    model = ParticleModel(build, prior, y)
    warn_of_lost_precision({"y": y})
    if not model._is_linear():
        return model
    linear = LinearModel(build, prior, y)
    linear._check_matrices()
    return linear
