"""Each family and link, against SciPy's distribution."""

from math import factorial

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import credibly as cb

MEANS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "inverse": lambda eta: 1 / eta,
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
ROWS = 120
X, TRIALS = np.linspace(-1, 1, 6).repeat(ROWS // 6), np.resize([4, 9], ROWS)


class Table:
    """A distribution on 0, 1, ..., from each row's probabilities."""

    def __init__(self, probabilities):
        self._p = probabilities
        self._values = np.arange(probabilities.shape[1])

    def logpmf(self, y):
        return np.log(self._p[np.arange(len(y)), y])

    def cdf(self, y):
        return np.sum(self._p * (self._values <= np.reshape(y, (-1, 1))), axis=1)

    def mean(self):
        return self._p @ self._values

    def rvs(self, random_state):
        return random_state.multinomial(1, self._p / self._p.sum(1, keepdims=True)).argmax(axis=1)


def zero_inflated(mean, p):
    counts = np.arange(80)
    return Table((1 - p["zi"]) * stats.poisson.pmf(counts, mean[:, None]) + p["zi"] * (counts == 0))


DISTRIBUTIONS = {
    "gaussian": lambda m, p: stats.norm(m, p["sigma"]),
    "student": lambda m, p: stats.t(p["nu"], m, p["sigma"]),
    "lognormal": lambda m, p: stats.lognorm(p["sigma"], scale=np.exp(m)),
    "gamma": lambda m, p: stats.gamma(p["shape"], scale=m / p["shape"]),
    "beta": lambda m, p: stats.beta(m * p["shape"], (1 - m) * p["shape"]),
    "bernoulli": lambda m, p: stats.bernoulli(m),
    "binomial": lambda m, p: stats.binom(TRIALS, m),
    "poisson": lambda m, p: stats.poisson(m),
    "negative_binomial": lambda m, p: stats.nbinom(p["shape"], p["shape"] / (p["shape"] + m)),
    "zero_inflated_poisson": zero_inflated,
}
TRUTH = {"sigma": 0.4, "nu": 5.0, "shape": 6.0, "zi": 0.3, "cutpoints": np.array([-0.8, 0, 0.9])}
PROBABILITIES = ["logit", "probit", "cloglog"]
LINKS = {
    "gaussian": ["identity", "log"],
    "student": ["identity", "log"],
    "lognormal": ["identity"],
    "gamma": ["log", "inverse", "identity"],
    "beta": PROBABILITIES,
    "bernoulli": PROBABILITIES,
    "binomial": PROBABILITIES,
    "poisson": ["log", "identity"],
    "negative_binomial": ["log", "identity"],
    "zero_inflated_poisson": ["log", "identity"],
    "ordinal": PROBABILITIES,
    "categorical": ["logit"],
}
CASES = [(family, link) for family, links in LINKS.items() for link in links]
COEFFICIENTS = {
    "Intercept": (dist.Normal(0, 3), stats.norm(0, 3)),
    "x": (dist.Normal(0, 2), stats.norm(0, 2)),
}


def distribution(family, link, p):
    if family == "categorical":
        eta = p["Intercept"] + p["x"] * X[:, None]
        return Table(special.softmax(np.column_stack([np.zeros(ROWS), eta]), axis=1))
    if family == "ordinal":
        up_to = MEANS[link](p["cutpoints"] - p["x"] * X[:, None])
        return Table(np.diff(up_to, prepend=0, append=1))
    return DISTRIBUTIONS[family](MEANS[link](p["Intercept"] + p["x"] * X), p)


def log_likelihood(known, y):
    return known.logpmf(y) if hasattr(known, "logpmf") else known.logpdf(y)


def simulated(family, link):
    truth = TRUTH | {"Intercept": 0.1 if link in PROBABILITIES else 2.0, "x": 0.5}
    if family == "categorical":
        truth |= {"Intercept": np.array([0.3, -0.2]), "x": np.array([1.0, -1.0])}
    y = distribution(family, link, truth).rvs(random_state=np.random.default_rng(1))
    priors = {name: pair[0] for name, pair in COEFFICIENTS.items()}
    if family == "ordinal":
        priors["cutpoints"] = priors.pop("Intercept")
    formula = "p(y, n) ~ x" if family == "binomial" else "y ~ x"
    data = {"y": y, "x": X, "n": TRIALS}
    return cb.from_formula(formula, data, family, link=link, priors=priors), y, truth


@pytest.mark.parametrize(("family", "link"), CASES)
def test_the_joint_density(family, link, assert_density):
    model, y, _ = simulated(family, link)
    priors = {name: pair[1] for name, pair in COEFFICIENTS.items()} | {
        "sigma": stats.expon(scale=np.std(np.log(y) if family == "lognormal" else y, ddof=1)),
        "nu": stats.gamma(2, scale=10),
        "shape": stats.lognorm(2, scale=np.exp(2)),
        "zi": stats.uniform(),
        "cutpoints": stats.norm(0, 3),
    }
    in_order = np.log(factorial(3)) * (family == "ordinal")

    def reference(p):
        log_prior = sum(np.sum(priors[name].logpdf(value)) for name, value in p.items())
        return log_likelihood(distribution(family, link, p), y).sum() + log_prior + in_order

    assert_density(model, reference)


@pytest.mark.parametrize(("family", "link"), CASES)
def test_each_rows_likelihood_mean_and_replicates(family, link, rng):
    model, y, truth = simulated(family, link)
    draws = {name: np.stack([value] * 200) for name, value in truth.items()}
    known, rows = distribution(family, link, truth), np.arange(ROWS)
    np.testing.assert_allclose(model.log_likelihood(draws, rows)[0], log_likelihood(known, y))
    means, replicates = model.replicate(draws, rows, rng)
    np.testing.assert_allclose(means[0], known.mean())
    step = 1 if hasattr(known, "logpmf") else 0
    ranks = [rng.uniform(known.cdf(again - step), known.cdf(again)) for again in replicates]
    assert stats.kstest(np.ravel(ranks), "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    "family", [family for family in LINKS if family not in ("gaussian", "bernoulli")]
)
def test_a_fit_with_groups_finds_the_truth(family, rng):
    _, y, truth = simulated(family, LINKS[family][0])
    data = {"y": y, "x": X, "n": TRIALS, "g": rng.integers(8, size=ROWS)}
    formula = f"{'p(y, n)' if family == 'binomial' else 'y'} ~ x + (1 | g)"
    post = cb.fit(cb.from_formula(formula, data, family), draws=600)
    assert post.verdict.level == "good"
    for name in truth.keys() & post.draws.keys():
        low, high = np.quantile(post.draws[name], [0.001, 0.999], axis=(0, 1))
        assert np.all((low < truth[name]) & (truth[name] < high)), name


def test_an_offset_has_the_coefficient_1(assert_density, rng):
    hours = rng.uniform(1, 30, 20)
    data = {"y": rng.poisson(0.4 * hours), "hours": hours}
    model = cb.from_formula("y ~ offset(log(hours))", data, "poisson")
    prior = stats.norm(np.log(data["y"].sum() / hours.sum()), 2.5)

    def reference(p):
        rates = hours * np.exp(p["Intercept"])
        return stats.poisson.logpmf(data["y"], rates).sum() + prior.logpdf(p["Intercept"])

    assert_density(model, reference)


def test_failures_may_stand_in_place_of_trials(density_of):
    data = {"y": [1, 0, 4], "n": [3, 2, 4], "misses": [2, 2, 0]}
    one, other = (
        density_of(cb.from_formula(f"{response} ~ 1", data, "binomial"))([0.3])[0]
        for response in ("p(y, n)", "cbind(y, misses)")
    )
    assert one == other


def test_three_ways_to_order_the_levels(rng, density_of):
    codes, words = rng.integers(3, size=30), np.array(["low", "middle", "high"])
    models = [
        cb.from_formula(f"{response} ~ x", {"y": y, "x": np.arange(30)}, "ordinal")
        for response, y in [
            ("ordered(y, 'low', 'middle', 'high')", words[codes]),
            ("y", pd.Categorical.from_codes(codes, words, ordered=True)),
            ("y", np.array([2, 9, 10])[codes]),
        ]
    ]
    assert len({float(density_of(model)(np.ones(3))[0]) for model in models}) == 1
    assert models[0].axes.coords["cutpoint"] == ["low|middle", "middle|high"]


@pytest.mark.parametrize(
    ("response", "cells", "family", "message"),
    [
        ("y", [1, 2, -3], "poisson", "whole numbers from 0, but 'y' is -3 in row 2"),
        ("y", [1, 2.5, 3], "negative_binomial", "'y' is 2.5 in row 1"),
        ("y", [1, 0, 3], "gamma", "positive numbers, but 'y' is 0 in row 1"),
        ("y", [-1, 2, 3], "lognormal", "'y' is -1 in row 0"),
        ("y", [0.2, 1, 0.5], "beta", "strictly between 0 and 1, but 'y' is 1 in row 1"),
        ("p(y, n)", [1, 6, 3], "binomial", "cannot exceed trials, but 'y' is 6 in row 1"),
        ("y", [1, 0, 3], "binomial", r"Write a binomial response as p\("),
        ("p(y, n)", [1, 0, 3], "gaussian", "needs the family binomial"),
        ("y", ["low", "high", "low"], "ordinal", r"as in ordered\(y, 'high', 'low'\)"),
        ("ordered(y, 'lo', 'high')", ["low", "high", "low"], "ordinal", "leaves out 'low'"),
        ("y", ["a", "a", "a"], "categorical", "from 2 to 50 levels"),
    ],
)
def test_an_impossible_response_is_quoted(response, cells, family, message):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(f"{response} ~ 1", {"y": cells, "n": [5, 5, 5]}, family)
