"""A tiny model of each kind in the catalogue, with its log posterior written again in SciPy.

Most share one posterior, in which `log(rate)` is normal. Every approximation can be exact there,
and a lost Jacobian or prior moves the mean by a third of an sd or more.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

import credibly as cb

_rng = np.random.default_rng(0)
Y = _rng.normal(1.5, 3.0, 64)
X = _rng.normal(size=64)
HEIGHTS = _rng.normal(3.0, 1.5, 200)
COUNTS = _rng.poisson(5.0, 64)
SERIES = np.array([1.9, 0.7, 1.6, 2.4])
NOISE = 3.0


class Specimen(NamedTuple):
    """`log_density` takes each variable of `grid`, and is of their natural scale."""

    build: Callable[[], Any]
    log_density: Callable[..., Any]
    grid: dict[str, Any]


def _summed(log_densities):
    return log_densities.sum(axis=-1)


def _prior():
    return {"rate": dist.LogNormal(0.2, 0.7)}


def _log_prior(rate):
    return stats.lognorm(0.7, scale=np.exp(0.2)).logpdf(rate)


def _log_posterior(rate):
    return _log_prior(rate) + _summed(stats.norm(np.log(rate)[..., None], NOISE).logpdf(Y))


def _of_rate(build, log_density=_log_posterior):
    return Specimen(build, log_density, {"rate": np.linspace(0.01, 30, 6000)})


def _rows(params, data):
    return dist.Normal(jnp.log(params["rate"]), NOISE).log_prob(data["y"])


def _numpyro(y):
    rate = numpyro.sample("rate", _prior()["rate"])
    numpyro.sample("y", dist.Normal(jnp.log(rate), NOISE), obs=y)


def _pymc():
    import pymc as pm

    with pm.Model() as model:
        pm.Normal("y", pm.math.log(pm.LogNormal("rate", 0.2, 0.7)), NOISE, observed=Y)
    return cb.from_pymc(model)


def _density(log_density, **options):
    return cb.from_density(
        log_density, {"rate": 1.0}, {"rate": dist.constraints.positive}, **options
    )


def _in_jax(params):
    return _prior()["rate"].log_prob(params["rate"]) + _rows(params, {"y": Y}).sum()


def _in_python(params):
    level = np.log(params["rate"])
    return -level - ((level - 0.2) / 0.7) ** 2 / 2 - np.sum((Y - level) ** 2) / (2 * NOISE**2)


def _loss(params, data):
    return (data["y"] - jnp.log(params["rate"])) ** 2


def _looping(params, data):
    """`_rows`, by a loop that JAX cannot differentiate."""
    steps = (0, params["rate"] / 8)
    rate = jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, 2 * s[1]), steps)[1]
    return _rows({"rate": rate}, data)


def _estimate(params, key):
    return _rows(params, {"y": Y}).sum() + 0.6 * jax.random.normal(key) - 0.6**2 / 2


def _simulate(params, key):
    return jnp.log(params["rate"]) + NOISE * jax.random.normal(key, Y.shape)


def _log_f(params, x):
    return jnp.sum(x * jnp.log(params["rate"]) - x**2 / 2) / NOISE**2


def _linear(params):
    return cb.statespace.LinearGaussian(
        transition=1,
        transition_cov=0.25,
        observation=1,
        observation_cov=0.36,
        initial_mean=jnp.log(params["rate"]),
        initial_cov=0.09,
    )


def _general(params):
    return cb.statespace.StateSpace(
        initial=dist.Normal(jnp.log(params["rate"]), 0.3),
        transition=lambda x, t: dist.Normal(x, 0.5),
        observation=lambda x, t: dist.Normal(x, 0.6),
    )


def _of_series(rate):
    times = np.arange(len(SERIES))
    cov = 0.09 + 0.25 * np.minimum.outer(times, times) + 0.36 * np.eye(len(times))
    misses = SERIES - np.log(rate)[:, None]
    return _log_prior(rate) + stats.multivariate_normal(cov=cov).logpdf(misses)


def _formula(y, family, **priors):
    return cb.from_formula("y ~ 1", {"y": y}, family, priors=priors)


def _of_heights(Intercept, sigma):
    squares = np.sum((HEIGHTS - Intercept[..., None]) ** 2, axis=-1)
    prior = stats.norm(2.7, 0.2).logpdf(Intercept) + stats.expon(scale=2).logpdf(sigma)
    return prior - len(HEIGHTS) * np.log(sigma) - squares / (2 * sigma**2)


def _of_counts(Intercept):
    rows = stats.poisson(np.exp(Intercept)[:, None]).logpmf(COUNTS)
    return stats.norm(1.4, 0.1).logpdf(Intercept) + _summed(rows)


def _of_tails(Intercept, sigma, nu):
    rows = stats.t(nu[..., None], Intercept[..., None], sigma[..., None]).logpdf(HEIGHTS)
    priors = stats.lognorm(0.1, scale=1.5).logpdf(sigma) + stats.lognorm(0.1, scale=8).logpdf(nu)
    return stats.norm(2.7, 0.2).logpdf(Intercept) + priors + _summed(rows)


def _discrete(params, data):
    return dist.Normal(params["k"] / 4, NOISE).log_prob(data["y"])


def _of_discrete(k):
    return stats.binom(12, 0.3).logpmf(k) + _summed(stats.norm(k[:, None] / 4, NOISE).logpdf(Y))


def _nodes():
    precision = cb.nodes.Gamma("precision", 20, rate=100)
    return cb.from_nodes(cb.nodes.Normal("y", 1.0, precision=precision, observed=Y))


def _of_nodes(precision):
    rows = stats.norm(1.0, precision[:, None] ** -0.5).logpdf(Y)
    return stats.gamma(20, scale=1 / 100).logpdf(precision) + _summed(rows)


def _sparse():
    return cb.models.sparse_regression(X[:, None], Y + 2 * X, sigma=NOISE, tau=0.6, df=9)


def _of_sparse(beta):
    """The intercept has a flat prior, so it leaves the centred data."""
    x, y = X - X.mean(), Y + 2 * X - np.mean(Y + 2 * X)
    prior = stats.t(9, scale=NOISE * 0.6 / 3 / X.std()).logpdf(beta)
    return prior + _summed(stats.norm(beta[:, None] * x, NOISE).logpdf(y))


SPECIMENS = {
    "formula_normal": Specimen(
        lambda: _formula(
            HEIGHTS, "gaussian", Intercept="Normal(2.7, 0.2)", sigma="Exponential(0.5)"
        ),
        _of_heights,
        {"Intercept": np.linspace(2.2, 3.6, 281), "sigma": np.linspace(1.1, 2.2, 276)},
    ),
    "formula_log_concave": Specimen(
        lambda: _formula(COUNTS, "poisson", Intercept="Normal(1.4, 0.1)"),
        _of_counts,
        {"Intercept": np.linspace(1, 2, 2000)},
    ),
    "formula_other": Specimen(
        lambda: _formula(
            HEIGHTS,
            "student",
            Intercept="Normal(2.7, 0.2)",
            sigma=dist.LogNormal(np.log(1.5), 0.1),
            nu=dist.LogNormal(np.log(8), 0.1),
        ),
        _of_tails,
        {
            "Intercept": np.linspace(2.4, 3.4, 21),
            "sigma": np.linspace(1.1, 1.9, 21),
            "nu": np.linspace(4.5, 13.5, 21),
        },
    ),
    "likelihood": _of_rate(lambda: cb.from_likelihood(_rows, _prior(), {"y": Y})),
    "loss": _of_rate(lambda: cb.from_loss(_loss, _prior(), {"y": Y}, 1 / (2 * NOISE**2))),
    "numpyro": _of_rate(lambda: cb.from_numpyro(_numpyro, Y)),
    "pymc": _of_rate(_pymc),
    "density": _of_rate(lambda: _density(_in_jax)),
    "no_gradient": _of_rate(lambda: _density(_in_python, jittable=False)),
    "rows_without_gradient": _of_rate(lambda: cb.from_likelihood(_looping, _prior(), {"y": Y})),
    "discrete": Specimen(
        lambda: cb.from_likelihood(_discrete, {"k": dist.Binomial(12, 0.3)}, {"y": Y}),
        _of_discrete,
        {"k": np.arange(13)},
    ),
    "nodes": Specimen(_nodes, _of_nodes, {"precision": np.linspace(0.02, 0.4, 2000)}),
    "sparse_regression": Specimen(_sparse, _of_sparse, {"beta": np.linspace(-2, 5, 2000)}),
    "linear_state_space": _of_rate(
        lambda: cb.from_state_space(_linear, _prior(), SERIES), _of_series
    ),
    "state_space": _of_rate(lambda: cb.from_state_space(_general, _prior(), SERIES), _of_series),
    "estimator": _of_rate(lambda: cb.from_estimator(_estimate, _prior())),
    "unnormalized": _of_rate(lambda: cb.from_unnormalized(_log_f, _simulate, _prior(), Y)),
    "simulator": _of_rate(lambda: cb.from_simulator(_simulate, _prior(), Y, jnp.mean, True)),
}


def _of_family(family):
    shares = np.linspace(0.1, 0.9, 12)
    y = {"beta": shares, "bernoulli": shares > 0.5}.get(family, np.arange(12) % 3 + 1)
    formula = "p(y, n) ~ 1" if family == "binomial" else "y ~ 1"
    return lambda: cb.from_formula(formula, {"y": y, "n": np.full(12, 4)}, family)


def _misses(params, data):
    return data["y"] > jnp.log(params["rate"])


def _switching():
    numpyro.sample("y", dist.Normal(numpyro.sample("on", dist.Bernoulli(0.5))), obs=0.3)


_OTHER_FAMILIES = ("beta", "zero_inflated_poisson", "ordinal", "categorical", "quantile")
RELATIVES = {
    "formula_normal": {"lognormal": _of_family("lognormal")},
    "formula_log_concave": {
        name: _of_family(name) for name in ("bernoulli", "binomial", "negative_binomial", "gamma")
    },
    "formula_other": {name: _of_family(name) for name in _OTHER_FAMILIES},
    "no_gradient": {
        "numpy": lambda: cb.from_loss(
            lambda params, data: np.abs(data["y"] - params["rate"].item()), _prior(), {"y": Y}
        ),
        "loop": lambda: _density(lambda params: _looping(params, {"y": Y}).sum()),
    },
    "rows_without_gradient": {"jumps": lambda: cb.from_loss(_misses, _prior(), {"y": Y})},
    "discrete": {"numpyro": lambda: cb.from_numpyro(_switching)},
    "nodes": {
        "mixture": lambda: cb.models.gaussian_mixture(Y, 2),
        "topics": lambda: cb.models.topics(COUNTS.reshape(16, 4), 2),
    },
    "unnormalized": {
        "ising": lambda: cb.models.ising(Y.reshape(8, 8) > 1),
        "ergm": lambda: cb.models.ergm([(0, 1), (1, 2), (2, 4)]),
    },
}
"""The other models that a kind's description names."""
