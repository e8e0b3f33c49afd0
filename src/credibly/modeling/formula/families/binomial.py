"""Successes out of a number of trials, or out of one."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array, look_alikes, number
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import Family, Given, read_counts, require
from credibly.modeling.formula.families.links import FOR_PROBABILITIES, Link
from credibly.modeling.formula.families.operations import NUMPY, Operations
from credibly.modeling.formula.syntax import Factor
from credibly.modeling.spelling import spell

_OUTCOMES = {
    **dict.fromkeys(["false", "f", "no", "n"], 0.0),
    **dict.fromkeys(["true", "t", "yes", "y"], 1.0),
}
_OF_TRIALS, _OF_FAILURES = ("p", "prop", "proportion"), "cbind"


def trials_of(response: Factor) -> list[Factor]:
    """The factors that sum to the trials of a response such as `p(successes, trials)`."""
    if len(arguments := response.arguments_of(*_OF_TRIALS) or []) == 2:
        return arguments[1:]
    return arguments if len(arguments := response.arguments_of(_OF_FAILURES) or []) == 2 else []


def read_trials(response: Factor, values: Values) -> dict[str, Array]:
    counts = [read_counts(Binomial, factor, values) for factor in trials_of(response)]
    return {"trials": np.sum(counts, axis=0)} if counts else {}


class Binomial(Family):
    title = "binomial"
    links = FOR_PROBABILITIES
    is_discrete = True

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        if not (known := read_trials(response, values)):
            raise InputError(
                "Write a binomial response as p(successes, trials) or cbind(successes, failures). "
                "For one trial in each row, choose the family bernoulli."
            )
        successes = (response.arguments_of(*_OF_TRIALS, _OF_FAILURES) or [])[0]
        y = read_counts(cls, successes, values)
        needs, fix = "Successes cannot exceed trials", "Write p(successes, trials), in that order."
        require(y <= known["trials"], needs, successes.name, y, values, fix)
        if not known["trials"].any():
            raise InputError(f"{response.name} has no trial in any row. {fix}")
        return cls(successes.name, link, y, known)

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        assert self.link.log_miss
        misses = given.get("trials", 1.0) - y
        return y * self.link.log_mean(o, eta) + misses * self.link.log_miss(o, eta)

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        n = given["trials"]
        return [o.log_gamma(n + 1.0) - o.log_gamma(y + 1.0) - o.log_gamma(n - y + 1.0)]

    def mean(self, eta: Array, given: Given) -> Array:
        return given.get("trials", 1.0) * super().mean(eta, given)

    def variance(self, mean: Array, given: Given) -> Array:
        return mean * (1 - mean / given.get("trials", 1.0))

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> NDArray[np.int64]:
        return rng.binomial(np.int64(given.get("trials", 1)), self.link.mean(NUMPY, eta))


class Bernoulli(Binomial):
    title = "bernoulli"

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        labels, name = values.labels(response), response.name
        levels = labels.levels
        outcomes = np.array([_outcome(level) for level in levels])
        if not np.isnan(outcomes).any():
            return cls(name, link, outcomes[labels.codes])
        column = next(iter(response.columns.values()))
        declared = values.table.frame[column].dtype == "category"
        are_words = declared or all(np.isnan(number(level)) for level in levels)
        if len(levels) == 2 and are_words and not look_alikes(name, labels):
            zero, one = np.argsort(np.nan_to_num(outcomes, nan=0.5), kind="stable")
            meaning = f"{levels[one]!r} counts as 1 and {levels[zero]!r} as 0"
            caution = (
                f"In {name!r}, {meaning}. To choose for yourself, write the response as "
                f"I({spell(column)} == {levels[zero]!r})."
            )
            return cls(name, link, (labels.codes == one) * 1.0, {}, meaning, [caution])
        # The rarest strange label is the likeliest slip.
        counts = np.where(np.isnan(outcomes), np.bincount(labels.codes), np.inf)
        position = int(counts[labels.codes].argmin())
        raise InputError(
            f"The bernoulli family needs two outcomes (0 and 1, yes and no, true and false, or "
            f"two labels), but {name!r} has {levels[labels.codes[position]][:60]!r} in "
            f"{values.table.row(position)}. Correct the cell, or say what counts as 1, as in "
            "I(y > 0) or I(y == 'sold')."
        )

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        if self.link.name == "cloglog":
            return super().log_density(o, y, eta, given)
        return self.link.log_mean(o, (2 * y - 1) * eta)  # the other links are symmetric

    def normalisers(self, o: Operations, y: Any, given: Given) -> Sequence[Any]:
        return ()


def _outcome(level: str) -> float:
    if (value := number(level)) in (0, 1):
        return value
    return _OUTCOMES.get(level.strip().lower(), np.nan)
