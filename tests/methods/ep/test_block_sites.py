"""Sites on blocks of rows, and one shared site, against closed forms and quadrature."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import credibly as cb
from credibly.methods.ep import loop, stochastic
from credibly.methods.ep.points import points_for
from credibly.methods.ep.sites import log_site, site_of
from credibly.methods.ep.tilting import tilt
from credibly.methods.variational.family import matched_noise

POINTS, GRID = np.array([0.1, 2.3]), np.linspace(-80, 80, 3201)


@pytest.fixture(scope="module")
def clutter():
    def log_likelihood(p, d):
        signal, noise = dist.Normal(p["x"], 1), dist.Normal(0, 10**0.5)
        return jnp.logaddexp(signal.log_prob(d["y"]), noise.log_prob(d["y"])) + np.log(0.5)

    return cb.from_likelihood(log_likelihood, {"x": dist.Normal(0, 10)}, {"y": POINTS})


def clutter_fixed_point(power, shared):
    """The mean and the variance, on a fixed grid."""
    factors = stats.norm(GRID).pdf(POINTS[:, None]) + stats.norm(0, 10**0.5).pdf(POINTS[:, None])
    sites = np.zeros((2, 2))
    for _ in range(300):
        whole = sites.sum(axis=0) + np.array([0.01, 0])
        cavities = np.exp((whole - power * sites) @ [-(GRID**2) / 2, GRID])
        mass, first, second = [GRID**0, GRID, GRID**2] @ (cavities * factors**power).T
        precisions = 1 / (second / mass - (first / mass) ** 2)
        steps = (np.transpose([precisions, precisions * first / mass]) - whole) / power
        sites += (steps.mean(axis=0) if shared else steps) / 2
    return whole[1] / whole[0], 1 / whole[0]


def test_the_clutter_problem_has_the_published_figures(clutter):
    post = cb.fit(clutter, "ep", check=False)
    found = post.log_evidence, post.draws["x"].mean(), post.draws["x"].var()
    assert found == pytest.approx((-5.12942, 0.789959, 40.1263), rel=2e-6)


@pytest.mark.parametrize(
    ("power", "shared", "tolerance"), [(0.5, False, 1e-4), (1, True, 0.03), (0.5, True, 0.03)]
)
def test_each_variant_reaches_its_own_fixed_point(clutter, power, shared, tolerance):
    post = cb.fit(clutter, "ep", power=power, stochastic=shared, check=False)
    draws, expected = post.draws["x"], clutter_fixed_point(power, shared)
    assert (draws.mean(), draws.var()) == pytest.approx(expected, rel=tolerance)
    if power == 1:  # a shared site has about the evidence that separate ones have
        assert post.log_evidence == pytest.approx(-5.12942, abs=0.005)


def counts_fixed_point(x, y, power, shared):
    """The mean and the sd, by quadrature along each row's predictor. The prior is N(0, 9)."""
    nodes, size = np.linspace(-12, 12, 481), x.shape[1]
    precisions, pulls = np.einsum("n,ni,nj->nij", y, x, x), (y * np.log(y))[:, None] * x
    for _ in range(150):
        if shared:
            precisions[:], pulls[:] = precisions.mean(axis=0), pulls.mean(axis=0)
        whole, pull = precisions.sum(axis=0) + np.eye(size) / 9, pulls.sum(axis=0)
        for n in range(len(y)):
            cavity = np.linalg.inv(whole - power * precisions[n])
            mean, variance = x[n] @ cavity @ (pull - power * pulls[n]), x[n] @ cavity @ x[n]
            etas = mean + np.sqrt(variance) * nodes
            weights = special.softmax(power * (y[n] * etas - np.exp(etas)) - nodes**2 / 2)
            spread = weights @ (etas - (centre := weights @ etas)) ** 2
            bend, slope = 1 / spread - 1 / variance, centre / spread - mean / variance
            precisions[n] += (bend * np.outer(x[n], x[n]) / power - precisions[n]) / 4
            pulls[n] += (slope * x[n] / power - pulls[n]) / 4
    return np.linalg.solve(whole, pull), np.sqrt(np.diag(np.linalg.inv(whole)))


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_sampled_moments_reach_the_fixed_point_and_a_lowered_power_is_told(shared):
    """The rows disagree, so that a shared site leaves each far from its cavity."""
    x = np.column_stack([np.ones(5), [-1, 0, 1, 0.5, -0.5], [0.5, -1, 0.5, 0, 0]])
    y = np.array([2.0, 8, 4, 1, 15])
    model = cb.from_likelihood(
        lambda p, d: d["y"] * (d["x"] @ p["b"]) - jnp.exp(d["x"] @ p["b"]),
        {"b": dist.Normal(np.zeros(3), 3)},
        {"x": x, "y": y},
    )
    post = cb.fit(model, "ep", power=0.5, stochastic=shared, check=False)
    mean, sd = counts_fixed_point(x, y, 0.5, shared)
    assert "lowered" not in str(post.verdict)
    assert (post.draws["b"][0].mean(axis=0) - mean) / sd == pytest.approx(0, abs=0.05)
    assert post.draws["b"][0].std(axis=0) == pytest.approx(sd, rel=0.05)
    if shared:
        other = counts_fixed_point(x, y, 0.5, False)[0]
        assert (np.abs(other - mean) / sd).max() > 0.1  # so the test tells the two apart
        apart = model.with_data({"x": x, "y": np.array([3.0, 20, 12, 1, 60])})
        forced = cb.fit(apart, "ep", stochastic=True, check=False)
        assert "of 5 rows the power was lowered" in str(forced.verdict)


