import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from scipy import stats

import credibly as cb


def test_laplace_is_exact_on_a_gaussian(correlated):
    post = cb.fit(correlated.model, "laplace", check=False)
    correlated.assert_drawn(post)
    assert post.log_evidence == pytest.approx(correlated.log_evidence, abs=1e-6)
    assert post.draws["x"].shape == (1, 4000, 3)


def test_the_evidence_of_a_gamma_kernel_is_stirlings_formula():
    model = cb.from_density(
        lambda p: 6 * jnp.log(p["x"]) - p["x"], {"x": 1.0}, {"x": constraints.positive}
    )

    def stirling(n):
        return n * np.log(n) - n + np.log(2 * np.pi * n) / 2

    mode = cb.fit(model, "map")
    assert mode.draws["x"] == pytest.approx(np.full((1, 1), 6.0), rel=1e-6)
    assert (mode.verdict.level, mode.log_evidence) == ("unchecked", pytest.approx(stirling(6)))
    assert "mode" in str(mode)
    on_log_scale = cb.fit(model, "laplace", check=False)
    assert on_log_scale.log_evidence == pytest.approx(stirling(7) - np.log(7))


Y = np.array([1.2, -0.7, 3.1, 0.4, -2.2])


def by_numpyro():
    def program():
        numpyro.sample("y", dist.Normal(0, numpyro.sample("sigma", dist.HalfNormal(1e4))), obs=Y)

    return cb.from_numpyro(program), Y


def by_likelihood():
    def rows(params, data):
        return dist.Normal(0, params["sigma"]).log_prob(data["y"])

    return cb.from_likelihood(rows, {"sigma": dist.HalfNormal(1e4)}, {"y": Y}), Y


def by_formula():
    priors = {"sigma": "HalfNormal(10000)", "Intercept": "Normal(0, 10000)"}
    return cb.from_formula("y ~ 1", {"y": Y}, priors=priors), Y - Y.mean()


def by_pymc():
    import pymc

    with pymc.Model() as model:
        pymc.Normal("y", 0, pymc.HalfNormal("sigma", 1e4), observed=Y)
    return cb.from_pymc(model), Y


@pytest.mark.parametrize("make", [by_numpyro, by_likelihood, by_formula, by_pymc])
def test_under_a_flat_prior_the_mode_is_the_maximum_likelihood(make):
    model, residuals = make()
    sigma = cb.fit(model, "map").draws["sigma"].item()
    assert sigma == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=1e-5)


def test_the_low_rank_form_needs_no_hessian(rng):
    size, scales = 1200, np.exp(rng.normal(size=1200))
    rows = rng.normal(size=(5, size))

    def log_density(params):
        z = params["x"] / scales
        return -(jnp.sum(z**2) + jnp.sum((rows @ z) ** 2)) / 2

    model = cb.from_density(log_density, {"x": np.zeros(size)})
    post = cb.fit(model, "laplace", rank=8, draws=1000, check=False)
    inner = np.eye(5) + rows @ rows.T
    evidence = np.log(scales * np.sqrt(2 * np.pi)).sum() - np.linalg.slogdet(inner)[1] / 2
    assert post.log_evidence == pytest.approx(evidence, abs=0.05)
    assert post._result.origin.proposal.metric.basis.shape == (8, size)
    observed = (post.draws["x"][0] / scales) @ rows.T
    sd = np.sqrt(np.diag(np.eye(5) - np.linalg.inv(inner)))
    np.testing.assert_allclose(observed.std(axis=0), sd, rtol=4.5 / np.sqrt(2000))


def no_mode(params):
    return dist.Normal(0, jnp.exp(params["b"])).log_prob(params["a"]) * 3 - jnp.exp(params["b"])


@pytest.mark.parametrize(
    ("log_density", "cause"),
    [
        (lambda p: -((p["a"] + p["b"]) ** 2), "not positive definite.*'a' and 'b'|'b' and 'a'"),
        (lambda p: -(p["a"] ** 2) - jnp.logaddexp(0, p["b"]), "does not fall along 'b'"),
        (lambda p: -(p["a"] ** 2) - p["b"] ** 4, "not positive definite.* along 'b'"),
        (lambda p: -jnp.abs(p["a"]) - p["b"] ** 2, "kink.* along 'a'"),
        (no_mode, "no mode.*'b'"),
    ],
    ids=["ridge", "separation", "quartic", "kink", "hierarchy"],
)
def test_a_failure_names_its_cause_and_gives_no_nan(log_density, cause):
    model = cb.from_density(log_density, {"a": 0.3, "b": 0.3})
    with pytest.warns(cb.CrediblyWarning, match=cause):
        post = cb.fit(model, "laplace", check=False)
    assert (post.verdict.level, post.log_evidence) == ("bad", None)
    assert np.isfinite(post.summary()[["mean", "sd"]].to_numpy()).all()


def test_a_mode_on_the_boundary_is_found_and_named():
    model = cb.from_density(lambda p: -p["x"], {"x": 1.0}, {"x": constraints.positive})
    post = cb.fit(model, "map")
    assert 0 <= post.draws["x"].item() < 1e-4
    assert "boundary" in str(post.verdict)
    assert post.log_evidence is None


def test_pathfinder_resamples_its_way_to_a_skewed_target():
    shapes = np.array([2.0, 5.0])
    model = cb.from_density(
        lambda p: jnp.sum((shapes - 1) * jnp.log(p["x"]) - p["x"]),
        {"x": np.ones(2)},
        {"x": constraints.positive},
    )
    post = cb.fit(model, "pathfinder", check=False)
    # At least 2,000 of the pool's 8,000 draws are effective.
    for draws, shape in zip(post.draws["x"][0].T, shapes, strict=True):
        assert stats.kstest(draws, stats.gamma(shape).cdf).statistic < 1.95 / np.sqrt(2000)
    assert post.log_evidence == pytest.approx(np.log(24), abs=4.5 / np.sqrt(8000))


def test_pathfinder_learns_many_different_scales(gaussian):
    target = gaussian(np.zeros(40), np.diag(np.geomspace(0.01, 100, 40)))
    post = cb.fit(target.model, "pathfinder", paths=2, check=False)
    assert post.log_evidence == pytest.approx(target.log_evidence, abs=0.01)
