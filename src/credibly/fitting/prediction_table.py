"""Predictions as a table with a row for each new row, in bounded memory."""

from typing import Any

import numpy as np
import pandas as pd

from credibly.modeling.formula.families.levels import Choice
from credibly.modeling.formula.model import FormulaFit
from credibly.modeling.formula.predictions import for_new_rows, read_new_rows, responses
from credibly.modeling.formula.table import Table
from credibly.results.axes import unused
from credibly.results.result import Result

_MOST_DRAWS = 4000


def prediction_table(
    model: FormulaFit, result: Result, new: Table, *, of_mean: bool, seed: int
) -> pd.DataFrame:
    """The new rows as they were given, and then the figures."""
    rng, family = np.random.default_rng(seed), model.specification.family
    table = read_new_rows(model.specification, new)
    predictions = for_new_rows(model.specification, table, result.pooled(_MOST_DRAWS), rng)
    means = np.concatenate([chunk.mean(axis=0) for chunk in responses(predictions, table, None)])
    figures: dict[str, Any]
    if isinstance(family, Choice):
        figures = {f"p[{level}]": p for level, p in zip(family.levels, means.T, strict=True)}
        figures["most_likely"] = family.labelled(means.argmax(axis=1))
    else:
        # Counts keep to whole numbers.
        method: Any = "inverted_cdf" if family.is_discrete and not of_mean else "linear"
        spreads = [
            [chunk.std(axis=0, ddof=1), *np.quantile(chunk, [0.025, 0.975], axis=0, method=method)]
            for chunk in responses(predictions, table, None if of_mean else rng)
        ]
        figures = dict(zip(("sd", "q2.5", "q97.5"), np.concatenate(spreads, axis=1), strict=True))
        figures = {"mean": means} | figures
    frame = new.frame.reset_index(drop=True)
    added = pd.DataFrame({unused(name, set(frame.columns)): x for name, x in figures.items()})
    return pd.concat([frame, added], axis=1)