@pytest.mark.parametrize("shared", [False, True])
def test_a_conjugate_model_is_exact(shared, rng):
    x = rng.normal(size=(37, 3)) * [1, 100, 0.01]
    y, prior = x @ [1, 0.01, 3] + rng.normal(size=37), dist.Normal(np.ones(3), 2)
    model = cb.from_likelihood(
        lambda p, d: dist.Normal(d["x"] @ p["b"]).log_prob(d["y"]), {"b": prior}, {"x": x, "y": y}
    )
    post = cb.fit(model, "ep", stochastic=shared, check=False)
    covariance = np.linalg.inv(x.T @ x + np.eye(3) / 4)
    standard = (post.draws["b"][0] - covariance @ (x.T @ y + 1 / 4)) @ np.linalg.cholesky(
        np.linalg.inv(covariance)
    )
    tolerance = 0.04 if shared else 2e-3  # a pass's noise, and the tolerance of a sweep
    assert standard.mean(axis=0) == pytest.approx(0, abs=tolerance)
    assert np.cov(standard.T) == pytest.approx(np.eye(3), abs=tolerance)
    marginal = stats.multivariate_normal(x.sum(axis=1), 4 * x @ x.T + np.eye(37))
    assert post.log_evidence == pytest.approx(marginal.logpdf(y), abs=tolerance)


def test_priors_that_are_not_normal_are_kept_and_numpy_may_touch_the_data(rng):
    y = np.exp(rng.normal(1, 2, 40))
    model = cb.from_likelihood(
        lambda p, d: dist.Normal(p["mean"], p["sd"]).log_prob(np.log(d["y"])),
        {"mean": dist.Laplace(0, 0.3), "sd": dist.HalfCauchy(1)},
        {"y": y},
    )
    mean, sd = np.meshgrid(np.linspace(-2, 3, 251), np.linspace(1, 4, 151))
    joint = stats.laplace(0, 0.3).logpdf(mean) + stats.halfcauchy.logpdf(sd) + 2 * np.log(0.02)
    joint += stats.norm(mean, sd).logpdf(np.log(y)[:, None, None]).sum(axis=0)
    post, weights = cb.fit(model, "ep", check=False), special.softmax(joint)
    assert post.log_evidence == pytest.approx(special.logsumexp(joint), abs=0.02)
    for name, values in (("mean", mean), ("sd", sd)):
        centre = np.sum(weights * values)
        spread = np.sum(weights * (values - centre) ** 2) ** 0.5
        assert post.draws[name].mean() == pytest.approx(centre, abs=0.04 * spread)
        assert post.draws[name].std() == pytest.approx(spread, rel=0.04)


@settings(max_examples=20)
@given(st.integers(1, 5), st.integers(0, 99), st.floats(0.1, 1))
def test_a_normal_factor_is_its_own_site(size, seed, power):
    rng = np.random.default_rng(seed)
    points, root = points_for(size, 1e6, rng), rng.normal(size=(size, size)) / size
    site = site_of(root @ root.T, rng.normal(size=size), 3.0)
    (found,) = tilt(points, log_site(site, points.standard)[None], site, power)
    assert found.step == pytest.approx(0, abs=1e-6)
    assert found.power * np.linalg.eigvalsh(root @ root.T).max() < 1  # the cavity was proper


def test_a_linear_factor_is_exact_also_on_few_draws(rng):
    points, slope = points_for(4, 1e9, rng), np.array([0.5, -0.3, 0, 0.2])
    (found,) = tilt(points, (points.standard @ slope)[None], np.zeros((5, 5)), 1.0)
    assert found.step == pytest.approx(site_of(np.zeros((4, 4)), slope, 0))


@settings(max_examples=20)
@given(st.integers(1, 120), st.integers(1, 8))
def test_any_number_of_draws_is_finite_and_enough_have_exact_moments(count, size):
    noise = matched_noise(np.random.default_rng(0), count, size)
    assert noise.shape == (count, size)
    assert np.isfinite(noise).all()
    if count >= 10 * (size + 1):
        assert noise.T @ noise / count == pytest.approx(np.eye(size))


