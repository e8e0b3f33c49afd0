"""Many chains in lockstep: nested R-hat, float32 and the choice of them."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.methods.mcmc import chees
from credibly.methods.mcmc.program import STATISTICS
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.chains import Examination
from credibly.trust.diagnostics import diagnose


def nested_r_hat(draws):
    """Of `(superchain, chain, draw)`, by its definition."""
    means = draws.mean(axis=2)
    within = means.var(axis=1, ddof=1) + draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(1 + means.mean(axis=1).var(ddof=1) / within.mean())


@pytest.mark.parametrize("memory", [0.0, 0.2, 0.5])
def test_the_r_hat_is_the_nested_one(rng, memory):
    """Chains that hardly move pass, as long as they have forgotten their shared start."""
    draws = memory * rng.normal(size=(16, 1, 1)) + rng.normal(size=(16, 64, 1))
    draws = draws + 0.1 * rng.normal(size=(16, 64, 8))
    result = Result("chees", {"x": draws.reshape(-1, 8)}, record={"superchains": 16})
    nested, plain = (
        diagnose(next(Scalars(r).blocks())).r_hat[0] for r in (result.nested(), result)
    )
    assert nested == pytest.approx(nested_r_hat(draws), abs=0.015)
    assert plain > 3


def regression(offset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 2))
    y = x @ [1.0, -1.0] + rng.normal(size=200)
    model = cb.from_likelihood(
        lambda p, d: -((d["y"] - (offset + d["x"] @ p["b"])) ** 2) / 2,
        {"b": dist.Normal(0, 1).expand([2])},
        {"x": x, "y": y + offset},
    )
    covariance = np.linalg.inv(x.T @ x + np.eye(2))
    return model, covariance @ x.T @ y, np.sqrt(np.diag(covariance))


def test_a_thousand_chains_of_few_draws_in_float32(assert_moments):
    model, mean, sd = regression(0.0)
    posterior = cb.fit(model, "chees", chains=1024, draws=4, precision="float32")
    assert posterior.draws["b"].shape == (1024, 4, 2)
    assert posterior.verdict.level == "good"
    assert "nested R-hat" in posterior.verdict.reasons[0]
    assert 0 < posterior._result.record["rounding"] < 1e-3
    assert posterior.summary()["r_hat"].max() < 1.01
    assert_moments(posterior.draws["b"].reshape(8, -1, 2), mean, sd)


def test_rounding_that_spoils_acceptance_is_caught():
    with pytest.warns(cb.CrediblyWarning, match="Rounding to float32"):
        cb.fit(regression(1e6)[0], "chees", precision="float32", draws=16, chains=32)


@pytest.mark.slow
def test_the_length_is_learnt_where_the_metric_cannot_help(assert_moments):
    def log_density(p):
        return -(p["x"] ** 2) / 2 - jnp.sum((p["y"] - p["x"] ** 2) ** 2) * 2

    posterior = cb.fit(cb.from_density(log_density, {"x": 0.0, "y": 0.0}), "chees")
    assert_moments(posterior.draws["x"], 0, 1)
    assert_moments(posterior.draws["y"], 1, 1.5)


def test_auto_takes_them_only_on_an_accelerator(monkeypatch):
    model = regression(0.0)[0]
    assert cb.fit(model).route == ("nuts",)
    monkeypatch.setattr(chees, "_has_accelerator", lambda: True)
    posterior = cb.fit(model)
    assert (posterior.route, len(posterior.draws["b"])) == (("chees",), 1024)


@pytest.mark.slow
def test_groups_that_all_split_alike_between_modes_are_not_good():
    def log_density(p):
        return jnp.logaddexp(np.log(0.02) - (p["x"] + 1000) ** 2 / 2, -((p["x"] - 1000) ** 2) / 2)

    for seed in range(3):
        with pytest.warns(cb.CrediblyWarning):
            cb.fit(cb.from_density(log_density, {"x": 0.0}), "chees", chains=1024, seed=seed)


def test_chains_that_keep_their_own_values_are_doubtful(rng):
    draws = rng.normal(size=(1024, 16)) + 100 * (np.arange(1024)[:, None] % 8 == 0)
    statistics = dict.fromkeys(STATISTICS, rng.normal(size=draws.shape))
    statistics["diverging"] = np.zeros(draws.shape, bool)
    record = {"superchains": 8, "max_steps": 1023}
    result = Result("chees", {"x": draws}, statistics=statistics, record=record, missed_modes=())
    assert "keep to their own values of x" in " ".join(Examination(result).verdict.reasons)
