"""The names of users and items. They are compared as text, so 7, 7.0 and "7" are one name."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from credibly.factorization.moments import Codes
from credibly.modeling.formula.table import Table

_PLAIN_INTEGER = r"0|-?[1-9][0-9]{0,19}"


def _distinct(cells: pd.Series) -> tuple[Codes, pd.Index]:
    codes, values = pd.factorize(cells)
    return codes, pd.Index(values).astype(str).str.strip()


def _without_point(names: pd.Index) -> pd.Index:
    """One missing value turns a column of integers into floats: 7.0, and in a file 7. or 7.00."""
    return names.str.replace(r"^(-?[0-9]+)\.0*$", r"\1", regex=True)


class Ids:
    """Sorted as text, so that neither the order of rows nor a column's type affects a fit."""

    def __init__(self, names: Any, are_integers: bool) -> None:
        self.names, self.are_integers = pd.Index(names), are_integers

    @classmethod
    def read(cls, table: Table, column: str) -> tuple[Self, Codes]:
        cells = table.frame[column]
        codes, names = _distinct(cells)
        places, names = pd.factorize(_without_point(names), sort=True)
        is_text = table.path is None and isinstance(cells.iloc[0], str)
        are_integers = not is_text and bool(names.str.fullmatch(_PLAIN_INTEGER).all())
        return cls(names, are_integers), places[codes]

    def __len__(self) -> int:
        return len(self.names)

    def find(self, cells: pd.Series) -> Codes:
        """A newcomer's code is one past the last."""
        codes, names = _distinct(cells)
        places = self.names.get_indexer(names)  # an older file may hold 7. apart from 7
        places = np.where(places < 0, self.names.get_indexer(_without_point(names)), places)
        return np.where(places < 0, len(self), places)[codes]

    @cached_property
    def labels(self) -> pd.Index:
        """As the user would write them."""
        return self.names.map(int) if self.are_integers else self.names
