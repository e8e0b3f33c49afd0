"""A small map and some times, and each term's covariance by dense algebra."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

# A triangle with a tail, a pair, and the island 7. Region 4 has no data.
EDGES = {"from": [0, 1, 2, 2, 3, 5, 7], "to": [1, 2, 0, 3, 4, 6, 7]}
TIMES = np.array([0, 1, 2, 4, 5, 8, 9, 10, 12])


def _scaled_inverse(precision):
    covariance = linalg.pinvh(precision, rtol=1e-11)
    return covariance / np.exp(np.log(covariance.diagonal()).mean())


class Dense:
    @staticmethod
    def roughness(times, order, period=None):
        """The sum of each divided difference, squared, times its width."""
        count, total = len(times), 0
        for first in range(count - (0 if period else order)):
            places = np.arange(first, first + order + 1)
            at = times[places % count] + (period or 0) * (places // count)
            row = np.zeros(count)
            row[places % count] = np.linalg.inv(np.vander(at - at[0] * 1.0))[0] * order
            total += np.outer(row, row) * np.ptp(at) / order
        return total

    @classmethod
    def walk(cls, times, order, period=None):
        return _scaled_inverse(cls.roughness(times, order, period))

    @staticmethod
    def intrinsic(edges, parts):
        size = sum(map(len, parts))
        adjacency, covariance = np.zeros((size, size)), np.eye(size)
        adjacency[edges["from"], edges["to"]] = adjacency[edges["to"], edges["from"]] = 1
        laplacian = np.diag(adjacency.sum(axis=0)) - adjacency
        for part in (part for part in parts if len(part) > 1):
            covariance[np.ix_(part, part)] = _scaled_inverse(laplacian[np.ix_(part, part)])
        return covariance


@pytest.fixture(scope="session")
def dense():
    return Dense


@pytest.fixture(scope="session")
def graphs():
    return {"map": EDGES}


@pytest.fixture(scope="session")
def spatial():
    return Dense.intrinsic(EDGES, [range(5), [5, 6], [7]])


@pytest.fixture(scope="session")
def rows():
    rng = np.random.default_rng(0)
    t, r = np.resize(TIMES, 30), np.resize([0, 1, 2, 3, 5, 6, 7], 30)
    x, z = rng.normal(size=30), rng.uniform(size=30)
    y = np.sin(t / 2) + np.cos(r) + x / 2 + rng.normal(0, 0.5, 30)
    columns = {"t": t, "u": t + np.sqrt(t), "r": r, "x": x, "z": z, "g": np.resize([*"abcd"], 30)}
    return pd.DataFrame({"y": y, "count": rng.poisson(np.exp(y)), **columns})
