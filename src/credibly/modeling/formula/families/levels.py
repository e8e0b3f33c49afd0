"""Responses that are one of a few levels, in order or not. `y` is each row's place among them."""

import ast
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from credibly.errors import InputError, listed, unknown
from credibly.modeling.formula.columns import Array, Labels, look_alikes, number
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import Estimate, Family, Given, Own, maximise
from credibly.modeling.formula.families.binomial import Binomial
from credibly.modeling.formula.families.links import FOR_PROBABILITIES, Link
from credibly.modeling.formula.families.operations import NUMPY, Operations
from credibly.modeling.formula.syntax import Factor
from credibly.modeling.spelling import spell

MOST_LEVELS = 50


@dataclass
class Choice(Family):
    is_discrete = True

    levels: list[str] = field(default_factory=list)

    @classmethod
    def _of(cls, name: str, link: Link, labels: Labels, meaning: str) -> Self:
        if not 2 <= len(labels.levels) <= MOST_LEVELS:
            raise InputError(
                f"The {cls.title} family needs from 2 to {MOST_LEVELS} levels, and {name!r} has "
                f"{len(labels.levels):,}. Merge levels, or choose another family."
            )
        cautions = look_alikes(name, labels)
        return cls(
            name, link, labels.codes.astype(np.float64), {}, meaning, cautions, labels.levels
        )

    @abstractmethod
    def mean(self, eta: Array, given: Given) -> Array:
        """The probability of each level, on a last axis."""

    def draw(self, rng: np.random.Generator, eta: Array, given: Given) -> NDArray[np.int64]:
        below = np.cumsum(self.mean(eta, given)[..., :-1], axis=-1)
        return (rng.random((*below.shape[:-1], 1)) > below).sum(axis=-1)

    def labelled(self, codes: NDArray[Any]) -> NDArray[Any]:
        """The levels themselves: as numbers if they all are."""
        numbers = np.array([number(level) for level in self.levels])
        if not np.isfinite(numbers).all():
            return np.array(self.levels, object)[codes]
        return (numbers.astype(np.int64) if (numbers % 1 == 0).all() else numbers)[codes]


class Categorical(Choice):
    """`eta` has a last axis: the log odds of each later level against the first."""

    title = "categorical"
    links = ("logit",)

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        labels = values.labels(response)
        return cls._of(response.name, link, labels, f"each level against {labels.levels[0]!r}")

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        total, chosen = 0.0, 0.0
        for level in range(1, len(self.levels)):
            total -= o.log_sigmoid(total - eta[..., level - 1])
            chosen += (y == level) * eta[..., level - 1]
        return chosen - total

    def mean(self, eta: Array, given: Given) -> Array:
        return special.softmax(np.insert(eta, 0, 0.0, axis=-1), axis=-1)

    def parts(self) -> Sequence[Family]:
        return [
            Binomial(self.name, self.link, hit * 1.0, {"trials": (hit | (self.y == 0)) * 1.0})
            for hit in (self.y == level for level in range(1, len(self.levels)))
        ]


class Ordinal(Choice):
    """The probability of level `k` or a lower one is the link's mean at `cutpoints[k] - eta`."""

    title = "ordinal"
    links = FOR_PROBABILITIES

    @classmethod
    def read(cls, response: Factor, values: Values, link: Link) -> Self:
        response, *order = response.arguments_of("ordered") or [response]
        labels = values.labels(response)
        cells = values.table.frame[next(iter(response.columns.values()))]
        if order:
            labels = _reordered(response.name, labels, order)
        elif not getattr(cells.dtype, "ordered", False):
            numbers = np.array([number(level) for level in labels.levels])
            if np.isnan(numbers).any():
                values.of(response)  # names a stray word among numbers
                example = ", ".join(map(repr, labels.levels[:MOST_LEVELS]))
                raise InputError(
                    f"The labels of {response.name!r} have no order. List them from lowest to "
                    f"highest, as in ordered({spell(response.name)}, {example}), or use numbers or "
                    "an ordered pandas Categorical."
                )
            labels = labels.in_order([labels.levels[n] for n in np.argsort(numbers)])
        return cls._of(response.name, link, labels, " < ".join(labels.levels))

    def log_density(self, o: Operations, y: Any, eta: Any, given: Given) -> Any:
        cutpoints, level, top = given["cutpoints"], y.astype(int), len(self.levels) - 1
        below = self.link.log_mean(o, cutpoints[..., o.xp.maximum(level - 1, 0)] - eta)
        up_to = self.link.log_mean(o, cutpoints[..., o.xp.minimum(level, top - 1)] - eta)
        up_to = o.xp.where(level == top, 0.0, up_to)
        gap = o.xp.where(level == 0, -1.0, below - up_to)
        return up_to + o.xp.where(level == 0, 0.0, o.xp.log(-o.xp.expm1(gap)))

    def mean(self, eta: Array, given: Given) -> Array:
        up_to = self.link.mean(NUMPY, given["cutpoints"][..., None, :] - eta[..., None])
        return np.diff(up_to, prepend=0.0, append=1.0)

    @cached_property
    def counts(self) -> Array:
        return np.bincount(self.y.astype(int)).astype(np.float64)

    @cached_property
    def _marginal_cutpoints(self) -> Array:
        return self.link.to_eta(np.cumsum(self.counts)[:-1] / len(self.y))

    @cached_property
    def anchor(self) -> int:
        """The cutpoint whose place the intercept takes while sampling: the best known."""
        return int(np.abs(np.cumsum(self.counts)[:-1] - len(self.y) / 2).argmin())

    def given(self, estimates: Mapping[str, Estimate]) -> Given:
        spacing = self._marginal_cutpoints - self._marginal_cutpoints[self.anchor]
        return {"cutpoints": estimates["stretch"].value * spacing}

    def information(self, eta: Array, given: Given) -> Array:
        up, here, down = (self.log_density(NUMPY, self.y, eta + n, given) for n in (0.1, 0, -0.1))
        return np.fmax((2 * here - up - down) / 0.01, 0)

    def estimate(
        self, eta: Array, doubt: Array, freedom: float, last: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        return maximise(self, {"stretch": Own(None, 1.0)}, eta, doubt, last)


def _reordered(name: str, labels: Labels, order: list[Factor]) -> Labels:
    if not all(isinstance(factor.tree, ast.Constant) for factor in order):
        raise InputError("Put each level in quotes, as in ordered(y, 'low', 'middle', 'high').")
    levels = list(dict.fromkeys(str(ast.literal_eval(factor.tree)) for factor in order))
    if missing := [level for level in labels.levels if level not in levels]:
        raise InputError(
            f"ordered() leaves out {listed(map(repr, missing))} of {name!r}. "
            f"{unknown('level', missing[0], levels)}"
        )
    return labels.in_order([level for level in levels if level in labels.levels])
