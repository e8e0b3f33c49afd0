"""A `LinearGaussian` for particle methods, whose covariances may be singular."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, constraints

from credibly.errors import InputError
from credibly.statespace.dynamics import Dynamics, Filtering, Proposal
from credibly.statespace.general import StateSpace
from credibly.statespace.linear import LinearGaussian, at_time
from credibly.statespace.observed import Gaps, normal_marginal, without_missing
from credibly.statespace.series import is_traced

_NO_VARIANCE = 1e-12  # an eigenvalue of a correlation matrix
_ROUNDING = 1e-9


def _times(matrix: Any, vector: Any) -> Any:
    """A product that XLA fuses with its neighbours while it is small."""
    if matrix.shape[1] > 4:
        return jnp.asarray(matrix) @ vector
    return sum(matrix[:, n] * vector[n] for n in range(matrix.shape[1]))


def _factors(covariance: Any) -> tuple[Any, Any, Any]:
    """A square root, a left inverse of it, and as a row the log sds, which are -inf if 0."""
    xp: Any = jnp if is_traced(covariance) else np
    variances = xp.diagonal(covariance, axis1=-2, axis2=-1)[..., None]
    units = xp.sqrt(xp.where(variances > 0, variances, 1))
    values, vectors = xp.linalg.eigh(covariance / units / units.mT)
    kept = values[..., None, :] > _NO_VARIANCE
    sds = xp.sqrt(xp.where(kept, values[..., None, :], 1))
    root = xp.where(variances > 0, units * vectors * sds * kept, 0)
    return root, (vectors / units / sds * kept).mT, xp.where(kept, xp.log(sds * units.mT), -np.inf)


def _is_singular(covariance: Any) -> bool:
    return not is_traced(covariance) and bool(np.isinf(_factors(covariance)[2]).any())


class _Normal(Distribution):  # type: ignore[misc]
    """If it is singular, its density is known up to a constant, and is 0 off its subspace."""

    support = constraints.real_vector

    def __init__(self, mean: Any, factors: tuple[Any, Any, Any], t: Any = 0) -> None:
        self._mean = mean
        self._root, self._whitener, self._log_sds = (at_time(factor, t) for factor in factors)
        super().__init__(event_shape=jnp.shape(mean), validate_args=False)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self._mean + _times(self._root, jax.random.normal(key, self.event_shape))

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        scores, varies = _times(self._whitener, value - self._mean), self._log_sds > -np.inf
        constant = jnp.where(varies, self._log_sds + np.log(2 * np.pi) / 2, 0).sum()
        stray = abs(value - self._mean - _times(self._root, scores))
        rounding = _ROUNDING * (abs(value).max() + abs(self._mean).max())
        is_inside = varies.all() | (stray <= rounding).all()
        return jnp.where(is_inside, -(scores**2).sum() / 2 - constant, -np.inf)


class LinearDynamics(Dynamics):
    def __init__(self, model: LinearGaussian, proposal: Proposal | None = None) -> None:
        self._linear = model
        self._is_exact = _is_singular(model.observation_cov)
        if proposal is not None and (
            self._is_exact
            or _is_singular(
                model.transition_cov[1:] if model.transition_cov.ndim == 3 else model.transition_cov
            )
        ):
            raise InputError(
                "A proposal needs densities, and a singular transition_cov or observation_cov has "
                "none. Leave the proposal out."
            )
        with jax.enable_x64():
            first, moving, seeing = map(
                _factors, (model.initial_cov, model.transition_cov, model.observation_cov)
            )
        general = StateSpace(
            _Normal(model.initial_mean, first),
            lambda state, t: _Normal(_times(at_time(model.transition, t), state), moving, t),
            lambda state, t: _Normal(_times(at_time(model.observation, t), state), seeing, t),
        )
        super().__init__(general, proposal)

    def filtering(self, size: int, gaps: Gaps) -> Filtering:
        model = self._linear

        def start(t: Any, key: Any, _: Any, row: Any) -> list[Any]:
            return self._conditioned(self._model.initial, model.initial_cov, t, key, row)

        def move(t: Any, key: Any, state: Any, row: Any) -> list[Any]:
            ahead = self._transition(state, t)
            return self._conditioned(ahead, at_time(model.transition_cov, t), t, key, row)

        def weigh(t: Any, _: Any, state: Any, row: Any) -> list[Any]:
            mean = _times(at_time(model.observation, t), state)
            return [normal_marginal(mean, at_time(model.observation_cov, t), row)]

        if self._is_exact:
            pieces = {
                "initial": start,
                "transition": move,
                "observation": lambda *_: [np.zeros(())],
            }
            return Filtering(*(self._staged(*named, (size,)) for named in pieces.items()))
        if gaps < Gaps.PARTS:
            return super().filtering(size, gaps)
        whole = super().filtering(size, Gaps.ROWS)
        return whole._replace(weigh=self._staged("observation", weigh, (size,)))

    def _conditioned(self, prior: Any, covariance: Any, t: Any, key: Any, row: Any) -> list[Any]:
        """A draw given the row, and the row's density: no blind draw meets an exact observation.

        The draw is one of the prior, moved by the Kalman gain times the error of a simulated row.
        """
        matrix, seen = at_time(self._linear.observation, t), ~jnp.isnan(row)
        spread = matrix @ covariance @ matrix.T + at_time(self._linear.observation_cov, t)
        gain = jnp.linalg.solve(without_missing(spread, seen), seen[:, None] * matrix @ covariance)
        first, second = jax.random.split(key)
        drawn = prior.sample(first)
        error = jnp.where(seen, row - self.observation(drawn, t).sample(second), 0)
        return [
            drawn + _times(gain.T, error),
            normal_marginal(_times(matrix, prior._mean), spread, row),
        ]


def dynamics_of(model: Any, proposal: Proposal | None = None) -> Dynamics:
    if isinstance(model, LinearGaussian):
        return LinearDynamics(model, proposal)
    if isinstance(model, StateSpace):
        return Dynamics(model, proposal)
    raise InputError(f"model must be a StateSpace or a LinearGaussian, not {type(model).__name__}.")
