import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax import lax
from scipy import optimize, special, stats

import credibly as cb
from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import numerics
from credibly.methods.target import Target
from credibly.methods.variational.divergences import KL, Renyi, Wasserstein
from credibly.methods.variational.loop import optimise
from credibly.methods.variational.normal import Normal
from credibly.methods.variational.vi import DIVERGENCES, FAMILIES


def vi(model, **options):
    return cb.fit(model, "vi", check=False, **options)


@pytest.mark.parametrize("divergence", DIVERGENCES)
@pytest.mark.parametrize("family", [*FAMILIES[:-1], pytest.param("flow", marks=pytest.mark.slow)])
def test_each_family_is_exact_on_a_gaussian_that_it_contains(
    family, divergence, independent, correlated
):
    target = independent if family == "meanfield" else correlated
    post = vi(target.model, family=family, divergence=divergence)
    # Wasserstein's is a fit to 8,000 draws, which have an error of their own.
    target.assert_drawn(post, slack=0.04 * (divergence == "wasserstein"))
    assert post.log_evidence == pytest.approx(target.log_evidence, abs=0.02)


@pytest.mark.parametrize("rank", [0, 1, 6])
@pytest.mark.parametrize("kind", ["path", "score", "renyi", "wasserstein"])
def test_the_loop_itself_gets_there_from_a_wrong_start(kind, rank, gaussian, rng):
    """Through `fit`, Laplace's start is already exact."""
    sd, direction = np.geomspace(0.3, 3, 6), rng.normal(size=6)
    covariance = np.outer(sd, sd) * (np.eye(6) + (rank > 0) * np.outer(direction, direction))
    target = gaussian(np.ones(6), covariance)
    with numerics():
        density = Target(target.model)

        def measure(positions, _):
            levels, gradients = density.evaluate(positions)
            return levels, None if kind == "score" else gradients

        divergence = Renyi(measure, 0.5, 2, 0) if kind == "renyi" else KL(measure, 4, 0)
        start = Normal(np.zeros(6), Metric.diagonal(np.ones(6)), rank)
        if kind == "wasserstein":
            root = np.linalg.cholesky(covariance).T
            pool = 1 + rng.normal(size=(20_000, 6)) @ root
            frame = Metric.from_root(root) if rank else Metric.diagonal(target.sd)
            divergence, start = (
                Wasserstein(pool, frame, not rank, 0),
                Normal(start.mean, frame.truncated(rank), rank).widened(0.7),
            )
        q = optimise(start, divergence, 10**6, rng, lambda *_: None).q
    draws = q.draw(rng, 4000)
    exact = stats.multivariate_normal(target.mean, covariance).logpdf(draws)
    assert np.mean(q.log_density(draws) - exact) < 0.02


def mean_field_variance(alpha, target):
    """The closed form of Renyi's divergence between normals, minimised numerically."""
    correlation = target.covariance / np.outer(target.sd, target.sd)

    def divergence(variance):
        mixed = alpha * correlation + (1 - alpha) * variance * np.eye(3)
        logs = np.linalg.slogdet(mixed)[1] - (1 - alpha) * 3 * np.log(variance)
        return logs / (alpha * (1 - alpha))

    least = np.linalg.eigvalsh(correlation)[-1] / 2 + 1e-6 if alpha < 0 else 0.1
    return optimize.minimize_scalar(divergence, bounds=(least, 5), method="bounded").x


def test_mean_field_is_too_narrow_by_kl_and_wider_by_lower_orders(correlated):
    def variance(**options):
        post = vi(correlated.model, draws=40_000, **options)
        return post.draws["x"][0].var(axis=0) / correlated.sd**2, post.log_evidence

    (kl, elbo), (renyi, bound), (chi2, _) = (
        variance(divergence=name) for name in ("kl", "renyi", "chi2")
    )
    np.testing.assert_allclose(kl, 1 / np.diag(correlated.precision) / correlated.sd**2, rtol=0.08)
    np.testing.assert_allclose(renyi, mean_field_variance(0.5, correlated), rtol=0.08)
    # The squared weights have no variance here, so a batch falls short of the optimum.
    assert 1.2 < chi2.min() < chi2.max() < mean_field_variance(-1, correlated)
    np.testing.assert_allclose(variance(divergence="wasserstein")[0], 1, rtol=0.12)
    assert elbo < bound < correlated.log_evidence


