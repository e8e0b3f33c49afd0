"""Whole fits, against posteriors that are known without sampling."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import special, stats

import credibly as cb

FLAT = dist.ImproperUniform(constraints.real, (), ())
SEPARATED = {"x": np.linspace(-1, 2, 20), "y": np.linspace(-1, 2, 20) > 0.2}


def moments(grid, log_density):
    weights = special.softmax(log_density)
    mean = np.sum(weights * grid)
    return mean, np.sqrt(np.sum(weights * (grid - mean) ** 2))


def logistic_posterior(x, y, intercept, slope, log_prior):
    eta = intercept[..., None] + slope[..., None] * x
    return special.log_expit(np.where(y, eta, -eta)).sum(axis=-1) + log_prior


def test_a_linear_model_under_flat_priors_has_its_closed_form(frame, assert_moments):
    positive = dist.ImproperUniform(constraints.positive, (), ())
    priors = {"Intercept": FLAT, "x": FLAT, "z": FLAT, "sigma": positive}
    posterior = cb.fit(cb.from_formula("y ~ x + z", frame, priors=priors), draws=1000, seed=1)

    design = np.column_stack([np.ones(len(frame)), frame.x, frame.z])
    estimate, (squares,), *_ = np.linalg.lstsq(design, frame.y)
    variance = stats.invgamma((len(frame) - 4) / 2, scale=squares / 2)
    sds = np.sqrt(variance.mean() * np.diag(np.linalg.inv(design.T @ design)))
    for name, mean, sd in zip(["Intercept", "x", "z"], estimate, sds, strict=True):
        assert_moments(posterior.draws[name], mean, sd)
    assert_moments(posterior.draws["sigma"] ** 2, variance.mean(), variance.std())
    assert list(posterior.draws) == ["Intercept", "x", "z", "sigma"]
    assert posterior.verdict.level == "good"


def test_a_bound_that_the_data_press_against(frame, assert_moments):
    priors = {"Intercept": dist.Normal(0, 3), "x": dist.TruncatedNormal(0, 1, high=0.2)}
    model = cb.from_formula("sold ~ x", frame, "bernoulli", priors=priors)
    draws = cb.fit(model, draws=1000, seed=2).draws

    a, b = np.meshgrid(np.linspace(-4, 4, 150), 0.2 - (np.arange(400) + 0.5) / 400)
    log_prior = stats.norm.logpdf(a, 0, 3) + stats.norm.logpdf(b)
    exact = logistic_posterior(frame.x.to_numpy(), frame.sold.to_numpy(), a, b, log_prior)
    assert draws["x"].max() < 0.2
    assert_moments(draws["Intercept"], *moments(a, exact))
    assert_moments(draws["x"], *moments(b, exact))


def test_perfect_separation_is_held_by_the_default_priors(assert_moments):
    x, y = SEPARATED["x"], SEPARATED["y"]
    posterior = cb.fit(cb.from_formula("y ~ x", SEPARATED, "bernoulli"), draws=1000, seed=3)

    a, b = np.meshgrid(np.linspace(-10, 8, 200), np.linspace(-2, 20, 200))
    log_prior = stats.norm.logpdf(a + b * x.mean(), 0, 2.5) + stats.norm.logpdf(b, 0, 2.5 / x.std())
    exact = logistic_posterior(x, y, a, b, log_prior)
    assert_moments(posterior.draws["Intercept"], *moments(a, exact))
    assert_moments(posterior.draws["x"], *moments(b, exact))


@pytest.mark.slow
def test_perfect_separation_under_flat_priors_is_not_called_good():
    model = cb.from_formula("y ~ x", SEPARATED, "bernoulli", priors={"Intercept": FLAT, "x": FLAT})
    with pytest.warns(cb.CrediblyWarning, match="The verdict is"):
        posterior = cb.fit(model, draws=500, seed=4)
    assert posterior.verdict.level in ("doubtful", "bad")
