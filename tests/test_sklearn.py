"""The estimators: scikit-learn's own checks, and posteriors found another way."""

import pickle
import subprocess
import sys
from unittest import SkipTest

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import credibly as cb
from credibly.compiler import xla
from credibly.sklearn import BayesianClassifier, BayesianRegressor


@pytest.mark.slow
@parametrize_with_checks([BayesianRegressor(), BayesianClassifier()])
def test_the_checks_of_scikit_learn(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    try:
        check(estimator)
    except SkipTest as reason:
        pytest.fail(f"The check was skipped: {reason}")


def weights_of(log_densities):
    weights = np.exp(log_densities - log_densities.max())
    return weights / weights.sum()


def moments(weights, values):
    mean = np.tensordot(weights, values, weights.ndim)
    return mean, np.sqrt(np.tensordot(weights, (values - mean) ** 2, weights.ndim))


def awkward(rng, rows, columns):
    """In mixed units, with a constant column, and one that two others determine."""
    x = rng.normal(3, 1, (rows, columns)) * np.geomspace(0.01, 100, columns)
    x[:, 1], x[:, 2] = 7.0, 100 * x[:, 0] - x[:, 3] / x[:, 3].std()
    return x, 5 + 200 * x[:, 0] + rng.normal(size=rows)


def as_a_process(x, y, new, widths, sigmas):
    """The gaussian model as a covariance between rows, on a grid of its two scales.

    Returns their weights, and the conditional mean and variance of the mean at each `new` row.
    """
    varies, unit = x.std(axis=0) > 0, y.std(ddof=1)
    z = ((np.vstack([x, new]) - x.mean(axis=0))[:, varies]) / x.std(axis=0)[varies]
    cov = widths[:, None, None, None] ** 2 * (z @ z.T) + (2.5 * unit) ** 2
    rows, misses = len(x), y - y.mean()
    seen = cov[..., :rows, :rows] + sigmas[:, None, None] ** 2 * np.eye(rows)
    inverse, across = np.linalg.inv(seen), cov[..., rows:, :rows]
    log_density = -(np.linalg.slogdet(seen)[1] + misses @ inverse @ misses) / 2
    log_density += stats.halfnorm(scale=2.5 * unit).logpdf(widths)[:, None] - sigmas / unit
    variance = cov[..., rows:, rows:] - across @ inverse @ across.swapaxes(-1, -2)
    weights = weights_of(log_density + np.log(np.outer(widths, sigmas)))  # the grids are geometric
    return weights, y.mean() + across @ inverse @ misses, variance.diagonal(0, -1, -2)


@pytest.mark.parametrize("shape", [(30, 5), pytest.param((12, 25), marks=pytest.mark.slow)])
def test_constant_collinear_and_wide_features_against_quadrature(shape, rng, assert_moments):
    x, y = awkward(rng, *shape)
    new = rng.normal(x.mean(axis=0), 2 * x.std(axis=0), (3, shape[1]))  # off the fitted plane
    widths, sigmas = np.geomspace(0.002, 20, 70), np.geomspace(0.002, 15, 90)
    weights, means, variances = as_a_process(x, y, new, widths, sigmas)
    mean, between = moments(weights, means)
    sd = np.sqrt(between**2 + np.tensordot(weights, variances))

    fitted = BayesianRegressor(method=cb.NUTS(draws=2500)).fit(x, y)
    posterior = fitted.posterior_
    assert fitted.verdict_.level == "good"
    assert fitted.coef_[1] == 0
    assert_moments(posterior.predict(new, kind="mean"), mean, sd)
    assert_moments(posterior.draws["sigma"], *moments(weights.sum(axis=0), sigmas))
    assert_moments(posterior.draws["beta_sigma"], *moments(weights.sum(axis=1), widths))

    # 4.5 Monte Carlo errors of 4,000 draws: of a mean, an sd with heavy tails, and a tail's share.
    predicted, spread = fitted.predict(new, return_std=True)
    assert np.abs((predicted - mean) / sd).max() < 0.07
    assert spread == pytest.approx(np.sqrt(sd**2 + weights.sum(axis=0) @ sigmas**2), rel=0.08)
    for kind, noise in (("mean", 0), ("response", sigmas[:, None] ** 2)):
        limits = np.array(fitted.predict_interval(new, 0.8, kind=kind))[:, None, None]
        below = np.einsum(
            "ws,lwsr->lr", weights, stats.norm.cdf(limits, means, (variances + noise) ** 0.5)
        )
        assert np.abs(below - [[0.1], [0.9]]).max() < 4.5 * np.sqrt(0.09 / 4000)


def test_two_classes_against_quadrature(rng, assert_moments):
    x = rng.normal(10, 3, (40, 1))
    y = np.where(rng.random(40) < special.expit((x[:, 0] - 11) / 2), "yes", "no")
    level, slope = np.meshgrid(np.linspace(-4, 3, 140), np.linspace(-2, 7, 400), indexing="ij")
    widths = np.geomspace(1e-3, 15, 300)
    scales = stats.halfnorm(scale=2.5).pdf(widths) * widths
    prior = np.log(stats.norm.pdf(slope[:1, :, None], 0, widths) @ scales) - level**2 / 12.5

    def log_odds(at):
        return level[..., None] + slope[..., None] * (at - x.mean()) / x.std()

    signs = np.where(y == "yes", 1, -1)
    weights = weights_of(prior + special.log_expit(signs * log_odds(x[:, 0])).sum(axis=-1))
    new = np.array([[4.0], [12.0]])
    share, sd = moments(weights, special.expit(log_odds(new[:, 0])))

    fitted = BayesianClassifier().fit(x, y)
    draws = fitted.posterior_.draws
    assert_moments(draws["beta"], *moments(weights, slope / x.std()))
    assert_moments(draws["Intercept"], *moments(weights, log_odds(0.0)))
    assert fitted.coef_ == pytest.approx(draws["beta"].mean(axis=(0, 1)))
    assert np.abs((fitted.predict_proba(new)[:, 1] - share) / sd).max() < 4.5 / np.sqrt(1000)
    assert fitted.predict(new).tolist() == ["no", "yes"]
    for limit, wanted in zip(fitted.predict_interval(new), (0.05, 0.95), strict=True):
        below = np.tensordot(weights, special.expit(log_odds(new[:, 0])) < limit[:, 1])
        assert np.abs(below - wanted).max() < 4.5 * np.sqrt(0.0475 / 1000)


@pytest.mark.slow
def test_three_classes_against_importance_sampling(rng, assert_moments):
    """With an independent normal weight for every class, which singles none out."""
    x, y = rng.normal(size=(15, 2)), np.array([0] * 3 + [1] * 5 + [2] * 7)
    x[:, 0] += y
    z = np.column_stack([(x - x.mean(axis=0)) / x.std(axis=0), np.ones(15)])
    drawn = rng.normal(size=(700_000, 3, 3)) * np.array([0.7, 0.7, 2.5])[:, None] / np.sqrt(2)
    weights = weights_of(special.log_softmax(z @ drawn, axis=-1)[:, range(15), y].sum(axis=1))
    assert 1 / np.sum(weights**2) > 10_000
    slopes = drawn[:, :2] / x.std(axis=0)[:, None]

    fitted = BayesianClassifier(priors={"beta_sigma": 0.7}).fit(x, y)
    against_first = moments(weights, slopes[..., 1:] - slopes[..., :1])
    assert_moments(fitted.posterior_.draws["beta"], *against_first)
    mean, sd = moments(weights, slopes - slopes.mean(axis=-1, keepdims=True))
    assert np.abs((fitted.coef_.T - mean) / sd).max() < 4.5 / np.sqrt(1000)
    mean, sd = moments(weights, special.softmax(z[:2] @ drawn, axis=-1))
    assert np.abs((fitted.predict_proba(x[:2]) - mean) / sd).max() < 4.5 / np.sqrt(1000)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "fixed", "given"),
    [
        ("poisson", {}, lambda eta: stats.poisson(np.exp(eta))),
        ("negative_binomial", {"shape": 3}, lambda eta: stats.nbinom(3, 3 / (3 + np.exp(eta)))),
        ("gamma", {"shape": 3}, lambda eta: stats.gamma(3, scale=np.exp(eta) / 3)),
        ("student", {"nu": 400, "sigma": 2}, lambda eta: stats.t(400, eta, 2)),
    ],
)
def test_each_family_against_quadrature(family, fixed, given, rng, assert_moments):
    x = rng.normal(size=(20, 1))
    y = given(1 + 0.5 * x[:, 0]).rvs(random_state=rng)
    middle, unit = (y.mean(), y.std(ddof=1)) if family == "student" else (np.log(y.mean()), 1)
    level, slope = np.meshgrid(*[np.linspace(-2.5, 3.5, 120)] * 2, indexing="ij")
    eta = level[..., None] + slope[..., None] * stats.zscore(x[:, 0])
    rows = given(eta).logpdf(y) if family in ("gamma", "student") else given(eta).logpmf(y)
    prior = stats.norm(middle, 2.5 * unit).logpdf(level) + stats.norm(0, 0.4).logpdf(slope)
    weights = weights_of(prior + rows.sum(axis=-1))

    fitted = BayesianRegressor(family, priors={"beta_sigma": 0.4, **fixed}).fit(x, y)
    assert_moments(fitted.posterior_.draws["beta"], *moments(weights, slope / x.std()))
    mean, sd = moments(weights, given(eta[..., :2]).mean())
    predicted, spread = fitted.predict(x[:2], return_std=True)
    assert np.abs((predicted - mean) / sd).max() < 4.5 / np.sqrt(1000)
    noise = np.tensordot(weights, given(eta[..., :2]).var())
    assert spread == pytest.approx(np.sqrt(sd**2 + noise), rel=0.03)


