"""Simulation-based calibration of the whole pipeline (Talts, Betancourt, Simpson, Vehtari, Gelman).

If parameters come from the prior and data from them, their rank among posterior draws is uniform.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import credibly as cb

GROUP = np.repeat(np.arange(4), 3)
FITS, KEPT, THINNING = 200, 39, 4
LEVEL = 1e-3


def model(y):
    level = numpyro.sample("level", dist.Normal(0, 1))
    tau = numpyro.sample("tau", dist.Gamma(2, 4))
    share = numpyro.sample("share", dist.Beta(2, 5))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([4]))
    rate = numpyro.deterministic("rate", share * jnp.exp(level + tau * z))
    numpyro.sample("y", dist.Poisson(5 * rate[GROUP]), obs=y)


def quantities(y, level, tau, share, rate):
    """The log likelihood is among them, as a sampler that ignored the data would pass without."""
    fit = stats.poisson.logpmf(y, 5 * rate[..., GROUP]).sum(axis=-1)
    return np.stack([level, tau, share, rate[..., 0], fit], axis=-1)


def p_value(truths, draws):
    ranks = (draws < truths[:, None]).sum(axis=1)
    counts = [np.bincount(column // 5, minlength=8) for column in ranks.T]
    return len(counts) * stats.chisquare(counts, axis=1).pvalue.min()


@pytest.mark.slow
def test_ranks_are_uniform(rng):
    truths, draws = [], []
    for seed in range(FITS):
        truth = {"level": rng.normal(), "tau": rng.gamma(2, 1 / 4), "share": rng.beta(2, 5)}
        truth["rate"] = truth["share"] * np.exp(rng.normal(truth["level"], truth["tau"], 4))
        y = rng.poisson(5 * truth["rate"][GROUP])
        options = {"chains": 1, "draws": KEPT * THINNING, "check": False, "seed": seed}
        fitted = cb.fit(cb.from_numpyro(model, y), **options).draws
        truths.append(quantities(y, **truth))
        draws.append(quantities(y, **{name: fitted[name][0, ::THINNING] for name in truth}))
    truths, draws = np.array(truths), np.array(draws)
    assert p_value(truths, draws) > LEVEL

    # The same test fails draws that are too narrow, or shifted.
    mean, sd = draws.mean(axis=1, keepdims=True), draws.std(axis=1, keepdims=True)
    assert p_value(truths, mean + 0.7 * (draws - mean)) < LEVEL
    assert p_value(truths, draws + 0.4 * sd) < LEVEL
