"""The sampler leaves the joint distribution alone, and agrees with quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import credibly as cb
from credibly.factorization import cavi
from credibly.factorization.gibbs import Chain
from credibly.factorization.model import Cells, Model, State
from credibly.factorization.moments import means_of, pack
from credibly.factorization.priors import Gamma, NormalWishart, Population

USERS, ITEMS = np.array([0, 0, 0, 0, 0, 1, 1, 2]), np.array([0, 0, 1, 2, 3, 0, 1, 0])
NOISE_PRIOR = Gamma(3.0, 0.5)


def from_the_prior(rng, side):
    covariance = stats.invwishart.rvs(side.size + 2, np.eye(side.size) / 4, random_state=rng)
    normals = rng.normal(size=(2 + len(side), side.size)) @ np.linalg.cholesky(covariance).T
    population = Population(normals[:2], np.linalg.inv(covariance))
    return side.covariates @ population.coefficients + normals[2:], population


def expected_ratings(users, items):
    left, right = users[USERS], items[ITEMS]
    return (left[:, :-1] * right[:, :-1]).sum(axis=1) + left[:, -1] + right[:, -1]


def features(model, values, users, state):
    items, precision = means_of(state.items), state.noise_precision
    found = [precision, precision * np.sum((values - expected_ratings(users, items)) ** 2)]
    for side, traits, (coefficients, population_precision) in (
        (model.users, users, state.user_population),
        (model.items, items, state.item_population),
    ):
        for gaps in (traits - side.covariates @ coefficients, coefficients):
            found.append(np.vdot(gaps @ population_precision, gaps))
        found += [*np.diag(population_precision), *np.exp(traits[0]), *traits[-1] ** 2]
    return np.log(found)


def largest_drift(rng, replicates):
    """In standard errors, over one sweep from independent draws of parameters and ratings."""
    model = Model(Cells.of(USERS, ITEMS, np.ones(len(USERS))), rank=1)
    chain, changes = Chain(model, rng, cavi.start(model, rng, lambda *_: None)), []
    for _ in range(replicates):
        (users, of_users), (items, of_items) = (
            from_the_prior(rng, side) for side in (model.users, model.items)
        )
        precision = rng.gamma(NOISE_PRIOR.shape) / NOISE_PRIOR.rate
        values = rng.normal(expected_ratings(users, items), precision**-0.5)
        chain.model = Model(Cells.of(USERS, ITEMS, values), rank=1)
        chain.model.noise_prior = NOISE_PRIOR
        chain.state = State(pack(items.T), of_users, of_items, precision)
        before = features(model, values, users, chain.state)
        changes.append(features(model, values, chain.step().users.points, chain.state) - before)
    return np.abs(np.mean(changes, axis=0) / stats.sem(changes)).max()


@pytest.mark.parametrize("replicates", [200, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_sweep_leaves_the_joint_distribution_alone(rng, replicates):
    assert largest_drift(rng, replicates) < 4.5


def test_that_test_fails_a_sampler_whose_populations_are_not_drawn(rng, monkeypatch):
    monkeypatch.setattr(NormalWishart, "draw", lambda family, _: family.expected())
    assert largest_drift(rng, 100) > 4.5


def bias_kernel(codes, rated):
    """The covariance of biases, as a multiple of their variance. The last code is a newcomer."""
    logs = np.log(np.bincount(codes[:rated]))
    activity = (np.append(logs, logs.min()) - logs.mean())[codes]
    return np.equal.outer(codes, codes) + 1 + np.outer(activity, activity)


@pytest.mark.slow
def test_without_factors_it_agrees_with_quadrature_over_the_three_variances(rng):
    users = np.array([0, 0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 0, 4, 5, 1, 5])
    items = np.array([0, 1, 2, 3, 4, 0, 1, 2, 0, 1, 3, 2, 0, 1, 0, 0, 4, 0, 5, 5])
    rated = 15
    values = rng.normal(50 + 4 * rng.normal(size=6)[users] + 3 * items, 3)[:rated]
    standard = stats.zscore(values)

    grid = np.exp(np.linspace(-6, 4, 21))
    variances = np.stack(np.meshgrid(grid, grid, grid)).reshape(3, -1)
    kernels = bias_kernel(users, rated), bias_kernel(items, rated), np.eye(len(users))
    joint = np.einsum("kg,kij->gij", variances, kernels)
    old, cross = joint[:, :rated, :rated], joint[:, rated:, :rated]
    inverse = np.linalg.inv(old)
    logs = -(standard @ inverse @ standard + np.linalg.slogdet(old)[1]) / 2
    priors = stats.invgamma([1.5, 1.5, 0.5], scale=[0.125, 0.125, 0.005])
    weights = np.exp(logs + (priors.logpdf(variances.T) + np.log(variances.T)).sum(axis=1))
    means = cross @ inverse @ standard
    spreads = np.einsum("gii->gi", joint[:, rated:, rated:] - cross @ inverse @ cross.mT)
    mean, square = (np.average(m, axis=0, weights=weights) for m in (means, spreads + means**2))
    mean, sd = values.mean() + values.std() * mean, values.std() * np.sqrt(square - mean**2)

    pairs = pd.DataFrame({"user": users, "item": items})
    fit = cb.factorize(pairs[:rated].assign(rating=values), 0, "gibbs", draws=500, check=False)
    found, error = fit.predict(pairs[rated:]), 1000**-0.5  # about half of the draws are effective
    assert np.abs((found["mean"] - mean) / sd).max() < 3 * error
    assert np.abs(np.log(found["sd"] / sd)).max() < 2 * error
