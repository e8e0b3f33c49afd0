"""Targets whose every figure is known. Those of one size share their compiled programs."""

import jax.numpy as jnp
import numpy as np
import pytest

import credibly as cb


class Gaussian:
    def __init__(self, mean, covariance):
        self.mean, self.covariance = np.asarray(mean, float), np.asarray(covariance, float)
        self.sd, self.precision = np.sqrt(np.diag(self.covariance)), np.linalg.inv(self.covariance)
        self.log_evidence = np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2
        self.model = cb.from_density(self.log_density, {"x": np.zeros(len(mean))})

    def log_density(self, params):
        offset = params["x"] - self.mean
        return -jnp.sum(offset * (self.precision * offset).sum(axis=1)) / 2

    def assert_drawn(self, posterior, slack=0.0):
        """Means and covariances within 4.5 standard errors of 4,000 independent draws."""
        draws = posterior.draws["x"][0]
        white = np.linalg.solve(np.linalg.cholesky(self.covariance), (draws - self.mean).T)
        error, identity = 4.5 / np.sqrt(len(draws)), np.eye(len(white))
        np.testing.assert_array_less(np.abs(white.mean(axis=1)), error + slack)
        np.testing.assert_array_less(
            np.abs(np.cov(white) - identity), (error + slack) * (1 + identity) ** 0.5
        )


@pytest.fixture(scope="session")
def gaussian():
    return Gaussian


@pytest.fixture(scope="session")
def independent():
    return Gaussian([3.0, -2000.0, 0.001], np.diag([0.5, 100.0, 1e-4]) ** 2)


@pytest.fixture(scope="session")
def correlated():
    sd = np.array([0.5, 100.0, 1e-3])
    return Gaussian([3.0, -200.0, 0.01], np.outer(sd, sd) * (0.3 * np.eye(3) + 0.7))