def test_chi2_bounds_the_evidence_from_above(gaussian):
    target = gaussian(np.zeros(3), 0.7 * np.eye(3) + 0.3)
    variance = mean_field_variance(-1, target)
    mixed = np.linalg.slogdet(2 * variance * np.eye(3) - target.covariance)[1]
    gap = (6 * np.log(variance) - mixed - np.linalg.slogdet(target.covariance)[1]) / 4
    bound = vi(target.model, divergence="chi2").log_evidence
    assert bound - target.log_evidence == pytest.approx(gap, abs=0.03)
    assert gap > 0.09


@pytest.mark.parametrize("size", [12, 80])
def test_low_rank_is_exact_on_a_factor_model(size, gaussian, rng):
    factors = rng.normal(size=(size, 2))
    target = gaussian(np.ones(size), np.diag(rng.uniform(0.2, 2, size)) + factors @ factors.T)
    found = vi(target.model, family="lowrank").log_evidence
    assert found == pytest.approx(target.log_evidence, abs=0.01)


def test_the_upper_bound_is_withheld_where_the_weights_have_no_variance():
    model = cb.from_density(lambda p: -jnp.log1p(p["x"] ** 2), {"x": 0.0})
    post = vi(model, divergence="chi2")
    assert post.log_evidence is None
    assert "withheld" in str(post.verdict)


def test_a_mixture_finds_two_modes_and_their_shares():
    def log_density(p):
        return jnp.logaddexp(
            np.log(0.7) - (p["x"] - 1) ** 2 / 2, np.log(0.3) - (p["x"] + 9) ** 2 / 2
        )

    post = vi(cb.from_density(log_density, {"x": 0.0}), family="mixture")
    assert np.mean(post.draws["x"] < -4) == pytest.approx(0.3, abs=4.5 * np.sqrt(0.21 / 4000))
    assert post.log_evidence == pytest.approx(np.log(2 * np.pi) / 2, abs=0.01)


def test_a_flow_bends_to_a_banana():
    def log_density(p):
        return -(p["x"][0] ** 2 + p["x"][2] ** 2) / 2 - 2 * (p["x"][1] - p["x"][0] ** 2) ** 2

    model, evidence = (
        cb.from_density(log_density, {"x": np.zeros(3)}),
        np.log((2 * np.pi) ** 1.5 / 2),
    )
    assert vi(model, family="fullrank").log_evidence < evidence - 0.3
    assert (
        evidence - 0.05
        < vi(model, family="flow", max_evaluations=60_000).log_evidence
        < evidence + 0.02
    )


def test_a_badly_scaled_regression_works_as_written(rng):
    year = np.arange(3950.0, 4010)
    y = 9 + 0.02 * (year - 3980) + rng.normal(size=60)
    model = cb.from_density(
        lambda p: -jnp.sum((y - p["x"][0] - p["x"][1] * year) ** 2) / 2, {"x": np.zeros(2)}
    )
    design = np.column_stack([np.ones(60), year])
    mean, sd = np.linalg.lstsq(design, y)[0], np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    for family in ("meanfield", "fullrank"):
        draws = vi(model, family=family).draws["x"][0]
        np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mean) / sd, 4.5 / np.sqrt(4000))
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=4.5 / np.sqrt(8000))


@pytest.mark.parametrize("by_formula", [False, True])
def test_batches_of_rows_reach_the_optimum_of_all_rows(by_formula, rng):
    """The optimum for a log rate under a flat prior is known, and is not Laplace's."""
    exposure, y = rng.uniform(0.5, 1.5, 3000), np.zeros(3000)
    y[:2] = 1
    if by_formula:
        data, priors = {"y": y, "t": exposure}, {"Intercept": "Normal(0, 1000)"}
        model = cb.from_formula("y ~ 1 + offset(log(t))", data, "poisson", priors=priors)
    else:
        model = cb.from_likelihood(
            lambda p, d: d["y"] * p["Intercept"] - d["t"] * jnp.exp(p["Intercept"]),
            {"Intercept": dist.Normal(0, 1000)},
            {"y": y, "t": exposure},
        )
    post = vi(model, batch_size=30, draws=40_000)
    draws = post.draws["Intercept"]
    assert draws.mean() == pytest.approx(np.log(2 / exposure.sum()) - 0.25, abs=0.04)
    assert draws.var() == pytest.approx(0.5, rel=0.08)
    assert post._result.record["evaluations"] < 1000  # of all rows, for the start


