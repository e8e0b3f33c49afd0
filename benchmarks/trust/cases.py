"""Posteriors with a known truth: the suite, and fourteen that can be drawn from exactly.

A case of our own returns its model, and many exact draws of each variable.
"""

from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy import stats

import credibly as cb
from benchmarks import suite

MANY = 400_000


def of_vector(log_density, size, support=constraints.real, start=0.0):
    return cb.from_density(
        lambda p: log_density(p["x"]), {"x": np.full(size, start)}, {"x": support}
    )


def funnel(rng):
    def model():
        log_variance = numpyro.sample("omega", dist.Normal(0, 3))
        numpyro.sample("x", dist.Normal(0, jnp.exp(log_variance / 2)).expand([9]))

    omega = rng.normal(0, 3, MANY)
    x = rng.normal(size=(MANY, 9)) * np.exp(omega / 2)[:, None]
    return cb.from_numpyro(model), {"omega": omega, "x": x}


def banana(rng):
    x = rng.normal(size=(MANY, 2))
    x[:, 1] = x[:, 0] ** 2 + x[:, 1] / 2
    return of_vector(lambda x: -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2, 2), {"x": x}


def heavy_tails(rng):
    draws = stats.multivariate_t(np.zeros(5), df=3).rvs(MANY, rng)
    return of_vector(lambda x: -4 * jnp.log1p(x @ x / 3), 5), {"x": draws}


def _two_modes(rng, share, distance, size):
    def log_density(x):
        near, far = -((x - 0.5) @ (x - 0.5)) / 2, -((x + distance) @ (x + distance)) / 2
        return jnp.logaddexp(np.log(1 - share) + near, np.log(share) + far)

    centres = np.where(rng.uniform(size=(MANY, 1)) < share, -distance, 0.5)
    return of_vector(log_density, size), {"x": centres + rng.normal(size=(MANY, size))}


def distant_modes(rng):
    return _two_modes(rng, 0.5, 10.0, 2)


def minor_mode(rng):
    return _two_modes(rng, 0.1, 6.0, 4)


def near_modes(rng):
    """So near that a weighted draw strays into the other."""
    return _two_modes(rng, 0.2, 8.0, 1)


def outliers(rng):
    def log_density(x):
        return jnp.logaddexp(np.log(0.9) - x @ x / 2, np.log(0.1 / 4) - x @ x / 32)

    scales = np.where(rng.uniform(size=(MANY, 1)) < 0.1, 4, 1)
    return of_vector(log_density, 1), {"x": scales * rng.normal(size=(MANY, 1))}


def correlated(rng):
    def log_density(x):
        return -(x[0] ** 2) / 2 - jnp.sum((x[1:] - 0.9 * x[:-1]) ** 2) / (2 * 0.19)

    return of_vector(log_density, 200), {"x": rng.normal(size=(MANY, 1))}


def independent(rng):
    scales = np.geomspace(0.1, 10, 200)
    model = of_vector(lambda x: -jnp.sum((x / scales) ** 2) / 2, 200)
    return model, {"x": rng.normal(size=(MANY // 8, 200)) * scales}


def boundary(rng):
    """No success in 20 trials."""
    model = of_vector(lambda p: 20 * jnp.log1p(-p).sum(), 1, constraints.unit_interval, 0.5)
    return model, {"x": rng.beta(1, 21, (MANY, 1))}


def skewed(rng):
    shapes = np.array([2.0, 3.0, 5.0, 10.0, 30.0])
    model = of_vector(
        lambda x: jnp.sum((shapes - 1) * jnp.log(x) - x), 5, constraints.positive, 1.0
    )
    return model, {"x": rng.gamma(shapes, size=(MANY, 5))}


def shares(rng):
    counts = np.array([40.0, 20.0, 10.0, 5.0, 3.0, 12.0])
    model = of_vector(lambda x: (counts - 1) @ jnp.log(x), 6, constraints.simplex, 1 / 6)
    return model, {"x": rng.dirichlet(counts, MANY)}


def ring(rng):
    grid = np.linspace(0, 6, 60_001)
    weights = grid * np.exp(-2 * (grid - 3) ** 2)
    radius, angle = (
        rng.choice(grid, MANY, p=weights / weights.sum()),
        rng.uniform(0, 2 * np.pi, MANY),
    )
    draws = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    return of_vector(lambda x: -2 * (jnp.linalg.norm(x) - 3) ** 2, 2, start=1.0), {"x": draws}


def ratio(rng):
    """Only a deterministic site shows whether the correlation is right."""
    covariance = np.array([[1, 0.5], [0.5, 1]])

    def model():
        x = numpyro.sample("x", dist.MultivariateNormal(np.array([8.0, 8.0]), covariance))
        numpyro.deterministic("ratio", x[0] / x[1])

    x = rng.multivariate_normal([8, 8], covariance, MANY)
    return cb.from_numpyro(model), {"x": x, "ratio": x[:, 0] / x[:, 1]}


OWN = {
    case.__name__: case
    for case in (
        *(funnel, banana, heavy_tails, skewed, minor_mode, distant_modes),
        *(independent, correlated, boundary, shares, ring, ratio),
    )
}
CASES = [*OWN, *suite.SUITE]
HALVES = {"chosen on": [*CASES[::2], "near_modes", "outliers"], "held out": CASES[1::2]}
OWN |= {"near_modes": near_modes, "outliers": outliers}
CASES += ["near_modes", "outliers"]


def _centre_and_width(values, heavy):
    low, median, high = np.quantile(values, [0.1587, 0.5, 0.8413], axis=0)
    return np.where(heavy, [median, (high - low) / 2], [values.mean(0), values.std(0)])


def truth_of(draws):
    heavy = {k: stats.kurtosis(v, fisher=False) > 20 for k, v in draws.items()}
    return {k: (*_centre_and_width(v, heavy[k]), heavy[k]) for k, v in draws.items()}


@cache
def load(name):
    """The model, and each variable's true centre, width, and whether its tail is heavy."""
    if name in suite.SUITE:
        model, data = suite.load(name)
        truth = {k: (v["mean"], v["sd"], False) for k, v in suite.reference(name).items()}
        return cb.from_numpyro(model, **data), truth
    model, draws = OWN[name](np.random.default_rng(0))
    return model, truth_of(draws)


def true_error(posterior, truth):
    errors = []
    for name, (centre, width, heavy) in truth.items():
        draws = posterior.draws[name]
        with np.errstate(all="ignore"):
            found = _centre_and_width(draws.reshape(np.prod(draws.shape[:2]), -1), heavy)
            errors += [*np.abs(found[0] - np.ravel(centre)) / np.ravel(width)]
            errors += [*np.abs(np.log(found[1] / np.ravel(width)))]
    return float(np.nan_to_num(errors, nan=np.inf).max())