@pytest.mark.slow
def test_one_wild_value_does_not_widen_the_noise_of_a_student(rng, assert_moments):
    y = np.append(rng.normal(0, 0.1, 59), 9_999_999)
    level, sigma = np.meshgrid(np.linspace(-0.1, 0.1, 100), np.linspace(0.03, 0.2, 100))
    rows = stats.t(3, level[..., None], sigma[..., None]).logpdf(y)
    weights = weights_of(rows.sum(axis=-1))  # priors as wide as sd(y) are flat here

    fitted = BayesianRegressor("student", priors={"nu": 3, "beta_sigma": 1})
    draws = fitted.fit(np.ones((60, 1)), y).posterior_.draws
    assert_moments(draws["sigma"], *moments(weights, sigma))
    assert_moments(draws["Intercept"], *moments(weights, level))


@pytest.mark.slow
def test_a_student_samples_noise_far_under_the_sd_of_y(rng, assert_moments):
    x = rng.normal(size=60)
    y = np.append(x[:-1] + rng.normal(0, 1e-3, 59), 1e4)
    near = np.linspace(-1e-3, 1e-3, 41)
    level, slope, sigma = np.meshgrid(near, 1 + near, np.linspace(3e-4, 2e-3, 41))
    rows = stats.t(3, level[..., None] + slope[..., None] * x, sigma[..., None]).logpdf(y)
    weights = weights_of(rows.sum(axis=-1))  # all priors are flat over so narrow a range

    fitted = BayesianRegressor("student", priors={"nu": 3}).fit(x[:, None], y)
    assert fitted.verdict_.level == "good"
    assert_moments(fitted.posterior_.draws["beta"], *moments(weights, slope))
    assert_moments(fitted.posterior_.draws["sigma"], *moments(weights, sigma))


