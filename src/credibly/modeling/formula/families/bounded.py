"""Continuous responses that are positive, or between 0 and 1. A larger `shape` means less noise."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpyro import distributions as dist

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import (
    Family,
    Given,
    Own,
    read_numbers,
    read_positive,
    require,
)
from credibly.modeling.formula.families.links import FOR_PROBABILITIES, Link
from credibly.modeling.formula.families.operations import NUMPY, Operations
from credibly.modeling.formula.syntax import Factor


def shape_parameter() -> dict[str, Own]:
    """From 0.1 to 400 with probability 0.95."""
    return {"shape": Own(dist.LogNormal(2.0, 2.0), float(np.exp(2)))}


class Gamma(Family):
    title = "gamma"
    links = ("log", "inverse", "identity")

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        return cls(response.name, link, read_positive(cls, response, values))

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        log_ratio = o.xp.log(y) - self.link.log_mean(o, eta)
        return given["shape"] * (log_ratio - o.xp.exp(log_ratio))

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        shape = given["shape"]
        return [shape * o.xp.log(shape) - o.log_gamma(shape), -o.xp.log(y)]

    def variance(self, mean: Array, given: Given) -> Array:
        return mean**2 / given["shape"]

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> Array:
        return rng.gamma(given["shape"], self.mean(eta, given) / given["shape"])

    def own(self, centred: bool) -> dict[str, Own]:
        return shape_parameter()


class Beta(Family):
    """`shape` is the sum of the distribution's two usual parameters."""

    title = "beta"
    links = FOR_PROBABILITIES

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        y = read_numbers(cls, response, values)
        needs = "The beta family needs numbers strictly between 0 and 1"
        fix = "Divide a percentage by 100, or for counts out of a total choose the binomial family."
        require((y > 0) & (y < 1), needs, response.name, y, values, fix)
        return cls(response.name, link, y)

    def _halves(self, o: Operations, eta: Any, given: Given) -> list[Any]:
        assert self.link.log_miss
        logs = self.link.log_mean(o, eta), self.link.log_miss(o, eta)
        return [given["shape"] * o.xp.exp(log) for log in logs]

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        a, b = self._halves(o, eta, given)
        return a * o.xp.log(y) + b * o.xp.log1p(-y) - o.log_gamma(a) - o.log_gamma(b)

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        return [o.log_gamma(given["shape"]), -o.xp.log(y) - o.xp.log1p(-y)]

    def variance(self, mean: Array, given: Given) -> Array:
        """Less than the true one near 0 and 1, so that the information is right there too."""
        spread = mean * (1 - mean)
        return spread / (given["shape"] + 1 / spread - 3)

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> Array:
        a, b = np.maximum(self._halves(NUMPY, eta, given), 1e-300)
        return rng.beta(a, b, eta.shape)

    def own(self, centred: bool) -> dict[str, Own]:
        return shape_parameter()
