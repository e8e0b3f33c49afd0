"""Hard geometry, far starts and the metric, each against a known answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import credibly as cb
from credibly.methods.mcmc.metric import Metric
from credibly.methods.mcmc.metric_fit import fit_metric


def random_metric(rng, size, rank):
    basis = np.linalg.qr(rng.normal(size=(size, size)))[0][:rank]
    return Metric(np.exp(rng.normal(size=size)), basis, np.exp(rng.normal(size=len(basis))))


@settings(max_examples=15)
@given(st.sampled_from([1, 5, 70]), st.integers(0, 64), st.integers(0, 2**32))
def test_the_metric_is_one_linear_map_on_host_and_device(size, rank, seed):
    rng = np.random.default_rng(seed)
    metric, (z, gradient) = random_metric(rng, size, rank), rng.normal(size=(2, size))
    matrix = metric.colour(np.eye(size))
    assert metric.log_volume == pytest.approx(np.linalg.slogdet(matrix)[1])
    np.testing.assert_allclose(metric.whiten(z @ matrix), z)
    np.testing.assert_allclose(metric.whiten_gradient(gradient), matrix @ gradient)
    np.testing.assert_allclose(metric.colour_gradient(matrix @ gradient), gradient)
    with jax.enable_x64():
        both = jax.jit(lambda map_: (map_.colour(z), map_.whiten_gradient(gradient)))
        np.testing.assert_allclose(both(metric.operator()), [z @ matrix, matrix @ gradient])


@given(st.integers(2, 20), st.integers(0, 2**32))
def test_a_gaussians_covariance_is_found_from_draws_anywhere(size, seed):
    rng = np.random.default_rng(seed)
    root = random_metric(rng, size, size).colour(np.eye(size))
    covariance = root.T @ root
    positions = rng.uniform(3, 9, (4, 2 * size, size)) @ root
    gradients = -positions @ np.linalg.inv(covariance)
    metric = fit_metric(positions, gradients, Metric.diagonal(np.ones(size)), work=100)
    stretches = np.linalg.svd(metric.whiten(root), compute_uv=False)
    assert stretches.max() / stretches.min() < 1.5


@pytest.mark.parametrize("size", [12, 150])
def test_wild_scales_and_correlations_cost_few_gradients(rng, assert_moments, size):
    basis = np.linalg.qr(rng.normal(size=(size, 3)))[0].T
    metric = Metric(np.logspace(-4, 4, size), basis, np.array([30, 0.03, 0.01]))
    root = metric.colour(np.eye(size))
    mean, inverse = 20 * rng.normal(size=size) @ root, np.linalg.inv(root)
    model = cb.from_density(
        lambda p: -jnp.sum(((p["x"] - mean) @ inverse) ** 2) / 2, {"x": np.zeros(size)}
    )
    posterior = cb.fit(model)
    assert_moments(posterior.draws["x"], mean, np.linalg.norm(root, axis=0))
    assert posterior.to_datatree()["sample_stats"]["n_steps"].mean() < 70


@pytest.mark.parametrize("seed", range(3))
def test_a_long_non_centred_series_matches_quadrature(assert_moments, seed):
    rng, steps = np.random.default_rng(1), 200
    y = np.cumsum(rng.normal(0, 0.2, steps)) + rng.normal(size=steps)

    def log_density(p):
        path = jnp.exp(p["log_step"]) * jnp.cumsum(p["z"])
        return -(p["log_step"] ** 2 + p["z"] @ p["z"] + jnp.sum((y - path) ** 2)) / 2

    values, vectors = np.linalg.eigh(np.minimum.outer(*[np.arange(1.0, steps + 1)] * 2))
    grid = np.linspace(-5, 1, 601)
    sds = np.sqrt(1 + np.exp(2 * grid)[:, None] * values)
    log_weights = stats.norm.logpdf(y @ vectors, 0, sds).sum(axis=1) - grid**2 / 2
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(grid, weights=weights)
    sd = np.average((grid - mean) ** 2, weights=weights) ** 0.5

    model = cb.from_density(log_density, {"log_step": 0.0, "z": np.zeros(steps)})
    assert_moments(cb.fit(model, seed=seed).draws["log_step"], mean, sd)


def test_a_start_is_found_far_from_the_given_one(assert_moments):
    def log_density(p):
        return jnp.where(p["x"] > 5, -((p["x"] - 15) ** 2) / 2, -jnp.inf)

    assert_moments(cb.fit(cb.from_density(log_density, {"x": 0.0})).draws["x"], 15, 1)