def test_a_mode_predicts_but_gives_no_interval_or_sd(rng):
    x = rng.normal(size=(30, 1))
    y = x[:, 0] + rng.normal(size=30)
    options = {"method": "map", "priors": {"beta_sigma": 1e3}}
    regressor = BayesianRegressor(**options).fit(x, y)
    classifier = BayesianClassifier(**options).fit(x, y > 0)
    assert regressor.predict(x) == pytest.approx(np.poly1d(np.polyfit(*x.T, y, 1))(*x.T), abs=1e-3)
    for ask in (
        regressor.predict_interval,
        classifier.predict_interval,
        lambda rows: regressor.predict(rows, return_std=True),
    ):
        with pytest.raises(cb.InputError, match="needs many draws, and this fit by 'map' has one"):
            ask(x)


@pytest.fixture
def table(rng):
    x, y = awkward(rng, 30, 5)
    return pd.DataFrame(x, columns=["age", "unit", "sum", "body mass", "sigma"]), y


def test_a_frame_names_the_slopes_and_the_posterior_survives_pickling(table):
    frame, y = table
    fitted = pickle.loads(pickle.dumps(BayesianRegressor().fit(frame, y)))
    summary = fitted.posterior_.summary()
    assert summary.loc[[f"beta[{name}]" for name in frame], "mean"].tolist() == pytest.approx(
        fitted.coef_
    )
    means = fitted.posterior_.predict(frame[frame.columns[::-1]], kind="mean").mean(axis=(0, 1))
    assert fitted.predict(frame) == pytest.approx(means)
    assert fitted.posterior_.critique() == []
    whole, part = (np.array(fitted.predict_interval(rows)) for rows in (frame, frame[7:9]))
    assert whole[:, 7:9] == pytest.approx(part)
    with pytest.raises(ValueError, match="feature names"):
        fitted.predict(frame[frame.columns[::-1]])


