"""Responses with a location and a scale, `sigma`."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpyro import distributions as dist

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import (
    Estimate,
    Family,
    Given,
    Own,
    moments,
    read_numbers,
    read_positive,
)
from credibly.modeling.formula.families.links import Link
from credibly.modeling.formula.families.operations import NUMPY, Operations
from credibly.modeling.formula.syntax import Factor

# Residuals this small beside the response are rounding errors.
_EXACT = 1e-13


class Gaussian(Family):
    title = "gaussian"
    links: ClassVar[tuple[str, ...]] = ("identity", "log")

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        y = read_numbers(cls, response, values)
        if link.name == "log" and y.mean() <= 0:
            raise InputError(
                f"The log link needs a positive mean, but that of {response.name!r} is "
                f"{y.mean():.3g}. Choose the identity link."
            )
        return cls(response.name, link, y)

    def _measured(self, o: Operations, y: Any) -> Any:
        """The response on the scale of `sigma`."""
        return y

    def _standardised(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        return (self._measured(o, y) - self.link.mean(o, eta)) * (1 / given["sigma"])

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        return -0.5 * self._standardised(o, y, eta, given) ** 2

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        return [-o.xp.log(given["sigma"]) - 0.5 * np.log(2 * np.pi)]

    def variance(self, mean: Array, given: Given) -> Array:
        return np.full_like(mean, given["sigma"] ** 2)

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> Array:
        return rng.normal(self.link.mean(NUMPY, eta), given["sigma"], eta.shape)

    def own(self, centred: bool) -> dict[str, Own]:
        spread = moments(self._measured(NUMPY, self.y), centred)[1]
        return {"sigma": Own(dist.Exponential(1 / spread), spread)}

    def as_normal(self) -> Array | None:
        return self._measured(NUMPY, self.y) if self.link.name == "identity" else None

    def score(self, eta: Array, given: Given, information: Array) -> Array:
        return self._standardised(NUMPY, self.y, eta, given) * np.sqrt(information)

    def estimate(
        self, eta: Array, doubt: Array, freedom: float, last: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        residuals = self._standardised(NUMPY, self.y, eta, {"sigma": 1.0})
        sigma = np.sqrt(np.sum(residuals**2) / max(freedom, 1))
        if freedom == 0 or sigma < _EXACT * moments(self._measured(NUMPY, self.y), False)[1]:
            raise InputError(
                f"The predictors fit {self.name!r} exactly, which leaves no noise to estimate. "
                "Take out any predictor that was computed from the response, or add rows."
            )
        return {"sigma": Estimate(float(sigma), (2 * max(freedom, 1)) ** -0.5)}


class LogNormal(Gaussian):
    """`eta` and `sigma` are the mean and sd of the response's logarithm."""

    title = "lognormal"
    links = ("identity",)

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        return cls(response.name, link, read_positive(cls, response, values))

    def _measured(self, o: Operations, y: Any) -> Any:
        return o.xp.log(y)

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        return [*super().normalisers(o, y, given), -o.xp.log(y)]

    def mean(self, eta: Array, given: Given) -> Array:
        return np.exp(eta + given["sigma"] ** 2 / 2)

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> Array:
        return rng.lognormal(eta, given["sigma"])

    def extent(self, offset: Array, centred: bool) -> tuple[float, float]:
        return moments(np.log(self.y) - offset, centred)

    def information(self, eta: Array, given: Given) -> Array:
        return np.full_like(eta, given["sigma"] ** -2)


class Student(Gaussian):
    title = "student"

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        nu = given["nu"]
        return -(nu + 1) / 2 * o.xp.log1p(self._standardised(o, y, eta, given) ** 2 * (1 / nu))

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        half = given["nu"] / 2
        scale = given["sigma"] * o.xp.sqrt(2 * np.pi * half)
        return [o.log_gamma(half + 0.5) - o.log_gamma(half) - o.xp.log(scale)]

    def variance(self, mean: Array, given: Given) -> Array:
        """Of the normal distribution with the same information."""
        return super().variance(mean, given) * (given["nu"] + 3) / (given["nu"] + 1)

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> Array:
        return self.mean(eta, given) + given["sigma"] * rng.standard_t(given["nu"], eta.shape)

    def own(self, centred: bool) -> dict[str, Own]:
        return super().own(centred) | {"nu": Own(dist.Gamma(2.0, 0.1), 6.0)}

    def as_normal(self) -> None:
        return None

    def score(self, eta: Array, given: Given, information: Array) -> Array:
        return Family.score(self, eta, given, information)

    def estimate(
        self, eta: Array, doubt: Array, freedom: float, last: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        super().estimate(eta, doubt, freedom, last)  # refuses an exact fit
        return Family.estimate(self, eta, doubt, freedom, last)
