"""The critique names what is wrong with a model, and is quiet about a right one."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special

import credibly as cb


def critique_of(family, respond, seed=0, rows=200, formula="y ~ x", priors=None):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    data = {"y": respond(rng, x), "x": x, "n": np.full(rows, 12), "g": np.arange(rows) % 10}
    model = cb.from_formula(formula, data, family, priors=priors)
    return " ".join(cb.fit(model, draws=250, check=False, seed=seed).critique())


def counts(rng, x):
    return rng.poisson(np.exp(1.2 + 0.4 * x))


def overdispersed(rng, x):
    return rng.poisson(np.exp(1.2 + 0.4 * x) * rng.gamma(4, 1 / 4, len(x)))


@pytest.mark.slow
def test_overdispersed_counts_are_flagged_95_times_in_100():
    found = [critique_of("poisson", overdispersed, seed) for seed in range(100)]
    assert sum("negative_binomial" in text for text in found) >= 95


@pytest.mark.slow
def test_a_right_model_is_flagged_at_most_10_times_in_100():
    assert sum(bool(critique_of("poisson", counts, seed)) for seed in range(100)) <= 10


@pytest.mark.parametrize(
    ("family", "respond", "expected"),
    [
        ("poisson", lambda r, x: counts(r, x) * (r.random(200) > 0.3), ["zeros", "zero_inflated"]),
        ("poisson", lambda r, x: r.binomial(10, 0.8, 200), ["underdispersed"]),
        ("gaussian", lambda r, x: r.normal(x) + 9 * (np.arange(200) == 5), ["in row 5", "student"]),
        ("gaussian", lambda r, x: r.lognormal(0.2 * x, 0.7), ["skewed to the right", "lognormal"]),
        ("gaussian", lambda r, x: r.normal(x, np.exp(x / 2)), ["noise in y is larger"]),
        ("gaussian", lambda r, x: r.normal(x**2), ["bend with x", "ns(x, df=3)"]),
        ("gaussian", lambda r, x: r.normal(x + r.choice([-4, 4], 200)), ["LOO-PIT"]),
        ("bernoulli", lambda r, x: r.logistic(size=200) < 2 * x**2 - 2, ["bend with x"]),
    ],
    ids=["zeros", "narrow", "outlier", "skew", "spread", "curve", "two humps", "binary curve"],
)
def test_each_misfit_is_named_with_a_next_step(family, respond, expected):
    text = critique_of(family, respond)
    assert [words for words in expected if words not in text] == [], text


def test_a_missing_group_term_shows_until_it_is_added():
    def respond(rng, x):
        return rng.binomial(12, special.expit(x + rng.normal(size=10)[np.arange(200) % 10]))

    assert "missing group term" in critique_of("binomial", respond, formula="p(y, n) ~ x")
    assert critique_of("binomial", respond, formula="p(y, n) ~ x + (1 | g)") == ""


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (dist.Normal(2, 0.03), "to set its uncertainty"),
        (dist.Normal(0, 0.3), "pulls against the data"),
        (dist.Normal(0, 5), None),
    ],
)
def test_sensitivity_to_a_prior(prior, expected):
    text = critique_of("gaussian", lambda rng, x: rng.normal(2 * x), priors={"x": prior})
    assert ("The result for x is sensitive" in text and expected in text) if expected else not text


def test_a_bound_that_rules_out_what_the_data_say():
    text = critique_of("gaussian", lambda rng, x: rng.normal(-x), priors={"x": "HalfNormal(5)"})
    assert "still rise or fall with x" in text


@pytest.mark.slow
def test_a_missing_group_slope_shows_until_it_is_added():
    def respond(rng, x):
        return rng.normal(x * rng.normal(1, 0.6, 10)[np.arange(200) % 10])

    assert "as in (x | g)" in critique_of("gaussian", respond, formula="y ~ x + (1 | g)")
    assert critique_of("gaussian", respond, formula="y ~ x + (x | g)") == ""


def test_rounding_makes_no_excess_of_zeros():
    assert critique_of("gaussian", lambda rng, x: rng.normal(2 * x, 8).round()) == ""


def program(x, y):
    a, b = (numpyro.sample(name, dist.Normal(0, 3)) for name in "ab")
    numpyro.sample("y", dist.Poisson(np.e ** (a + b * x)), obs=y)


@pytest.mark.slow
def test_a_numpyro_model_is_criticised_too(rng):
    x = rng.normal(size=200)
    right, wrong = (
        cb.fit(cb.from_numpyro(program, x, respond(rng, x))).critique()
        for respond in (counts, overdispersed)
    )
    assert right == []
    assert "overdispersed" in wrong[0]


def test_a_hierarchical_prior_is_part_of_the_model_and_not_a_finding(rng):
    def schools(y):
        tau = numpyro.sample("tau", dist.HalfNormal(10))
        z = numpyro.sample("z", dist.Normal().expand([40]))
        numpyro.sample("y", dist.Normal(tau * z), obs=y)

    assert cb.fit(cb.from_numpyro(schools, rng.normal(0, 2, 40))).critique() == []


def test_a_critique_that_cannot_be_made_is_not_an_empty_one():
    with pytest.raises(cb.InputError, match="A critique needs"):
        cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0})).critique()
