"""What a family of distributions, a divergence and the one loop say to each other."""

from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy.linalg import solve_triangular

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats

_DRAWS_TO_MATCH = 10  # for each coordinate


class Distribution(Protocol):
    """Over positions."""

    @property
    def metric(self) -> Metric:
        """Its rough shape."""

    def draw(self, rng: np.random.Generator, count: int, *, paired: bool = False) -> Floats:
        """`paired` draws come from opposite noise, which cancels much of a gradient's error."""

    def log_density(self, positions: Floats) -> Floats: ...


class Variation(NamedTuple):
    """How an objective gains as mass moves, at draws from the current distribution.

    Attributes:
        values: The gain from more mass at each position, up to a constant.
        forces: The gradients of the values, which give the reparameterised estimate. Without them
            a family uses the score function.
    """

    positions: Floats
    values: Floats
    forces: Floats | None


class Family(Distribution, Protocol):
    """One member of it, which never changes."""

    def score(self, positions: Floats) -> Floats:
        """The gradient of `log_density`."""

    def plan(self, effort: int, *, small_batches: bool) -> tuple[Floats, int]:
        """The rate of each step of a round, and the draws of one step."""

    def stepped(self, variation: Variation, rate: float) -> Self:
        """A rate of 1 would go all the way, if the objective were quadratic."""


def noise(rng: np.random.Generator, count: int, size: int, paired: bool) -> Floats:
    if not paired:
        return rng.standard_normal((count, size))
    half = rng.standard_normal((-(-count // 2), size))
    return np.concatenate([half, -half])[:count]


def standardised(points: Floats, weights: Floats) -> Floats:
    """Moved so that their weighted mean is 0, and their covariance the identity."""
    points = points - weights @ points
    lower = np.linalg.cholesky((points.T * weights) @ points)
    return solve_triangular(lower, points.T, lower=True).T


def matched_noise(rng: np.random.Generator, count: int, size: int) -> Floats:
    """With exactly the standard normal's mean and covariance, if there are draws enough."""
    if count < _DRAWS_TO_MATCH * (size + 1):
        return rng.standard_normal((count, size))
    found = rng.permutation(noise(rng, count, size, paired=True))
    return standardised(found, np.full(count, 1 / count))


def falling_rates(steps: int, last: float) -> Floats:
    """A third of the steps travel. Then the rate falls as 1 / step, which averages the noise."""
    return 1 / np.maximum(np.linspace(3 - 0.5 / last, 1 / last, steps), 2)
