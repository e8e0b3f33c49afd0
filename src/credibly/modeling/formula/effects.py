"""The expected response as one predictor varies, with the others typical and no group effect."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array, read_column
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.predictions import Predictions
from credibly.modeling.formula.specification import Specification
from credibly.modeling.formula.syntax import columns_of
from credibly.modeling.formula.table import Table
from credibly.modeling.protocols import Draws

_POINTS, _MOST_LEVELS = 60, 20


class Effect(NamedTuple):
    """`at` holds numbers or labels, and `means` is `(draw, point)` or `(draw, point, level)`."""

    column: str
    at: Any
    means: Array


def numeric_predictors(specification: Specification) -> dict[str, Array]:
    formula = specification.formula
    memory, names = specification.memory, columns_of([*formula.factors, *formula.curves])
    numeric = filter(memory.is_only_numbers, names)
    return {name: np.asarray(read_column(specification.table, name)) for name in numeric}


def _grid(specification: Specification, name: str) -> tuple[Any, Any, int]:
    """Some values that the column has, a row with each, and a row with its typical value."""
    if specification.memory.is_only_numbers(name):
        x = np.asarray(read_column(specification.table, name))
        order = np.argsort(x, kind="stable")
        even = np.searchsorted(x[order], np.linspace(x.min(), x.max(), _POINTS))
        rows = order[np.unique(np.minimum(even, len(x) - 1))]
        return x[rows], rows, order[len(x) // 2]
    labels = specification.memory.labels(specification.table, name)
    _, rows, counts = np.unique(labels.codes, return_index=True, return_counts=True)
    shown = np.sort(np.argsort(-counts, kind="stable")[:_MOST_LEVELS])
    return [labels.levels[n] for n in shown], rows[shown], rows[counts.argmax()]


def effects(specification: Specification, draws: Draws) -> Iterator[Effect]:
    formula, frame = specification.formula, specification.table.frame
    grids = {name: _grid(specification, name) for name in formula.predictors}
    for name in columns_of(
        [*(factor for term in formula.terms for factor in term), *formula.curves]
    ):
        at, rows, _ = grids[name]
        cells = {
            other: frame[other].iloc[rows if other == name else [typical] * len(rows)].array
            for other, (_, _, typical) in grids.items()
        }
        try:
            encoded = specification.encode(Values(Table(pd.DataFrame(cells)), specification.memory))
        except InputError:
            continue  # values that never meet in the data need not make sense together
        terms = [term for term in encoded.terms if term.structure.call.graph is None]
        if any(len(term.new) for term in terms):
            continue
        average = replace(encoded, groupings=[], terms=terms)
        fixed = Predictions(specification.family, average, {}, draws)
        yield Effect(name, at, fixed.response(slice(None), None))
