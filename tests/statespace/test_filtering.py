"""The particle filter, against exact filters."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

from credibly.compiler import xla
from credibly.errors import CrediblyWarning, InputError
from credibly.statespace.filtering import log_estimate, particle_filter
from credibly.statespace.general import StateSpace
from credibly.statespace.linear import LinearGaussian
from credibly.statespace.particle_stream import ParticleStream
from tests.statespace import hidden, joint
from tests.statespace.hidden import COUNTS, LEVELS, assert_mean, level

slow = pytest.mark.slow
TILTED = LinearGaussian(
    [[0.7, 0.3], [-0.2, 0.6]], [[0.5, 0.2], [0.2, 0.4]], [[1, 0.5], [0, 1]],
    [[1.5, 0.9], [0.9, 1.2]], [0.3, -0.2], [[1, 0.3], [0.3, 0.8]],
)  # fmt: skip
PAIRS = np.column_stack([LEVELS, [np.nan, np.nan, 0.5, 1.2, np.nan, -0.4, 0.8, 0.1]])


def exact(model, y):
    return joint.conditioned(model, np.reshape(y, (len(y), -1)))[2]


def assert_unbiased(model, y, log_likelihood, **options):
    """With so few particles, any bias of the order of 1 / particles would be plain."""
    runs = jax.vmap(lambda seed: particle_filter(model, y, 6, seed, **options).log_likelihood)
    assert_mean(np.exp(np.asarray(jax.jit(runs)(np.arange(40_000))) - log_likelihood), 1, 0.02)


def towards(x, t, y):
    return dist.Normal(0.5 * x + 0.4 * y, 0.8)


@pytest.mark.parametrize(
    "options",
    [
        {"proposal": towards},
        pytest.param({}, marks=slow),
        pytest.param({"resample_below": 0}, marks=slow),
        pytest.param({"resample_below": 1}, marks=slow),
    ],
)
def test_the_likelihood_is_unbiased_whichever_steps_resample(options):
    assert_unbiased(level(), LEVELS, exact(hidden.linear_level(), LEVELS), **options)


@slow
@pytest.mark.parametrize("proposal", [None, lambda state, t: dist.Categorical(np.ones(3) / 3)])
def test_the_likelihood_of_a_discrete_state_is_unbiased(proposal):
    truth = hidden.forward_backward(COUNTS)[2]
    assert_unbiased(hidden.regimes(), COUNTS, truth, proposal=proposal)


@slow
@pytest.mark.parametrize("kind", [hidden.general, lambda linear: linear])
def test_the_likelihood_of_rows_that_are_partly_missing_is_unbiased(kind):
    assert_unbiased(kind(TILTED), PAIRS, exact(TILTED, PAIRS))


@slow
@pytest.mark.parametrize("ranks", [(1, 2, 1), (3, 0, 3), (2, 1, 3)])
def test_covariances_may_be_singular_and_vary(ranks, rng):
    model = joint.random_model(rng, ranks=ranks, times=5)
    y = rng.multivariate_normal(*joint.joint(model, 5))[-10:].reshape(5, 2)
    y[1, 0] = y[3] = np.nan
    means, _, log_likelihood = joint.smoothed(model, y)
    runs = [particle_filter(model, y, 20_000, seed) for seed in range(30)]
    assert_mean([np.exp(run.log_likelihood - log_likelihood) for run in runs], 1, 0.03)
    assert_mean([run.mean[-1] for run in runs], means[-1], 0.03)


def test_moments_are_those_of_the_exact_filter():
    runs = [particle_filter(level(), LEVELS, seed=seed) for seed in range(40)]
    truth = [joint.smoothed(hidden.linear_level(), LEVELS[: t + 1, None]) for t in range(8)]
    assert_mean([run.mean for run in runs], [means[-1, 0] for means, *_ in truth], 0.01)
    assert_mean([run.variance for run in runs], [covs[-1, 0, 0] for _, covs, _ in truth], 0.01)
    assert_mean([np.exp(run.log_likelihood - truth[-1][2]) for run in runs], 1, 0.02)
    # The share of effective particles tends to E[w]^2 / E[w^2].
    scale, shift = np.array([0.81, 0.405]) + 1.25**2, LEVELS[0] - 0.4
    first, second = np.exp(-(shift**2) / 2 / scale) / np.sqrt(2 * np.pi * scale)
    assert_mean([run.ess[0] for run in runs], 1000 * first**2 / second * 1.8 * np.pi**0.5, 3)


def test_a_discrete_state_and_t_index_numpy_arrays():
    chances, _, log_likelihood = hidden.forward_backward(COUNTS)
    runs = [particle_filter(hidden.regimes(), COUNTS, seed=seed) for seed in range(20)]
    assert_mean([run.mean for run in runs], chances @ np.arange(3), 0.01)
    assert_mean([np.exp(run.log_likelihood - log_likelihood) for run in runs], 1, 0.03)
    assert type(hidden.MOVES) is np.ndarray
    with pytest.raises(InputError, match="At t = 9, transition reads past the end"):
        particle_filter(hidden.regimes(), np.ones(10))


@pytest.mark.slow
def test_a_state_space_and_its_linear_twin_weigh_a_partial_row_alike():
    found, twin = (particle_filter(model, PAIRS) for model in (hidden.general(TILTED), TILTED))
    assert found.mean.shape == twin.mean.shape == (8, 2)
    # Over seeds, either has an sd of 0.04.
    for result in (found, twin):
        assert result.log_likelihood == pytest.approx(exact(TILTED, PAIRS), abs=0.2)


def test_other_numbers_and_lengths_need_no_new_program_and_get_no_stale_one():
    memory = np.array(0.8)
    model, first = level(memory), particle_filter(level(), LEVELS)
    assert particle_filter(model, LEVELS[:, None].tolist()).mean == pytest.approx(first.mean)
    programs = set(xla._programs)
    memory[...] = -0.6
    found = particle_filter(model, np.tile(LEVELS, 20))
    means, covs, _ = joint.smoothed(hidden.linear_level(-0.6), np.tile(LEVELS, 20)[:, None])
    error = np.sqrt(covs[-1, 0, 0] / found.ess[-1])
    assert found.mean[-1] == pytest.approx(means[-1, 0], abs=4.5 * error)
    assert found.mean[1] == pytest.approx(-0.75 * first.mean[1], abs=0.1)  # a missing row
    assert set(xla._programs) == programs
    assert not jax.config.jax_enable_x64


def test_one_row_at_a_time_gives_the_same_numbers():
    y, stream = np.tile(LEVELS, 20), ParticleStream(level(), seed=3)
    whole = particle_filter(level(), y, seed=3)
    for t, row in enumerate(y):
        stream.extend([row])
        assert [stream.mean, stream.ess] == pytest.approx([whole.mean[t], whole.ess[t]], rel=1e-12)
    assert stream.cov[0, 0] == pytest.approx(whole.variance[-1])
    assert stream.log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-12)
    assert particle_filter(level(), y, seed=4).log_likelihood != whole.log_likelihood


def test_a_stream_reads_a_covariate_as_it_is_when_its_row_comes():
    push = np.zeros(3)
    model = StateSpace(dist.Delta(0.0), lambda x, t: dist.Delta(x + push[t]), level().observation)
    stream = ParticleStream(model, 2)
    for t in range(3):
        push[t] = t
        stream.extend([0.0])
    assert stream.mean == 3
    with pytest.raises(InputError, match="At t = 3"):
        stream.extend([0.0])
    push = np.append(push, 10)
    stream.extend([0.0])
    assert stream.mean == 13


def test_failures_name_their_time():
    def squared(x, t):
        return dist.Normal(x * x, x * x)

    model = StateSpace(level().initial, level().transition, lambda x, t: dist.Exponential(x))
    with pytest.warns(CrediblyWarning, match=r"NaN or infinite, at t = 0 and 2,"):
        particle_filter(model, [1, np.nan, 1])
    stream = ParticleStream(model)
    stream.extend(np.full(130, np.nan))
    with pytest.raises(InputError, match=r"At t = 131 .* weight 0: none can give the .* -1"):
        stream.extend([np.nan, -1])
    assert (stream.time, stream.log_likelihood) == (130, pytest.approx(0, abs=1e-10))
    with pytest.warns(CrediblyWarning, match="collapsed at t = 2:"):
        particle_filter(level(), [0, np.nan, 40])
    with pytest.raises(InputError, match=r"At t = 3 .* states are NaN or infinite"):
        particle_filter(level(1e150), [0, *[np.nan] * 4])
    with pytest.raises(InputError, match=r"At t = 1 .* every weight is NaN"):
        particle_filter(StateSpace(model.initial, level(1e300).transition, squared), [np.nan, 1.0])


def test_the_traced_estimate_is_the_filters_own_and_keeps_no_history(compile_quickly, x64):
    key = jax.random.key(5)
    estimate = compile_quickly(lambda memory: log_estimate(level(memory), LEVELS, key, 1000), 0.8)
    found = particle_filter(level(), LEVELS, seed=key).log_likelihood
    assert float(estimate(0.8)) == pytest.approx(found, rel=1e-10)
    assert estimate(1e300) == estimate(np.nan) == -np.inf
    long = jax.make_jaxpr(lambda memory: log_estimate(level(memory), np.ones(777), key, 55))(0.8)
    assert "[777,1]" in str(long)
    assert "777,55" not in str(long)
    with pytest.raises(InputError, match="no useful gradient"):
        jax.grad(lambda memory: log_estimate(level(memory), LEVELS, key, 10))(0.8)


def normal(x, t):
    return dist.Normal(x, 1.0)


@pytest.mark.parametrize(
    ("parts", "y", "message"),
    [
        ({}, PAIRS, r"shape \(\), and a row of y has size 2"),
        ({"initial": dist.Normal(np.zeros(2))}, LEVELS, r"shape \(2,\), and a row of y has size 1"),
        ({"transition": lambda x, t: normal(x + np.zeros(2), t)}, LEVELS, "by initial a state"),
        ({"observation": lambda x, t: normal(x + np.zeros((2, 2)), t)}, PAIRS, r"shape \(2, 2\)"),
        ({"transition": lambda x, t: x}, LEVELS, "must return a NumPyro distribution"),
        ({"transition": lambda x: x}, LEVELS, r"must take \(state, t\)"),
        ({"transition": dist.Normal()}, LEVELS, "must be a function that returns"),
        ({"initial": 0.0}, LEVELS, "give Delta"),
        ({"transition": lambda x, t: normal(x if t else 0, t)}, LEVELS, "jnp.where in place"),
        ({"observation": lambda x, t: dist.Dirichlet(jnp.exp(x + np.ones(2)))}, PAIRS, "partly"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(parts, y, message):
    parts = {"initial": dist.Normal(), "transition": normal, "observation": normal} | parts
    with pytest.raises(InputError, match=message):
        particle_filter(StateSpace(**parts), y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "level"}, "StateSpace or a LinearGaussian"),
        ({"particles": 0}, "particles must"),
        ({"particles": 10**10}, "GiB"),
        ({"seed": 0.5}, "seed must"),
        ({"resample_below": 500}, "share of the particles"),
        ({"proposal": lambda x, t, y: normal(x + np.zeros(2), t)}, "proposal returns"),
        ({"model": LinearGaussian(1, 0, 1, 1, 0, 1), "proposal": towards}, "singular"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        particle_filter(**{"model": level(), "y": LEVELS} | options)
