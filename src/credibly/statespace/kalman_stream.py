"""The Kalman filter part of the way through a series, and its exact forecast."""

from typing import Any

import numpy as np

from credibly.common.options import check_integer
from credibly.methods.numerics import stream
from credibly.statespace.forecasts import Forecast
from credibly.statespace.kalman import check_sound, in_window, run
from credibly.statespace.linear import LinearGaussian, check_fits, check_times, matrices_at
from credibly.statespace.recursion import Belief, rooted, updates
from credibly.statespace.roots import cov_of
from credibly.statespace.series import as_series
from credibly.statespace.swarm import as_key, check_room


def _filter(roots: LinearGaussian, series: Any) -> tuple[Belief, Any]:
    return updates(roots, series)[:2]


class KalmanStream:
    """The exact twin of `ParticleStream`. `draws` and `seed` serve only a forecast's paths."""

    def __init__(self, model: LinearGaussian, draws: int, seed: Any) -> None:
        check_integer("particles", draws, 1)
        self._roots, self._draws, self._seed = run(rooted, model), int(draws), int(as_key(seed))
        self._latest: Any = None
        self.time, self.log_likelihood = 0, np.float64(0)

    @property
    def mean(self) -> Any:
        return self._latest and self._latest.mean.copy()

    @property
    def cov(self) -> Any:
        return self._latest and cov_of(self._latest.root)

    def _through(self, series: Any) -> tuple[Belief, Any]:
        check_fits(self._roots, series)
        check_times(self._roots, self.time + len(series))
        mean, root = self._roots.initial_mean, self._roots.initial_cov
        if self._latest:
            transition, noise, *_ = matrices_at(self._roots, self.time)
            mean, wide = transition @ self._latest.mean, [transition @ self._latest.root, noise]
            root = np.linalg.qr(np.hstack(wide).T).R.T
        matrices = self._roots.tree_flatten()[0][:-2]
        ahead = LinearGaussian.tree_unflatten(None, [*matrices, mean, root])
        beliefs, log_likelihoods = in_window(_filter, ahead, series, self.time)
        check_sound(beliefs, log_likelihoods, self.time)
        return beliefs, log_likelihoods

    def extend(self, y: Any) -> None:
        (means, roots), log_likelihoods = self._through(as_series(y))
        self._latest = Belief(means[-1].copy(), roots[-1].copy())
        self.time += len(means)
        self.log_likelihood += log_likelihoods.sum()

    def forecast(self, steps: int) -> Forecast:
        check_integer("steps", steps, 1)
        seen, size = self._roots.observation.shape[-2:]
        check_room(int(steps) * (self._draws + size + seen) * (size + seen), "Take fewer steps.")
        (means, roots), _ = self._through(np.full((steps, seen), np.nan))
        times, rng = self.time + np.arange(steps), stream(self._seed, self.time)

        def noise(root: Any, *leading: int) -> Any:
            return rng.standard_normal((*leading, self._draws, root.shape[-1])) @ root.mT

        states = [means[0] + noise(roots[0])]
        for transition, root, *_ in (matrices_at(self._roots, time) for time in times[1:]):
            states.append(states[-1] @ transition.T + noise(root))
        *_, observation, root = matrices_at(self._roots, times)
        rows = np.array(states) @ observation.mT + noise(root, steps)
        mean, cov = (observation @ means[..., None])[..., 0], cov_of(observation @ roots)
        of_states: tuple[Any, Any, Any] = means, cov_of(roots), np.stack(states, axis=1)
        return Forecast(mean, cov + cov_of(root), rows.swapaxes(0, 1), *of_states, is_exact=True)