class Coupled:
    """Sites whose undamped updates would swing ever wider, and which must stay above -1."""

    def __init__(self, sites):
        if sites.min() <= -1:
            raise np.linalg.LinAlgError
        self.sites = sites

    def moved(self, step):
        return Coupled(self.sites + step)

    def distance(self, other):
        return np.abs(self.sites - other.sites).max()


def test_damping_stops_an_oscillation_and_no_step_is_improper():
    def match(product):
        return loop.Match(step := -np.array([6, 1]) * product.sites, step, 0.0)

    product, _, failure = loop.settle(Coupled(np.ones(2)), match, 1e-6)
    assert failure is None
    assert product.sites == pytest.approx(0, abs=1e-5)


def test_a_step_that_never_closes_its_gap_is_given_up_early():
    step = np.ones(1)
    failure = loop.settle(Coupled(step), lambda _: loop.Match(step, step, 0.0), 1e-6).failure
    assert "did not converge: after 30 sweeps" in failure


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_no_convergence_is_a_bad_verdict_without_evidence(clutter, monkeypatch, shared, check):
    monkeypatch.setattr(loop, "_MOST_SWEEPS", 2)
    monkeypatch.setattr(stochastic, "_MOST_PASSES", 2)
    with pytest.warns(cb.CrediblyWarning, match="did not converge"):
        post = cb.fit(clutter, "ep", stochastic=shared, check=check)
    assert (post.verdict.level, post.log_evidence) == ("bad", None)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_the_same_seed_gives_the_same_draws(clutter, shared):
    first, again, other = (
        cb.fit(clutter, "ep", power=0.5, stochastic=shared, seed=seed, check=False).draws["x"]
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(
    "options", [{"power": 0}, {"power": 1.5}, {"power": np.nan}, {"power": "1"}, {"stochastic": 1}]
)
def test_a_wrong_option_is_named(clutter, options):
    with pytest.raises(cb.InputError, match=f"{next(iter(options))} must be"):
        cb.fit(clutter, "ep", **options)


def test_a_model_past_the_limits_is_refused_with_a_way_on():
    def model(size, rows):
        prior = {"b": dist.Normal(np.zeros(size))}
        return cb.from_likelihood(lambda p, d: d["y"] * p["b"].sum(), prior, {"y": np.ones(rows)})

    data = {"y": np.arange(210) % 2, "g": np.arange(210) // 3}
    for refused, options, message in [
        (model(65, 1), {}, "the limit is 64. These can: 'nuts'"),
        (model(1, 0), {}, "no rows"),
        (cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}), {}, "These can: 'nuts'"),
        (cb.from_formula("y ~ (1 | g)", data, "bernoulli"), {"stochastic": True}, "Leave it out"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.fit(refused, "ep", **options)


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_many_rows_of_a_formula_agree_with_its_row_sites(shared, rng):
    """More rows than one piece holds, and sorted by their response."""
    x = rng.normal(size=(2, 4103))
    y = rng.binomial(1, special.expit(x[0] - 4))
    data = {name: values[np.argsort(y)] for name, values in zip("aby", [*x, y], strict=True)}
    priors = dict.fromkeys(["Intercept", "a", "b"], dist.Normal(0, 3))
    model = formula = cb.from_formula("y ~ a + b", data, "bernoulli", priors=priors)
    if not shared:

        def log_likelihood(p, d):
            eta = p["Intercept"] + p["a"] * d["a"] + p["b"] * d["b"]
            return jax.nn.log_sigmoid((2 * d["y"] - 1) * eta)

        model = cb.from_likelihood(log_likelihood, priors, data)
    post, rows = cb.fit(model, "ep", stochastic=shared), cb.fit(formula, "ep", check=False)
    assert post.verdict.level == "good"
    assert post.log_evidence == pytest.approx(rows.log_evidence, abs=0.03)
    for name, draws in rows.draws.items():
        assert post.draws[name].mean() == pytest.approx(draws.mean(), abs=0.04 * draws.std())
        assert post.draws[name].std() == pytest.approx(draws.std(), rel=0.04)


@pytest.mark.slow
@pytest.mark.skipif(
    not (Path(os.environ.get("CREDIBLY_DATA", "")) / "pima" / "pima.csv").exists(),
    reason="CREDIBLY_DATA names no folder with pima/pima.csv",
)
def test_pima_has_the_published_evidence():
    from benchmarks.structure.ep import pima_by_formula, pima_by_likelihood

    for model in (pima_by_formula(), pima_by_likelihood()):
        assert cb.fit(model, "ep").log_evidence == pytest.approx(-392.87, abs=0.01)
