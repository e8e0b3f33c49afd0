"""The ELBO and the predictions of coordinate ascent, against simulation from its factors."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from credibly.factorization import cavi
from credibly.factorization.model import Cells, Model
from credibly.factorization.moments import covariances_of, means_of

DRAWS = 20_000


def random_problem(rng, count, rank):
    """With repeated pairs, and users and items that have one rating."""
    users, items = (np.unique(rng.integers(n, size=count), return_inverse=True)[1] for n in (7, 5))
    values = rng.normal(size=count)
    model = Model(Cells.of(users, items, values), rank)
    return users, items, values, model, cavi.ascend(model, cavi.start(model, rng, lambda *_: None))


@settings(max_examples=12)
@given(st.integers(2, 60), st.integers(0, 4), st.integers(0, 99))
def test_the_elbo_never_falls(count, rank, seed):
    *_, model, sweeps = random_problem(np.random.default_rng(seed), count, rank)
    bounds = [cavi.elbo(model, sweep) for sweep in islice(sweeps, 40)]
    assert np.diff(bounds).min() > -1e-9
    assert bounds[-1] > bounds[0]


def log_normal(values, means, covariances):
    gaps = (values - means)[..., None]
    squares = (gaps.mT @ np.linalg.solve(covariances, gaps))[..., 0, 0]
    return -(squares + np.linalg.slogdet(2 * np.pi * covariances)[1]) / 2


def log_population(family, coefficients, covariance):
    rows = np.linalg.inv(family.weight)
    joint = np.einsum("ab,nij->naibj", rows, covariance).reshape(DRAWS, *[coefficients[0].size] * 2)
    normal = log_normal(coefficients.reshape(DRAWS, -1), family.coefficients.ravel(), joint)
    return normal + stats.invwishart(family.freedom, family.scatter).logpdf(covariance.T)


def simulate_side(rng, side, moments, family):
    """Draws of all traits, a newcomer's last, and log(prior / q) of the side."""
    covariance = stats.invwishart(family.freedom, family.scatter).rvs(DRAWS, rng)
    root, rows = np.linalg.cholesky(covariance), np.linalg.cholesky(np.linalg.inv(family.weight))
    coefficients = family.coefficients + rows @ rng.normal(size=(DRAWS, 2, side.size)) @ root.mT
    ratio = log_population(side.prior, coefficients, covariance)
    ratio -= log_population(family, coefficients, covariance)
    traits = []
    for covariates, *own in zip(
        side.covariates, means_of(moments), covariances_of(moments).T, strict=True
    ):
        traits.append((q := stats.multivariate_normal(*own)).rvs(DRAWS, rng))
        ratio += log_normal(traits[-1], covariates @ coefficients, covariance) - q.logpdf(
            traits[-1]
        )
    deviation = (root @ rng.normal(size=(DRAWS, side.size, 1)))[..., 0]
    return np.array([*traits, side.newcomer @ coefficients + deviation]), ratio


def expected_ratings(left, right):
    return (left[..., :-1] * right[..., :-1]).sum(axis=-1) + left[..., -1] + right[..., -1]


@pytest.mark.slow
def test_the_elbo_and_the_predictions_are_the_expectations_under_the_factors(rng):
    users, items, values, model, sweeps = random_problem(rng, 30, rank=2)
    sweep = next(sweeps)
    left, left_ratio = simulate_side(rng, model.users, sweep.users, sweep.user_populations)
    right, right_ratio = simulate_side(rng, model.items, sweep.items, sweep.item_populations)
    prior, q = (stats.gamma(g.shape, scale=1 / g.rate) for g in (model.noise_prior, sweep.noise))
    precision = q.rvs(DRAWS, rng)
    fitted = stats.norm(expected_ratings(left[users], right[items]), precision**-0.5)
    ratios = left_ratio + right_ratio + prior.logpdf(precision) - q.logpdf(precision)
    ratios += fitted.logpdf(values[:, None]).sum(axis=0)
    assert abs(ratios.mean() - cavi.elbo(model, sweep)) < 4.5 * stats.sem(ratios)

    pairs = np.indices((len(left), len(right))).reshape(2, -1)
    new = rng.normal(expected_ratings(left[pairs[0]], right[pairs[1]]), precision**-0.5)
    mean, variance = cavi.component(model, sweep).predict(*pairs)
    for draws, stated in ((new, mean), ((new - mean[:, None]) ** 2, variance)):
        assert np.abs((draws.mean(axis=1) - stated) / stats.sem(draws, axis=1)).max() < 4.5
