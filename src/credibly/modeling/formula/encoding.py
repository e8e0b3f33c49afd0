"""From a table to the arrays of a linear predictor, alike for the fitted rows and for new ones."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from credibly.errors import InputError, unknown
from credibly.modeling.formula.columns import Array, Labels, look_alikes
from credibly.modeling.formula.design import Design, Evaluated, build_design, constant_error
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.syntax import Formula, GroupTerm, Term
from credibly.modeling.formula.terms.structure import Placed, Structure

MOST_GROUP_EFFECTS = 12
_ESCAPES = str.maketrans({":": r"\:", "\\": r"\\"})  # so that no two groups get one name


@dataclass(frozen=True)
class Grouping:
    """All the effects that vary by one set of groups.

    Attributes:
        levels: The groups of the fit, and then any new ones.
        index: Each row's place among `levels`.
        sets: The number of effects in each run of correlated ones.
    """

    name: str
    levels: list[str]
    index: NDArray[np.intp]
    design: Design
    sets: list[int]

    @property
    def effects(self) -> list[str]:
        return ["1" if name == "Intercept" else name for name in self.design.names]

    @property
    def names(self) -> list[str]:
        return [f"{effect}|{self.name}" for effect in self.effects]

    @property
    def sd_names(self) -> list[str]:
        return [f"{name}_sigma" for name in self.names]

    @property
    def correlation_name(self) -> str:
        return f"{self.name}_corr"

    @property
    def spans(self) -> list[range]:
        """The places of the effects in each run."""
        return [range(end - n, end) for n, end in zip(self.sets, np.cumsum(self.sets), strict=True)]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """The effects behind each correlation."""
        return [(a, b) for span in self.spans for b in span for a in range(span.start, b)]


@dataclass(frozen=True)
class Rows:
    design: Design
    offset: Array
    groupings: list[Grouping]
    cautions: list[str]
    terms: list[Placed] = field(default_factory=list)

    @property
    def structures(self) -> list[Structure]:
        return [term.structure for term in self.terms]


def encode(formula: Formula, values: Values) -> Rows:
    count, cautions = len(values.table.frame), []
    evaluated = {factor: values.of(factor) for factor in formula.factors}
    for factor, value in evaluated.items():
        if isinstance(value, Labels):
            _check_levels(factor.name, value, values)
            cautions += look_alikes(factor.name, value)
    terms: dict[frozenset[object], list[GroupTerm]] = {}
    for term in formula.groups:
        terms.setdefault(frozenset(term.by), []).append(term)
    groupings = [_grouping(same, values, evaluated) for same in terms.values()]
    for grouping in groupings:
        cautions += look_alikes(grouping.name, Labels(grouping.index, grouping.levels))
    offset = sum((values.numbers(f, "An offset") for f in formula.offsets), np.zeros(count))
    cautions += values.cautions
    return Rows(build_design(formula.terms, evaluated, count), offset, groupings, cautions)


def _check_levels(name: str, labels: Labels, values: Values) -> None:
    known = values.memory.recall(("coefficients", name), lambda: labels.levels)
    if len(known) == 1:
        raise constant_error(name, repr(known[0]))
    if (new := labels.codes >= len(known)).any():
        row = int(new.argmax())
        raise InputError(
            f"The fit has no coefficient for {name!r} in {values.table.row(row)}. "
            f"{unknown('level', labels.levels[labels.codes[row]], known)}"
        )


def _groups(by: Term, values: Values) -> Labels:
    factors = [values.labels(factor) for factor in by]
    if len(factors) == 1:
        return factors[0]
    index = factors[0].codes
    for other in factors[1:]:
        index = pd.factorize(index * len(other.levels) + other.codes, sort=True)[0]
    levels = [
        ":".join(factor.levels[factor.codes[row]].translate(_ESCAPES) for factor in factors)
        for row in np.unique(index, return_index=True)[1]
    ]
    return values.memory.aligned(by, Labels(index, levels))


def _grouping(terms: list[GroupTerm], values: Values, evaluated: Evaluated) -> Grouping:
    name, groups = ":".join(factor.name for factor in terms[0].by), _groups(terms[0].by, values)
    designs = [build_design(term.terms, evaluated, len(groups.codes)) for term in terms]
    names = [name for design in designs for name in design.names]
    if len(groups.levels) == 1:
        raise constant_error(name, repr(groups.levels[0]))
    if len(set(names)) < len(names):
        raise InputError(
            f"Two terms give {name!r} the same effect. A term has an intercept unless it starts "
            "with 0, as in (1 | g) + (0 + x | g)."
        )
    if len(names) > MOST_GROUP_EFFECTS:
        raise InputError(
            f"{len(names)} effects vary by {name!r}, and the limit is {MOST_GROUP_EFFECTS}. For a "
            "factor with many levels, write (1 | g) + (1 | g:factor)."
        )
    sets = [
        size
        for term, design in zip(terms, designs, strict=True)
        for size in ([len(design.names)] if term.correlated else [1] * len(design.names))
    ]
    matrix, baseline = zip(*((design.matrix, design.baseline) for design in designs), strict=True)
    design = Design(names, np.hstack(matrix), np.concatenate(baseline))
    return Grouping(name, groups.levels, groups.codes, design, sets)
