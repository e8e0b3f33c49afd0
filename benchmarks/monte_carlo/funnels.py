"""Funnels as written, over several seeds: the verdict, the error and the depth of the neck."""

import time
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.stats import norm
from scipy import stats

import credibly as cb
from benchmarks.markdown import header, row

SEEDS = 50
# Rubin (1981).
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def funnel():
    v = numpyro.sample("v", dist.Normal(0, 3))
    numpyro.sample("x", dist.Normal(0, jnp.exp(v / 2)).expand([9]))


def funnel_density(p):
    return norm.logpdf(p["v"], 0, 3) + norm.logpdf(p["x"], 0, jnp.exp(p["v"] / 2)).sum()


def schools():
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    numpyro.deterministic("v", jnp.log(tau))
    theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([8]))
    numpyro.sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)


def log_tau():
    """Its posterior by quadrature, with the normal effects integrated out."""
    edges = np.linspace(-14, 6, 2001)
    weights = [
        stats.multivariate_normal.pdf(EFFECTS, cov=25 + np.diag(tau**2 + ERRORS**2))
        * tau
        / (25 + tau**2)
        for tau in np.exp(edges[1:] - 0.005)
    ]
    return stats.rv_histogram((weights, edges), density=False)


def main():
    cases = {
        "Neal's funnel, NumPyro": (cb.from_numpyro(funnel), stats.norm(0, 3), -5),
        "the same as a density": (
            cb.from_density(funnel_density, {"v": 0.0, "x": np.zeros(9)}),
            stats.norm(0, 3),
            -5,
        ),
        "centred eight schools": (cb.from_numpyro(schools), log_tau(), -2),
    }
    header("model", "good", "largest error", "neck", "true mass", "mass found", "first fit")
    for name, (model, truth, neck) in cases.items():
        good, errors, masses, seconds = 0, [], [], []
        for seed in range(SEEDS):
            began = time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                posterior = cb.fit(model, seed=seed)
            seconds.append(time.perf_counter() - began)
            v, good = posterior.draws["v"], good + (posterior.verdict.level == "good")
            errors += [
                abs(v.mean() - truth.mean()) / truth.std(),
                abs(np.log(v.std() / truth.std())),
            ]
            masses.append(np.mean(v < neck))
        found = f"{np.mean(masses):.4f} ± {stats.sem(masses):.4f}"
        cells = f"{max(errors):.2f}", f"under {neck}", f"{truth.cdf(neck):.4f}", found
        row(name, f"{good} of {SEEDS}", *cells, f"{seconds[0]:.1f} s")


if __name__ == "__main__":
    main()