def test_batches_refuse_a_likelihood_that_they_would_change_or_cannot_differentiate(rng):
    def centred(p, d):
        return -((d["y"] - p["b"] * (d["x"] - d["x"].mean())) ** 2) / 2

    def looping(p, d):
        return d["y"] * lax.while_loop(lambda b: b > 1, lambda b: b / 2, p["b"])

    x = rng.normal(size=50)
    for log_likelihood, message in ((centred, "depends on the other rows"), (looping, "while")):
        model = cb.from_likelihood(log_likelihood, {"b": dist.Normal()}, {"x": x, "y": x + 1})
        with pytest.raises(cb.InputError, match=message):
            vi(model, batch_size=2)


def test_scipy_code_is_fitted_by_the_score_function_and_checked():
    def log_density(params):
        assert not isinstance(params["x"], jnp.ndarray)
        return special.xlogy(7, params["x"]) - params["x"]

    model = cb.from_density(
        log_density, {"x": 1.0}, {"x": dist.constraints.positive}, jittable=False
    )
    post = cb.fit(model)
    assert (post.method, post.verdict.level) == ("vi", "good")
    logs = np.log(post.draws["x"])
    assert logs.mean() == pytest.approx(np.log(8) - 1 / 16, abs=4.5 / np.sqrt(8 * 4000))
    assert logs.var() == pytest.approx(1 / 8, rel=0.12)
    with pytest.raises(cb.InputError, match=r"'nuts' cannot.*'vi'"):
        cb.fit(model, "nuts")


def test_the_score_function_climbs_stairs_where_the_gradient_is_zero():
    model = cb.from_density(lambda p: -(jnp.round(4 * (p["x"] - 3)) ** 2) / 32, {"x": 0.0})
    post = cb.fit(model, "vi", estimator="score")
    assert post.verdict.level == "good"
    assert (post.draws["x"].mean(), post.draws["x"].std()) == pytest.approx((3, 1), abs=0.08)


def test_an_optimiser_that_is_cut_short_says_so(correlated):
    assert "max_evaluations stopped it" in str(vi(correlated.model, max_evaluations=50).verdict)


def test_svgd_moves_its_particles_from_a_normal_to_the_target(correlated):
    correlated.assert_drawn(cb.fit(correlated.model, "svgd", check=False))
    model = cb.from_density(lambda p: 2 * p["x"] - jnp.exp(p["x"]), {"x": 0.0})
    draws = cb.fit(model, "svgd", particles=400, draws=400, check=False).draws["x"].ravel()
    # Far nearer than as many independent draws, or than any normal, which is 0.05 away.
    assert stats.kstest(draws, stats.loggamma(2).cdf).statistic < 0.025


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "full_rank"}, "Did you mean 'fullrank'"),
        ({"divergence": "chi"}, "Did you mean 'chi2'"),
        ({"alpha": 0.5}, "only for divergence='renyi'"),
        ({"divergence": "renyi", "alpha": np.nan}, "finite number"),
        ({"rank": 2}, "only for family='lowrank'"),
        ({"batch_size": 10}, "model with rows"),
        ({"learning_rate": 0.1}, "Unknown vi option"),
        ({"checkpoint": "run.npz"}, "no checkpoint"),
    ],
)
def test_a_wrong_option_is_named(options, message, correlated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cb.InputError, match=message):
        vi(correlated.model, **options)


@settings(max_examples=25)
@given(st.integers(1, 7), st.integers(0, 2**32))
def test_a_normal_has_the_density_and_the_score_of_its_covariance(size, seed):
    rng = np.random.default_rng(seed)
    root = (rng.normal(size=(size, size)) + 3 * np.eye(size)) * np.exp(rng.normal(size=size))
    q = Normal(rng.normal(size=size), Metric.from_root(root))
    draws, covariance = q.draw(rng, 5), root.T @ root
    expected = stats.multivariate_normal(q.mean, covariance).logpdf(draws)
    np.testing.assert_allclose(q.log_density(draws), expected, atol=1e-6)
    np.testing.assert_allclose(q.score(draws) @ covariance, q.mean - draws, atol=1e-6)
    np.testing.assert_allclose(q.metric.spread**2, np.diag(covariance))
