import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.scipy.stats import norm
from scipy import stats

import credibly as cb
from credibly.methods.mcmc.neck import Necks
from credibly.methods.numerics import numerics
from credibly.methods.target import Target


def funnel(sign):
    v = numpyro.sample("v", dist.Normal(0, 1))
    numpyro.sample("x", dist.Normal(0, jnp.exp(sign * v)).expand([5]))


def density(p):
    return norm.logpdf(p["v"]) + norm.logpdf(p["x"], 0, jnp.exp(p["v"])).sum()


@pytest.mark.parametrize(
    ("model", "sign"),
    [
        (lambda: cb.from_numpyro(funnel, 1), 1),
        (lambda: cb.from_numpyro(funnel, -1), -1),
        (lambda: cb.from_density(density, {"v": 0.0, "x": np.zeros(5)}), 1),
    ],
)
def test_the_mass_past_the_narrowest_draw_is_found(model, sign, rng):
    kept = stats.truncnorm(-1, np.inf)
    log_scale = kept.ppf(rng.permutation(np.arange(500) + 0.5) / 500)[:, None]
    visited = np.hstack([sign * log_scale, np.exp(log_scale) * rng.normal(size=(500, 5))])
    with numerics():
        (neck,) = Necks(Target(model()), visited).missed(visited, rng)
    # The draws are stratified, so the error is that of a rule with 500 nodes.
    odds = (stats.norm.cdf(-1) - stats.norm.cdf(-1 - 2.5 * kept.std())) / stats.norm.sf(-1)
    assert np.exp(neck.log_odds) == pytest.approx(odds, rel=0.03)
    assert (sign * neck.draws["v"] < -0.99).all()
