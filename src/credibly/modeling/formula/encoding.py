"""From a table to the arrays of a linear predictor, alike for the fitted rows and for new ones."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from credibly.errors import InputError, unknown
from credibly.modeling.formula.columns import Array, Labels, look_alikes
from credibly.modeling.formula.design import (
    Design,
    Evaluated,
    build_design,
    check_magnitude,
    constant_error,
    count_columns,
)
from credibly.modeling.formula.expressions import Values, spline_width
from credibly.modeling.formula.syntax import Factor, Formula, GroupTerm, Term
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
    # A spline is wide, so an empty one stands in for it until the design is known to fit.
    splines = {f: np.zeros((0, width)) for f in formula.factors if (width := spline_width(f))}
    evaluated = {f: splines[f] if f in splines else values.of(f) for f in formula.factors}
    for factor, value in evaluated.items():
        if isinstance(value, Labels):
            _check_levels(factor.name, value, values)
            cautions += look_alikes(factor.name, value)
    terms: dict[frozenset[object], list[GroupTerm]] = {}
    for term in formula.groups:
        terms.setdefault(frozenset(term.by), []).append(term)
    count_columns(formula.terms, evaluated, count)
    for same in terms.values():
        _check_effects(same, evaluated, count)
    evaluated |= {factor: values.of(factor) for factor in splines}
    groupings = [_grouping(same, values, evaluated) for same in terms.values()]
    for grouping in groupings:
        cautions += look_alikes(grouping.name, Labels(grouping.index, grouping.levels))
    offset = sum((_offset(factor, values) for factor in formula.offsets), np.zeros(count))
    cautions += values.cautions
    return Rows(build_design(formula.terms, evaluated, count), offset, groupings, cautions)


def _offset(factor: Factor, values: Values) -> Array:
    offset = values.numbers(factor, "An offset")
    check_magnitude(factor.name, np.append(offset, 1.0))  # a tiny one does no harm
    return offset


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


def _name(by: Term) -> str:
    return ":".join(factor.name for factor in by)


def _check_effects(terms: list[GroupTerm], evaluated: Evaluated, rows: int) -> None:
    count = 0
    for term in terms:
        if (count := count + count_columns(term.terms, evaluated, rows)) > MOST_GROUP_EFFECTS:
            raise InputError(
                f"{count} effects vary by {_name(term.by)!r}, and the limit is "
                f"{MOST_GROUP_EFFECTS}. For a factor with many levels, write "
                "(1 | g) + (1 | g:factor)."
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
    name, groups = _name(terms[0].by), _groups(terms[0].by, values)
    designs = [build_design(term.terms, evaluated, len(groups.codes)) for term in terms]
    names = [name for design in designs for name in design.names]
    if len(groups.levels) == 1:
        raise constant_error(name, repr(groups.levels[0]))
    if len(set(names)) < len(names):
        raise InputError(
            f"Two terms give {name!r} the same effect. A term has an intercept unless it starts "
            "with 0, as in (1 | g) + (0 + x | g)."
        )
    sets = [
        size
        for term, design in zip(terms, designs, strict=True)
        for size in ([len(design.names)] if term.correlated else [1] * len(design.names))
    ]
    matrix, baseline = zip(*((design.matrix, design.baseline) for design in designs), strict=True)
    design = Design(names, np.hstack(matrix), np.concatenate(baseline))
    return Grouping(name, groups.levels, groups.codes, design, sets)
