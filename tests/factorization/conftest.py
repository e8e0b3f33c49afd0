"""Simulated ratings, and fits that several files share."""

import numpy as np
import pandas as pd
import pytest

import credibly as cb


@pytest.fixture(scope="session")
def simulate():
    """Ratings of distinct pairs, with `truth`, their value before the noise."""

    def build(users, items, count, rank, noise=0.5, seed=0):
        rng = np.random.default_rng(seed)
        left, right = rng.normal(size=(users, rank)), rng.normal(size=(items, rank))
        truth = 3 + left @ right.T + rng.normal(0, 0.5, (users, 1)) + rng.normal(0, 0.5, items)
        user, item = np.divmod(rng.permutation(truth.size)[:count], items)
        table = pd.DataFrame({"user": user, "item": item, "truth": truth[user, item]})
        return table.assign(rating=rng.normal(table["truth"], noise))

    return build


@pytest.fixture(scope="session")
def ratings(simulate):
    """Rows to fit, and rows held out."""
    table = simulate(80, 50, 3000, rank=2)
    return table[:1800], table[1800:]


@pytest.fixture(scope="session")
def fits(ratings):
    return {method: cb.factorize(ratings[0], 2, method) for method in ("cavi", "gibbs")}


@pytest.fixture(params=["cavi", "gibbs"])
def fit(request, fits):
    return fits[request.param]
