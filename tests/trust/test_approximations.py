import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import special

import credibly as cb
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.discrepancy import compare


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=cb.CrediblyWarning):
        return cb.fit(*arguments, **options)


def chain(size, correlation):
    """Standard normal marginals."""

    def log_density(p):
        steps = p["x"][1:] - correlation * p["x"][:-1]
        return -(p["x"][0] ** 2 + jnp.sum(steps**2) / (1 - correlation**2)) / 2

    return cb.from_density(log_density, {"x": np.zeros(size)})


def test_an_exact_fit_passes_and_its_check_is_cheap():
    post = cb.fit(chain(60, 0.9), "laplace")
    assert post.verdict.level == "good"
    assert post.verdict.error < 0.15
    assert post._result.record["check_evaluations"] < 5000
    assert post.summary()[["ess_bulk", "r_hat"]].isna().all(axis=None)
    assert "r_hat" not in str(post)


def test_a_narrow_fit_is_bad_by_its_spread():
    with pytest.warns(cb.CrediblyWarning, match=r"spread of x\[\d+\] is too small.*refine"):
        post = cb.fit(chain(60, 0.9), "vi")
    assert post.verdict.level == "bad"
    assert post.verdict.error == pytest.approx(np.log(1.81 / 0.19) / 2, abs=0.3)


def test_right_marginals_pass_where_k_hat_fails():
    post = cb.fit(chain(60, 0.3), "vi")  # each sd is 9% too small
    assert post._result.record["k_hat"] > 0.5
    assert post.verdict.level == "good"
    assert "exact chains" in post.verdict.reasons[0]


def test_a_shifted_fit_is_bad_by_its_mean():
    post = quietly(cb.from_density(lambda p: p["x"] - jnp.exp(p["x"]), {"x": 0.0}), "laplace")
    assert post.verdict.level == "bad"
    assert "mean of x is too high" in post.verdict.reasons[0]
    error = -special.digamma(1) / np.sqrt(special.polygamma(1, 1))
    assert post.verdict.error == pytest.approx(error, abs=0.15)


def test_a_deterministic_site_counts():
    def program(reports):
        x = numpyro.sample("x", dist.Normal(0, 1).expand([20]))
        numpyro.factor("tie", -(x.sum() ** 2) / 5)
        if reports:
            numpyro.deterministic("total", x.sum())
            numpyro.deterministic("constant", jnp.ones(2))

    assert cb.fit(cb.from_numpyro(program, False), "vi").verdict.level == "good"
    verdict = quietly(cb.from_numpyro(program, True), "vi").verdict
    assert verdict.level == "bad"
    assert "spread of total is too large" in verdict.reasons[0]


@pytest.mark.parametrize("jittable", [True, False])
def test_a_missed_mode_is_found_though_the_weights_are_even(jittable):
    xp = jnp if jittable else np

    def log_density(p):
        return xp.logaddexp(-((p["x"] - 0.5) ** 2) / 2, -((p["x"] + 12) ** 2) / 2)

    verdict = quietly(
        cb.from_density(log_density, {"x": 0.0}, jittable=jittable), "laplace"
    ).verdict
    assert verdict.level == "bad"
    assert "never visit a region" in verdict.reasons[0]


def test_a_heavy_tail_is_judged_by_quantiles_and_said_to_be():
    def program():
        numpyro.deterministic("y", jnp.exp(2 * numpyro.sample("x", dist.Normal(0, 1))))

    verdict = cb.fit(cb.from_numpyro(program), "laplace").verdict
    assert verdict.level == "good"
    assert "tails of y are heavy" in verdict.reasons[-1]


@pytest.mark.parametrize("method", ["pathfinder", "vi", "svgd"])
def test_an_improper_posterior_is_never_good(method):
    ridge = cb.from_density(lambda p: -((p["a"] + p["b"]) ** 2), {"a": 0.0, "b": 0.0})
    assert quietly(ridge, method).verdict.level in ("bad", "doubtful")


@pytest.mark.parametrize("is_heavy", [False, True])
def test_the_standard_errors_are_those_of_repeated_references(is_heavy, rng):
    def scalars(values):
        return Scalars(Result("", {"x": np.exp(2 * values) if is_heavy else values}))

    drawn, found = scalars(special.ndtri((np.arange(10_000) + 0.5) / 10_000)[None]), []
    for _ in range(200):
        wide = rng.normal(0, 1.3, (1000, 1))
        found.append(compare(drawn, scalars(wide), special.softmax(wide**2 * (1.3**-2 - 1) / 2)))
    assert all(f.heavy[0] == is_heavy for f in found)
    scores = np.array([f.errors[:, 0] / f.doubts[:, 0] for f in found])
    np.testing.assert_allclose(scores.mean(axis=0), 0, atol=4.5 / np.sqrt(200))
    np.testing.assert_allclose(scores.std(axis=0), 1, atol=4.5 / np.sqrt(400))


@pytest.mark.parametrize(("share", "place", "width"), [(0.5, 9, 1), (0.1, 9, 1), (0.1, 0, 4)])
def test_a_stray_weighted_draw_is_evidence_and_not_noise(share, place, width):
    def log_density(p):
        other = np.log(share / width) - ((p["x"] - place) / width) ** 2 / 2
        return jnp.logaddexp(np.log(1 - share) - p["x"] ** 2 / 2, other)

    model = cb.from_density(log_density, {"x": 0.0})
    assert "good" not in {quietly(model, "laplace", seed=n).verdict.level for n in range(8)}


@pytest.mark.parametrize(
    "other", [lambda x: -12.0, lambda x: -abs(x - 25)], ids=["improper", "kinked mode"]
)
def test_the_search_needs_no_gradient(other):
    def log_density(p):
        return np.logaddexp(-(p["x"] ** 2) / 2, other(p["x"]))

    model = cb.from_density(log_density, {"x": 0.0}, jittable=False)
    assert quietly(model, "laplace").verdict.level in ("bad", "doubtful")


def test_ties_in_a_deterministic_site_raise_no_alarm():
    def program():
        a = numpyro.sample("a", dist.Normal(0, 1))
        numpyro.deterministic("excess", jnp.maximum(a - 1, 0))
        numpyro.deterministic("count", jnp.floor(jnp.exp(0.7 * a)).astype(int))
        numpyro.deterministic("rare", a > 3.3)

    model = cb.from_numpyro(program)
    assert {cb.fit(model, "laplace", seed=n).verdict.level for n in range(3)} == {"good"}
