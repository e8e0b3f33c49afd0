"""Counts without an upper limit."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from numpyro import distributions as dist

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import Family, Given, Own, read_counts
from credibly.modeling.formula.families.bounded import shape_parameter
from credibly.modeling.formula.families.links import Link
from credibly.modeling.formula.families.operations import NUMPY, Operations
from credibly.modeling.formula.syntax import Factor

_LARGEST_RATE = 9e18  # past this, a count is no 64-bit integer


def _poisson(rng: np.random.Generator, rate: Array) -> NDArray[np.int64]:
    return rng.poisson(np.minimum(rate, _LARGEST_RATE))


class Poisson(Family):
    title = "poisson"
    links = ("log", "identity")
    is_discrete = True

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        return cls(response.name, link, read_counts(cls, response, values))

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        return y * self.link.log_mean(o, eta) - self.link.mean(o, eta)

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        return [-o.log_gamma(y + 1.0)]

    def variance(self, mean: Array, given: Given) -> Array:
        return mean

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> NDArray[np.int64]:
        return _poisson(rng, self.link.mean(NUMPY, eta))


class NegativeBinomial(Poisson):
    title = "negative_binomial"

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        log_odds = self.link.log_mean(o, eta) - o.xp.log(given["shape"])
        return y * log_odds + (y + given["shape"]) * o.log_sigmoid(-log_odds)

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        shape = given["shape"]
        return [o.log_gamma(y + shape) - o.log_gamma(shape), *super().normalisers(o, y, given)]

    def variance(self, mean: Array, given: Given) -> Array:
        return mean + mean**2 / given["shape"]

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> NDArray[np.int64]:
        return _poisson(rng, rng.gamma(given["shape"], self.mean(eta, given) / given["shape"]))

    def own(self, centred: bool) -> dict[str, Own]:
        return shape_parameter()


class ZeroInflatedPoisson(Poisson):
    """0 with probability `zi`, and otherwise a Poisson count."""

    title = "zero_inflated_poisson"

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        counted = o.xp.log1p(-given["zi"]) + super().log_density(o, y, eta, given)
        log_zi = o.xp.log(given["zi"])
        return o.xp.where(y == 0, log_zi - o.log_sigmoid(log_zi - counted), counted)

    def mean(self, eta: Array, given: Given) -> Array:
        return (1 - given["zi"]) * super().mean(eta, given)

    def information(self, eta: Array, given: Given) -> Array:
        """A zero tells of the rate only as far as it is likely to be a count."""
        rate = self.link.mean(NUMPY, eta)
        counted = (1 - given["zi"]) * np.exp(-rate)
        share = np.where(self.y == 0, counted / (counted + given["zi"]), 1)
        return share * (rate if self.link.name == "log" else 1 / rate)

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> NDArray[np.int64]:
        return super().draw(rng, eta, given) * (rng.random(eta.shape) >= given["zi"])

    def own(self, centred: bool) -> dict[str, Own]:
        return {"zi": Own(dist.Uniform(0.0, 1.0), 0.2, is_share=True)}
