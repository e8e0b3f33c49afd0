"""The particle smoother and forecast, against exact answers."""

import numpy as np
import numpyro.distributions as dist
import pytest

from credibly.errors import CrediblyWarning, InputError
from credibly.statespace.general import StateSpace
from credibly.statespace.linear import LinearGaussian
from credibly.statespace.particle_stream import ParticleStream
from credibly.statespace.smoothing import particle_smoother
from tests.statespace import hidden, joint
from tests.statespace.hidden import COUNTS, LEVELS, assert_mean, level


def test_paths_have_the_joint_distribution_and_do_not_share_ancestors():
    y = np.tile(LEVELS, 5)
    mean, cov, _ = joint.conditioned(hidden.linear_level(), y[:, None])
    runs = [particle_smoother(level(), y, seed=seed) for seed in range(30)]
    assert_mean([run.mean for run in runs], mean[:40], 0.015)
    assert_mean([run.variance for run in runs], np.diag(cov)[:40], 0.015)
    assert_mean([np.diag(np.cov(run.draws.T), 1) for run in runs], np.diag(cov, 1)[:39], 0.015)
    assert min(run.ess[0] for run in runs) > 200  # tracing parents alone leaves about 20


@pytest.mark.slow
def test_a_discrete_state_is_smoothed_with_the_transition_of_each_time():
    runs = [particle_smoother(hidden.regimes(), COUNTS, seed=seed) for seed in range(30)]
    shares = [(run.draws[..., None] == np.arange(3)).mean(axis=0) for run in runs]
    chances = hidden.forward_backward(COUNTS)[1]
    assert_mean(np.array(shares)[:, chances > 0.01], chances[chances > 0.01], 0.01)


@pytest.mark.slow
def test_paths_keep_to_a_transition_with_no_noise_in_one_direction():
    trend = LinearGaussian([[1, 1], [0, 1]], [0, 0.2], [1, 0], 1, 0, 1)
    runs = [particle_smoother(trend, LEVELS, 4000, seed) for seed in range(20)]
    assert_mean([run.mean for run in runs], joint.smoothed(trend, LEVELS[:, None])[0], 0.02)
    paths = runs[0].draws
    np.testing.assert_allclose(paths[:, 1:, 0], paths[:, :-1].sum(axis=2), atol=1e-7)


@pytest.mark.slow
def test_paths_that_all_share_an_ancestor_are_warned_of():
    def transition(x, t):
        return dist.Normal(x * np.array([1, 0]), np.array([1e-9, 1]))

    model = StateSpace(dist.Normal(np.zeros(2)), transition, lambda x, t: dist.Normal(x[1], 0.5))
    with pytest.warns(CrediblyWarning, match="effective particles, at t = 0, 1"):
        particle_smoother(model, np.zeros(1500))


def test_a_history_that_would_not_fit_is_refused():
    with pytest.raises(InputError, match="smooth the series in parts"):
        particle_smoother(level(), np.zeros(100_000), 100_000)


def test_a_forecast_continues_the_times_and_leaves_the_filter_alone():
    chances = hidden.forward_backward(np.append(COUNTS, [np.nan] * 3))[0][-3:]
    streams = [ParticleStream(hidden.regimes(), seed=seed) for seed in [*range(15), 0]]
    for stream in streams:
        stream.extend(COUNTS)
    futures = [stream.forecast(3) for stream in streams[:-1]]
    assert_mean([states.mean(axis=0) for states, _ in futures], chances @ np.arange(3), 0.015)
    expected = (chances * hidden.RATES[-3:]).sum(axis=1, keepdims=True)
    assert_mean([rows.mean(axis=0) for _, rows in futures], expected, 0.06)
    for stream in (streams[0], streams[-1]):
        stream.extend([2])
    assert streams[0].log_likelihood == streams[-1].log_likelihood
    with pytest.raises(InputError, match=r"At t = 9, .* each step of a forecast"):
        streams[0].forecast(3)
