"""Eight models on simulated data. Most are well conditioned, which is NumPyro's best case."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.lax import scan
from scipy.special import expit


def normal(name, scale=1.0, size=()):
    return numpyro.sample(name, dist.Normal(0, scale).expand(size).to_event())


def logistic(x, y):
    logits = normal("intercept", 2.5) + x @ normal("beta", size=x.shape[1:])
    numpyro.sample("y", dist.Bernoulli(logits=logits), obs=y)


def logistic_data(rng):
    x = rng.normal(size=(1000, 20))
    return {"x": x, "y": rng.binomial(1, expit(x @ rng.normal(0, 0.3, 20)))}


def robust(x, y):
    nu = numpyro.sample("nu", dist.Gamma(2, 0.1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    numpyro.sample("y", dist.StudentT(nu, x @ normal("beta", size=x.shape[1:]), sigma), obs=y)


def robust_data(rng):
    x = rng.normal(size=(500, 5))
    return {"x": x, "y": x @ rng.normal(size=5) + rng.standard_t(4, 500)}


def many_means(y):
    numpyro.sample("y", dist.Normal(normal("mu", size=y.shape), 1), obs=y)


def many_means_data(rng):
    return {"y": rng.normal(0, 2**0.5, 200)}


def grouped_counts(x, group, groups, y):
    tau = numpyro.sample("tau", dist.HalfNormal(1))
    effect = tau * normal("z", size=(groups,))
    rate = jnp.exp(normal("intercept", 2) + normal("slope") * x + effect[group])
    numpyro.sample("y", dist.Poisson(rate), obs=y)


def grouped_counts_data(rng):
    x, group = rng.normal(size=600), rng.integers(60, size=600)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.4, 60)[group]))
    return {"x": x, "group": group, "groups": 60, "y": y}


def ordinal(x, y):
    ordered = dist.transforms.OrderedTransform()
    cuts = numpyro.sample(
        "cuts", dist.TransformedDistribution(dist.Normal(0, 2).expand([4]), ordered)
    )
    numpyro.sample("y", dist.OrderedLogistic(x @ normal("beta", size=x.shape[1:]), cuts), obs=y)


def ordinal_data(rng):
    x = rng.normal(size=(400, 4))
    latent = x @ rng.normal(0, 0.5, 4) + rng.logistic(size=400)
    return {"x": x, "y": np.digitize(latent, [-1.5, -0.5, 0.5, 1.5])}


def covariance(y):
    size = y.shape[1]
    scale = numpyro.sample("scale", dist.HalfNormal(2).expand([size]).to_event())
    factor = numpyro.sample("factor", dist.LKJCholesky(size, 2.0))
    rows = dist.MultivariateNormal(normal("mu", 3, (size,)), scale_tril=scale[:, None] * factor)
    numpyro.sample("y", rows, obs=y)


def covariance_data(rng):
    return {"y": rng.multivariate_normal(np.zeros(4), 0.7 * np.eye(4) + 0.3, 200)}


def volatility(y):
    step = numpyro.sample("step", dist.HalfNormal(0.2))
    log_sd = normal("level", 2) + step * jnp.cumsum(normal("z", size=y.shape))
    numpyro.sample("y", dist.Normal(0, jnp.exp(log_sd)), obs=y)


def volatility_data(rng):
    return {"y": rng.normal(0, np.exp(np.cumsum(rng.normal(0, 0.05, 500))))}


def latent_ar(y):
    rho = numpyro.sample("rho", dist.Uniform(-1, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(1))
    shocks = sigma * normal("z", size=y.shape)
    _, state = scan(lambda last, shock: (rho * last + shock,) * 2, 0.0, shocks)
    numpyro.sample("y", dist.Poisson(jnp.exp(normal("level", 2) + state)), obs=y)


def latent_ar_data(rng):
    state = np.zeros(300)
    for t in range(1, 300):
        state[t] = 0.8 * state[t - 1] + rng.normal(0, 0.3)
    return {"y": rng.poisson(np.exp(0.5 + state))}


MODELS = {
    "logistic": (logistic, logistic_data),
    "robust": (robust, robust_data),
    "many_means": (many_means, many_means_data),
    "grouped_counts": (grouped_counts, grouped_counts_data),
    "ordinal": (ordinal, ordinal_data),
    "covariance": (covariance, covariance_data),
    "volatility": (volatility, volatility_data),
    "latent_ar": (latent_ar, latent_ar_data),
}


def load(name):
    model, simulate = MODELS[name]
    return model, simulate(np.random.default_rng(0))