def test_the_seed_decides_the_fit_and_a_poor_verdict_warns(table):
    with pytest.warns(cb.CrediblyWarning, match="The verdict is"):
        first, again, other, drawn = (
            BayesianRegressor(method=cb.NUTS(draws=10), random_state=seed).fit(*table)
            for seed in (1, 1, 2, np.random.RandomState(0))
        )
    assert first.verdict_.level != "good"
    assert drawn.intercept_ != first.intercept_ == again.intercept_ != other.intercept_


@pytest.mark.slow
@pytest.mark.parametrize("method", ["laplace", "vi", "smc", "pathfinder", "chees", "map"])
def test_other_methods_agree_and_pickle(method, rng):
    x = rng.normal(size=(400, 2))
    y = x @ [1.0, -2.0] + rng.normal(size=400)
    fitted = BayesianRegressor(method=method, priors={"beta_sigma": 50}, check=False).fit(x, y)
    least_squares = np.linalg.lstsq(np.column_stack([x, np.ones(400)]), y)[0]
    found = pickle.loads(pickle.dumps(fitted))
    assert [*found.coef_, found.intercept_] == pytest.approx(least_squares, abs=0.1 / np.sqrt(400))
    assert (found.posterior_.method, found.verdict_.level) == (method, "unchecked")


@pytest.mark.slow
def test_a_search_over_a_pipeline_finds_the_curve_and_compiles_once_for_uneven_folds(rng):
    x = rng.uniform(-2, 2, (301, 1))
    y = rng.random(301) < special.expit(3 * x[:, 0] ** 2 - 3)
    steps = make_pipeline(PolynomialFeatures(), BayesianClassifier(method="laplace", check=False))
    grid = {
        "polynomialfeatures__degree": [1, 2],
        "bayesianclassifier__priors": [
            {"beta_sigma": 0.01},
            {"beta_sigma": dist.LogNormal(1, 0.3)},
        ],
    }
    search = GridSearchCV(steps, grid, cv=2, scoring="neg_log_loss", error_score="raise").fit(x, y)
    assert search.best_index_ == 3
    programs = set(xla._programs)
    search.best_estimator_.fit(x[:-2], y[:-2])
    assert set(xla._programs) == programs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "normal"}, "Unknown family"),
        ({"family": "poisson"}, "whole numbers"),
        ({"method": "inla"}, "These can: 'nuts'"),
        ({"priors": 3}, "must be a dict"),
        ({"priors": {"beta": 1}}, "Did you mean 'beta_sigma'"),
        ({"priors": {"sigma": -1}}, "positive number"),
        ({"priors": {"sigma": "Normal(0, 1)"}}, "distribution of one"),
        ({"random_state": -1}, "seed must be"),
    ],
)
def test_a_wrong_setting_is_named(options, message, table):
    with pytest.raises(cb.InputError, match=message):
        BayesianRegressor(**options).fit(*table)


@pytest.mark.parametrize(
    ("shape", "classes", "message"),
    [((4, 1), 1, "one class"), ((200, 1), 51, "limit is 50"), ((6, 10_001), 3, "20,002 slopes")],
)
def test_data_past_a_limit_are_refused(shape, classes, message):
    with pytest.raises(cb.InputError, match=message):
        BayesianClassifier().fit(np.zeros(shape), np.arange(shape[0]) % classes)


def test_without_scikit_learn_the_error_names_the_extra():
    script = "import sys, credibly; sys.modules['sklearn'] = None; credibly.sklearn"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: credibly.sklearn needs scikit-learn" in done.stderr
