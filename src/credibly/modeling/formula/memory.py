"""What a formula learns from the fitted rows, so that new rows are read in the same way."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from credibly.errors import InputError
from credibly.modeling.formula.columns import (
    Array,
    Labels,
    as_labels,
    number,
    quote,
    read_column,
    read_labels,
)
from credibly.modeling.formula.table import Table

Learned = TypeVar("Learned")


class Memory:
    """Keeps the first answer to each question: a column's kind and levels, a mean, some knots."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Any] = {}
        self._keeps_new_levels = False

    @contextmanager
    def extended(self) -> Iterator["Memory"]:
        """A copy that, within the block, also comes to know the new levels that it meets."""
        other = Memory()
        other._known, other._keeps_new_levels = dict(self._known), True
        yield other
        other._keeps_new_levels = False

    def recall(self, key: Hashable, learn: Callable[[], Learned]) -> Learned:
        if key not in self._known:
            self._known[key] = learn()
        return self._known[key]

    def is_only_numbers(self, column: str) -> bool:
        return ("numbers", column) in self._known and ("levels", column) not in self._known

    def column(self, table: Table, name: str) -> Array | Labels:
        if ("labels", name) in self._known:
            return self.labels(table, name)
        value = read_column(table, name)
        if not isinstance(value, Labels):
            self._known["numbers", name] = True
            return value
        if ("numbers", name) in self._known:
            words = np.isnan([number(level) for level in value.levels])[value.codes]
            raise InputError(
                f"{name!r} held numbers in the fit, but now holds labels such as "
                f"{quote(table, name, int(words.argmax()))}. Give numbers."
            )
        self._known["labels", name] = True
        return self.aligned(name, value)

    def labels(self, table: Table, name: str) -> Labels:
        labels = read_labels(table, name)
        if ("levels", name) not in self._known:
            return self.aligned(name, labels)
        # Whether 1.10 is a number or a code depends on the other cells, which new rows may lack.
        written = as_labels(table.frame[name])
        first_rows = np.unique(written.codes, return_index=True)[1]
        known = set(self._known["levels", name])
        levels = []
        for text, row in zip(written.levels, first_rows, strict=True):
            as_number = as_labels([number(text)]).levels if text not in known else []
            spellings = [text, labels.levels[labels.codes[row]], *as_number]
            levels.append(next((word for word in spellings if word in known), spellings[1]))
        return self.aligned(name, Labels(written.codes, levels))

    def aligned(self, key: Hashable, labels: Labels) -> Labels:
        """With the levels first seen under `key`, and then any new ones."""
        known = self.recall(("levels", key), lambda: labels.levels)
        if known is labels.levels:
            return labels
        levels = list(dict.fromkeys([*known, *labels.levels]))
        if self._keeps_new_levels:
            self._known["levels", key] = levels
        return Labels(pd.Index(levels).get_indexer(labels.levels)[labels.codes], levels)
