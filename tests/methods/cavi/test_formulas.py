import numpy as np
import pytest
from scipy import special, stats

import credibly as cb

SDS = np.exp(np.linspace(-7, 4, 2000))


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    g, x = np.arange(48) % 6, rng.normal(size=48)
    y = 1 + 2 * x + rng.normal(size=6)[g] + rng.normal(size=48)
    return {"y": y, "x": x - x.mean(), "g": g, "t": np.arange(48) // 4}


def free_form(count, squares, prior):
    """On `SDS`, the best factor for the sd of so many normal values; and the log of its mass."""
    heights = prior.logpdf(SDS) + np.log(SDS * np.log(SDS[1] / SDS[0]))
    heights += -count * np.log(SDS * (2 * np.pi) ** 0.5) - squares / (2 * SDS**2)
    return special.softmax(heights), special.logsumexp(heights)


def moments(shares, grid):
    return shares @ grid, (shares @ grid**2 - (shares @ grid) ** 2) ** 0.5


def test_scales_keep_their_priors_and_get_the_factors_of_a_dense_derivation(table, assert_moments):
    y, design = table["y"], np.column_stack([np.ones(48), table["x"], np.eye(6)[table["g"]]])
    noise = effects = 1.0
    for _ in range(300):
        covariance = np.linalg.inv(noise * design.T @ design + np.diag([1 / 9] * 2 + [effects] * 6))
        mean = noise * covariance @ design.T @ y
        squares = mean**2 + np.diag(covariance)
        misfit = np.sum((y - design @ mean) ** 2) + np.trace(design @ covariance @ design.T)
        of_noise, first = free_form(48, misfit, stats.expon(scale=0.2))
        of_effects, second = free_form(6, squares[2:].sum(), stats.halfcauchy(scale=0.5))
        noise, effects = of_noise @ SDS**-2, of_effects @ SDS**-2
    bound = first + second + stats.multivariate_normal(mean, covariance).entropy()
    bound += stats.norm.logpdf(squares[:2] ** 0.5, 0, 3).sum()

    priors = {"Intercept": "Normal(0, 3)", "x": "Normal(0, 3)"}
    priors |= {"sigma": "Exponential(5)", "1|g_sigma": "HalfCauchy(0.5)"}
    model = cb.from_formula("y ~ x + (1 | g)", table, priors=priors)
    posterior = cb.fit(model, "cavi", check=False, draws=20_000)
    assert posterior.log_evidence == pytest.approx(bound, abs=1e-3)
    assert np.diff(posterior._result.record["elbo"]).min() > -1e-9
    assert_moments(posterior.draws["sigma"], *moments(of_noise, SDS))
    assert_moments(posterior.draws["1|g_sigma"], *moments(of_effects, SDS))
    assert_moments(posterior.draws["1|g"], mean[2:], np.diag(covariance)[2:] ** 0.5)


def test_a_coefficient_keeps_a_prior_that_is_not_normal(table, assert_moments):
    """With no other coefficient, its factor and that of sigma are the exact posterior."""
    priors = {"x": "Laplace(0, 0.2)", "sigma": "HalfNormal(2)"}
    model = cb.from_formula("y ~ 0 + x", table, priors=priors)
    posterior = cb.fit(model, "cavi", check=False, batch_size=10)
    slopes = np.linspace(-1, 4, 500)
    squares = ((table["y"] - slopes[:, None] * table["x"]) ** 2).sum(axis=1)
    heights = [free_form(48, s, stats.halfnorm(scale=2))[1] for s in squares[::2]]
    heights += stats.laplace.logpdf(slopes[::2], 0, 0.2) + np.log(slopes[2] - slopes[0])
    assert posterior.log_evidence == pytest.approx(special.logsumexp(heights), abs=1e-3)
    assert_moments(posterior.draws["x"], *moments(special.softmax(heights), slopes[::2]))
    assert "batch_size changed nothing" in str(posterior.verdict)


def test_a_plain_regression_is_judged_good(table):
    assert cb.fit(cb.from_formula("y ~ x", table), "cavi").verdict.level == "good"


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula", ["y ~ x + (x | g)", "y ~ x + rw2(t)", "y ~ ar1(t)", "y ~ gp(x)"]
)
def test_the_bound_rises_to_a_little_below_the_evidence(formula, table):
    model = cb.from_formula(formula, table)
    posterior = cb.fit(model, "cavi", check=False)
    assert np.diff(posterior._result.record["elbo"]).min() > -1e-8
    assert 0 < cb.fit(model, "inla", check=False).log_evidence - posterior.log_evidence < 8


def test_other_models_are_refused_with_the_methods_that_fit(table):
    counts = cb.from_formula("t ~ x", table, "poisson")
    with pytest.raises(cb.InputError, match=r"only the gaussian.*These can: .*'inla'"):
        cb.fit(counts, "cavi")
    with pytest.raises(cb.InputError, match=r"from_nodes.*These can: 'nuts'"):
        cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}), "cavi")
