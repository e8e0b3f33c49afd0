"""Whole fits through each constructor, against posteriors that are known exactly."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import deterministic, plate, sample
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints
from scipy import stats

from credibly import fit, from_density, from_likelihood, from_numpyro

# One parameter of each common support, on so few rows that a lost Jacobian would show.
PRIOR = {
    "mean": dist.Normal(1.0, 2.0),
    "rate": dist.Gamma(2.0, 1.0),
    "chance": dist.Beta(1.0, 2.0),
    "shares": dist.Dirichlet(np.array([1.0, 2.0, 1.0])),
}
DATA = {
    "height": np.array([0.3, 2.9, 1.4]),
    "count": np.array([0, 2, 1]),
    "success": np.array([0, 0, 1]),
    "choice": np.array([2, 0, 2]),
}


def likelihoods(params):
    return {
        "height": dist.Normal(params["mean"], 1.0),
        "count": dist.Poisson(params["rate"]),
        "success": dist.Bernoulli(params["chance"]),
        "choice": dist.Categorical(params["shares"]),
    }


def program(data):
    params = {name: sample(name, prior) for name, prior in PRIOR.items()}
    with plate("row", 3):
        for name, likelihood in likelihoods(params).items():
            sample(name, likelihood, obs=data[name])


def rows(params, data):
    return sum(d.log_prob(data[name]) for name, d in likelihoods(params).items())


def log_density(params):
    return rows(params, DATA).sum() + sum(d.log_prob(params[name]) for name, d in PRIOR.items())


MODELS = {
    "numpyro": lambda: from_numpyro(program, DATA),
    "likelihood": lambda: from_likelihood(rows, PRIOR, DATA),
    "density": lambda: from_density(
        log_density,
        {"mean": 0.0, "rate": 1.0, "chance": 0.5, "shares": np.full(3, 1 / 3)},
        {name: prior.support for name, prior in PRIOR.items()},
    ),
}


@pytest.mark.parametrize("constructor", MODELS)
def test_conjugate_posteriors(constructor, assert_moments):
    post = fit(MODELS[constructor](), draws=2500, seed=1)
    precision = 1 / 4 + 3
    exact = {
        "mean": stats.norm((1 / 4 + DATA["height"].sum()) / precision, precision**-0.5),
        "rate": stats.gamma(2 + 3, scale=1 / (1 + 3)),
        "chance": stats.beta(1 + 1, 2 + 2),
        "shares": stats.beta([2, 2, 3], [5, 5, 4]),
    }
    assert list(post.draws) == list(exact)
    for name, posterior in exact.items():
        assert_moments(post.draws[name], posterior.mean(), posterior.std())
    assert post.verdict.level == "good"


def test_an_improper_prior_on_a_dependent_support(assert_moments):
    def triangle():
        a = sample("a", dist.Uniform(0, 1))
        b = sample("b", dist.ImproperUniform(constraints.interval(0, 1 - a), (), ()))
        deterministic("rest", 1 - a - b)

    post = fit(from_numpyro(triangle), draws=2500)
    assert post.draws["rest"].min() > 0
    for name in ("a", "b", "rest"):
        assert_moments(post.draws[name], stats.beta.mean(1, 2), stats.beta.std(1, 2))


def test_a_random_walk_written_with_scan(assert_moments):
    y = np.array([0.5, -0.3, 1.8, 2.4, 1.1])

    def walk():
        def step(last, seen):
            state = sample("state", dist.Normal(last, 1.0))
            return state, sample("y", dist.Normal(state, 1.0), obs=seen)

        scan(step, jnp.zeros(()), y)

    steps = np.eye(5) - np.eye(5, k=-1)
    covariance = np.linalg.inv(steps.T @ steps + np.eye(5))
    draws = fit(from_numpyro(walk), draws=2000).draws["state"]
    assert_moments(draws, covariance @ y, np.sqrt(np.diag(covariance)))


def test_a_refit_sees_data_that_were_changed_in_place(assert_moments):
    def location(y):
        sample("y", dist.Normal(sample("mean", dist.Normal(0, 1)), 1), obs=y)

    y = np.array([0.3, 2.9, 1.4])
    model = from_numpyro(location, y)
    for _ in range(2):
        assert_moments(fit(model, draws=2000).draws["mean"], y.sum() / 4, 0.5)
        y += 3
