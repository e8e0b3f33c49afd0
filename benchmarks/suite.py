"""Twelve real posteriors as ordinary NumPyro models, the way a user would write them.

The data and reference moments come from posteriordb (Magnusson, Torgander, Buerkner, Zhang,
Carpenter and Vehtari; BSD 3-Clause) and are read from the folder that `CREDIBLY_SUITE` names.
"""

import json
import os
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

FOLDER = Path(os.environ.get("CREDIBLY_SUITE", "../shared/suite"))


def flat(name, shape=(), support=constraints.real):
    return numpyro.sample(name, dist.ImproperUniform(support, (), shape))


def eight_schools(J, y, sigma):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", J):
        z = numpyro.sample("theta_trans", dist.Normal(0, 1))
        theta = numpyro.deterministic("theta", mu + tau * z)
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def eight_schools_centered(J, y, sigma):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", J):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def kidiq(kid_score, mom_hs, mom_iq, **_):
    beta = flat("beta", (4,))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * mom_hs * mom_iq
    numpyro.sample("y", dist.Normal(mean, sigma), obs=kid_score)


def earnings(earn, height, male, **_):
    beta = flat("beta", (4,))
    sigma = flat("sigma", support=constraints.positive)
    mean = beta[0] + beta[1] * height + beta[2] * male + beta[3] * height * male
    numpyro.sample("y", dist.Normal(mean, sigma), obs=jnp.log(earn))


def kilpisjarvi(x, y, pmualpha, psalpha, pmubeta, psbeta, **_):
    alpha = numpyro.sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = numpyro.sample("beta", dist.Normal(pmubeta, psbeta))
    sigma = flat("sigma", support=constraints.positive)
    numpyro.sample("y", dist.Normal(alpha + beta * x, sigma), obs=y)


def diamonds(Y, X, **_):
    centered = X[:, 1:] - X[:, 1:].mean(0)
    b = numpyro.sample("b", dist.Normal(0, 1).expand([centered.shape[1]]).to_event())
    intercept = numpyro.sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = numpyro.sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    numpyro.sample("y", dist.Normal(intercept + centered @ b, sigma), obs=Y)


def ark(K, T, y):
    alpha = numpyro.sample("alpha", dist.Normal(0, 10))
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([K]).to_event())
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    lags = jnp.stack([y[K - k : T - k] for k in range(1, K + 1)], axis=1)
    numpyro.sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=y[K:])


def garch(y, sigma1, **_):
    mu = flat("mu")
    alpha0 = flat("alpha0", support=constraints.positive)
    alpha1 = flat("alpha1", support=constraints.unit_interval)
    beta1 = numpyro.sample("beta1", dist.Uniform(0, 1 - alpha1))
    numpyro.factor("flat_on_triangle", jnp.log1p(-alpha1))

    def advance(variance, previous):
        return alpha0 + alpha1 * (previous - mu) ** 2 + beta1 * variance, variance

    _, variance = jax.lax.scan(advance, jnp.asarray(sigma1**2, float), y)
    numpyro.sample("y", dist.Normal(mu, jnp.sqrt(variance)), obs=y)


def gp_poisson(N, x, k, **_):
    rho = numpyro.sample("rho", dist.Gamma(25, 4))
    alpha = numpyro.sample("alpha", dist.HalfNormal(2))
    z = numpyro.sample("f_tilde", dist.Normal(0, 1).expand([N]).to_event())
    cov = alpha**2 * jnp.exp(-0.5 * ((x[:, None] - x) / rho) ** 2) + 1e-10 * jnp.eye(N)
    f = numpyro.deterministic("f", jnp.linalg.cholesky(cov) @ z)
    numpyro.sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def mixture(y, **_):
    mu = flat("mu", (2,), constraints.ordered_vector)
    numpyro.factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = numpyro.sample("sigma", dist.HalfNormal(2).expand([2]).to_event())
    theta = numpyro.sample("theta", dist.Beta(5, 5))
    weights = dist.Categorical(jnp.stack([theta, 1 - theta]))
    numpyro.sample("y", dist.MixtureSameFamily(weights, dist.Normal(mu, sigma)), obs=y)


def radon(J, county_idx, floor_measure, log_radon, **_):
    sigma_y = numpyro.sample("sigma_y", dist.HalfNormal(1))
    sigma_alpha = numpyro.sample("sigma_alpha", dist.HalfNormal(1))
    mu_alpha = numpyro.sample("mu_alpha", dist.Normal(0, 10))
    beta = numpyro.sample("beta", dist.Normal(0, 10))
    with numpyro.plate("county", J):
        z = numpyro.sample("alpha_raw", dist.Normal(0, 1))
    mean = (mu_alpha + sigma_alpha * z)[county_idx - 1] + beta * floor_measure
    numpyro.sample("y", dist.Normal(mean, sigma_y), obs=log_radon)


def irt(I, J, y):  # noqa: E741
    sigma_theta = numpyro.sample("sigma_theta", dist.HalfCauchy(2))
    theta = numpyro.sample("theta", dist.Normal(0, sigma_theta).expand([J]).to_event())
    sigma_a = numpyro.sample("sigma_a", dist.HalfCauchy(2))
    a = numpyro.sample("a", dist.LogNormal(0, sigma_a).expand([I]).to_event())
    mu_b = numpyro.sample("mu_b", dist.Normal(0, 5))
    sigma_b = numpyro.sample("sigma_b", dist.HalfCauchy(2))
    b = numpyro.sample("b", dist.Normal(mu_b, sigma_b).expand([I]).to_event())
    numpyro.sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


SUITE = {
    "eight_schools": (eight_schools, "eight_schools"),
    "eight_schools_centered": (eight_schools_centered, "eight_schools"),
    "kidiq": (kidiq, "kidiq"),
    "earnings": (earnings, "earnings"),
    "kilpisjarvi": (kilpisjarvi, "kilpisjarvi_mod"),
    "diamonds": (diamonds, "diamonds"),
    "ark": (ark, "arK"),
    "garch": (garch, "garch"),
    "gp_poisson": (gp_poisson, "gp_pois_regr"),
    "mixture": (mixture, "low_dim_gauss_mix"),
    "radon": (radon, "radon_all"),
    "irt": (irt, "irt_2pl"),
}


def read(stem):
    """One posteriordb data file, its lists as NumPy arrays."""
    with zipfile.ZipFile(FOLDER / "data" / f"{stem}.json.zip") as archive:
        fields = json.loads(archive.read(f"{stem}.json"))
    return {key: np.asarray(v) if isinstance(v, list) else v for key, v in fields.items()}


def load(name):
    model, stem = SUITE[name]
    return model, read(stem)


def reference(name):
    """The true mean and sd of each parameter."""
    return json.loads((FOLDER / "reference.json").read_text())[name]
