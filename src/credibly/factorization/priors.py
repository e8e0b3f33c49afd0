"""The conjugate distributions of all that is not a trait, on standardised ratings."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammaln, multigammaln

from credibly.factorization.moments import means_of, pack, places
from credibly.methods.numerics import Floats

_TRAIT_VARIANCE = 0.25


class Population(NamedTuple):
    """The traits of users, or of items, are normal around `covariates @ coefficients`."""

    coefficients: Floats
    precision: Floats

    def newcomer(self, covariates: Floats) -> Floats:
        """The packed moments of one who has no rating."""
        mean = covariates @ self.coefficients
        covariance = np.asarray(np.linalg.inv(self.precision), np.float64)
        return pack(mean[:, None], covariance[..., None])


class NormalWishart(NamedTuple):
    """A distribution of populations.

    The covariance is inverse Wishart with `scatter` and `freedom`. Given it, the coefficients are
    matrix normal, with `weight` as the precision between their rows.
    """

    coefficients: Floats
    weight: Floats
    scatter: Floats
    freedom: float

    @classmethod
    def prior(cls, covariates: int, size: int) -> Self:
        """With the least whole `freedom` that gives the covariance a mean, which is `scatter`."""
        scatter = _TRAIT_VARIANCE * np.eye(size)
        return cls(np.zeros((covariates, size)), np.eye(covariates), scatter, size + 2)

    def given(self, covariates: Floats, moments: Floats) -> "NormalWishart":
        pull = self.weight @ self.coefficients
        weight = self.weight + covariates.T @ covariates
        cross = pull + covariates.T @ means_of(moments)
        coefficients = np.asarray(np.linalg.solve(weight, cross), np.float64)
        squares = moments.sum(axis=0)[places(len(self.scatter))[:-1, :-1]]
        scatter = self.scatter + squares + self.coefficients.T @ pull - coefficients.T @ cross
        return NormalWishart(coefficients, weight, scatter, self.freedom + len(moments))

    def expected(self) -> Population:
        return Population(self.coefficients, self.freedom * np.linalg.inv(self.scatter))

    def draw(self, rng: np.random.Generator) -> Population:
        """By Bartlett's decomposition."""
        size = len(self.scatter)
        bartlett = np.tril(rng.standard_normal((size, size)), -1)
        np.fill_diagonal(bartlett, np.sqrt(rng.chisquare(self.freedom - np.arange(size))))
        root = np.linalg.solve(np.linalg.cholesky(self.scatter).T, bartlett)
        normals = rng.standard_normal(self.coefficients.shape)
        shifts = np.linalg.solve(np.linalg.cholesky(self.weight).T, normals)
        return Population(self.coefficients + np.linalg.solve(root.T, shifts.T).T, root @ root.T)

    def newcomer(self, covariates: Floats) -> Floats:
        """As `Population.newcomer`, averaged over populations."""
        leverage = covariates @ np.linalg.solve(self.weight, covariates)
        covariance = (1 + leverage) * self.scatter / (self.freedom - len(self.scatter) - 1)
        return pack((covariates @ self.coefficients)[:, None], covariance[..., None])

    @property
    def log_normaliser(self) -> float:
        """Up to a constant that a prior shares with its posterior."""
        size = len(self.scatter)
        log_scatter, log_weight = (np.linalg.slogdet(m)[1] for m in (self.scatter, self.weight))
        logs = self.freedom * (log_scatter + size * np.log(np.pi)) + size * log_weight
        return multigammaln(self.freedom / 2, size) - logs / 2


class Gamma(NamedTuple):
    """A distribution of the noise's precision. The defaults are its prior."""

    shape: float = 0.5
    rate: float = 0.005

    def given(self, count: int, squared_error: float) -> "Gamma":
        return Gamma(self.shape + count / 2, self.rate + squared_error / 2)

    def expected(self) -> float:
        return self.shape / self.rate

    def draw(self, rng: np.random.Generator) -> float:
        return rng.gamma(self.shape) / self.rate

    @property
    def noise_variance(self) -> float:
        return self.rate / (self.shape - 1)

    @property
    def log_normaliser(self) -> float:
        """Up to a constant that a prior shares with its posterior."""
        return gammaln(self.shape) - self.shape * np.log(2 * np.pi * self.rate)
