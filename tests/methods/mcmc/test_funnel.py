"""Funnels as users write them."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy.stats import norm
from scipy import stats

import credibly as cb
from credibly.methods.forms import Form
from credibly.methods.target import Target
from credibly.trust.diagnostics import ess, halves


def funnel():
    v = numpyro.sample("v", dist.Normal(0, 3))
    numpyro.sample("x", dist.Normal(0, jnp.exp(v / 2)).expand([9]))


def log_density(p):
    return norm.logpdf(p["v"], 0, 3) + norm.logpdf(p["x"], 0, jnp.exp(p["v"] / 2)).sum()


FUNNELS = {
    "declared": lambda: cb.from_numpyro(funnel),
    "guessed": lambda: cb.from_density(log_density, {"v": 0.0, "x": np.zeros(9)}),
}


@pytest.mark.parametrize("name", FUNNELS)
def test_neals_funnel_is_right_and_good(name, assert_moments):
    posterior = cb.fit(FUNNELS[name](), "nuts", draws=2000)
    assert posterior.verdict.level == "good"
    assert "non-centred x" in " ".join(posterior.verdict.reasons)
    v, x = posterior.draws["v"], posterior.draws["x"]
    assert_moments(v, 0, 3)
    assert_moments(x * np.exp(-v[..., None] / 2), 0, 1)
    tail, is_in_neck = stats.norm.cdf(-5 / 3), (v < -5)[None].astype(float)
    assert abs(is_in_neck.mean() - tail) < 4 * np.sqrt(tail / ess(halves(is_in_neck))[0])
    np.testing.assert_allclose(posterior._result.origin.positions[..., 1:], x)


@pytest.mark.parametrize("name", FUNNELS)
def test_a_resumed_run_keeps_its_coordinates(name, tmp_path):
    model, path = FUNNELS[name](), tmp_path / "run"
    cb.fit(model, draws=250, checkpoint=path, check=False)
    resumed, unbroken = (cb.fit(model, draws=400, checkpoint=c, check=False) for c in (path, None))
    np.testing.assert_array_equal(resumed.draws["x"], unbroken.draws["x"])


def test_format_2_resumes(tmp_path):
    stored = Path(__file__).with_name("checkpoint_2.npz")
    path = shutil.copy(stored, tmp_path / "run")
    draws = cb.fit(FUNNELS["guessed"](), chains=1, draws=1000, check=False, checkpoint=path).draws
    with np.load(stored) as arrays:
        np.testing.assert_array_equal(draws["v"][:, :250], arrays["variable_0"])
    assert draws["v"][:, 250:].min() < -7


def hierarchy():
    mu, tau = numpyro.sample("mu", dist.Normal()), numpyro.sample("tau", dist.HalfNormal())
    a = numpyro.sample("a", dist.StudentT(4, mu, tau).expand([2]).to_event())
    b = numpyro.sample("b", dist.LogNormal(a, tau))
    numpyro.sample("c", dist.MultivariateNormal(a, scale_tril=jnp.diag(b)))


@pytest.fixture(scope="module")
def written():
    return Target(cb.from_numpyro(hierarchy))


@settings(max_examples=4)
@given(st.integers(0, 2**32))
def test_any_centring_is_a_change_of_variables(written, seed):
    rng = np.random.default_rng(seed)
    position, step = rng.normal(0, 0.5, (1, 8)), 1e-6 * np.eye(8)
    with jax.enable_x64():
        form = Form(written, rng.uniform(size=8))
        outward = form.outward(position)
        jacobian = (form.outward(position + step) - form.outward(position - step)) / 2e-6
        expected = written.log_densities(outward) + np.linalg.slogdet(jacobian)[1]
        np.testing.assert_allclose(form.target.log_densities(position), expected, atol=1e-6)
        np.testing.assert_allclose(form.inward(outward), position, atol=1e-10)


@pytest.mark.slow
def test_each_group_gets_the_centring_that_its_data_call_for(rng, tmp_path):
    errors = np.array([0.02] * 2 + [20.0] * 10)

    def model(y):
        mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfNormal(3))
        theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([12]))
        numpyro.sample("y", dist.Normal(theta, errors), obs=y)

    y = np.concatenate([[0.5, -0.5], rng.normal(0, 20, 10)])
    assert cb.fit(cb.from_numpyro(model, y), checkpoint=tmp_path / "run").verdict.level == "good"
    with np.load(tmp_path / "run") as arrays:
        assert arrays["centring"][2:4].min() > 0.8
        assert arrays["centring"][4:].max() < 0.4
