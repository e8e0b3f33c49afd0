"""From a user's table to standardised ratings in sparse matrices."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from credibly.errors import InputError, listed
from credibly.factorization.ids import Ids
from credibly.factorization.model import Cells
from credibly.factorization.moments import Codes
from credibly.methods.numerics import Floats
from credibly.modeling.formula.columns import Labels, look_alikes, number, quote
from credibly.modeling.formula.table import IN_PYTHON, Table, as_table


class Catalogue(NamedTuple):
    """What a fit remembers of its table.

    Attributes:
        starts, rated: The items that user `u` rated are `rated[starts[u]:starts[u + 1]]`.
        centre, scale: The mean and sd of the ratings.
    """

    users: Ids
    items: Ids
    starts: Codes
    rated: Codes
    ratings: int
    centre: float
    scale: float


def read_ratings(data: Any) -> tuple[Catalogue, Cells, list[str]]:
    """With cautions about dropped rows, ids that look alike and repeated pairs."""
    table, cautions = _complete(data)
    values, centre, scale = _standardised(_numbers(table))
    (users, rows), (items, columns) = Ids.read(table, "user"), Ids.read(table, "item")
    for name, ids, codes in (("user", users, rows), ("item", items, columns)):
        cautions += look_alikes(name, Labels(codes, ids.names.tolist()))
    cells = Cells.of(rows, columns, values)
    if repeats := len(values) - cells.counts.nnz:
        cautions.append(_repeated(table, rows * len(items) + columns, repeats))
    pattern = cells.counts
    catalogue = Catalogue(users, items, pattern.indptr, pattern.indices, len(values), centre, scale)
    return catalogue, cells, cautions


def read_pairs(data: Any, catalogue: Catalogue) -> tuple[Codes, Codes, pd.Index]:
    """The codes of each row's user and item, and the index for an answer."""
    table = _with_columns(data, "'user' and 'item'")
    given = table.frame.iloc[:, [table.locate("user"), table.locate("item")]]
    index = given.index if table.path is None else pd.RangeIndex(len(given))
    if given.empty:
        return np.empty(0, np.intp), np.empty(0, np.intp), index
    users, items = table.column("user"), table.column("item")
    if (is_missing := users.isna() | items.isna()).any():
        first = is_missing.argmax()
        raise InputError(
            f"The user or the item is missing in {table.row(int(first))}. Fill it in: any id that "
            "the fit never saw stands for a new one."
        )
    return catalogue.users.find(users), catalogue.items.find(items), index


def _with_columns(data: Any, wanted: str) -> Table:
    if (table := as_table(data)).frame.columns.empty:
        raise InputError(f"The table has no columns. It needs {wanted}.")
    return table


def _complete(data: Any) -> tuple[Table, list[str]]:
    table, names = _with_columns(data, "'user', 'item' and 'rating'"), ["user", "item", "rating"]
    try:
        return table.complete(names)
    except InputError:  # whose advice on missing values is for a formula
        is_missing = pd.DataFrame({name: table.column(name).isna() for name in names})
        if is_missing.empty:
            raise
        counts = listed(f"{n:,} in {name!r}" for name, n in is_missing.sum().items() if n)
        raise InputError(
            f"No row has a user, an item and a rating: values are missing, {counts}. Fill them in."
        ) from None


def _numbers(table: Table) -> Floats:
    cells = table.frame["rating"]
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(np.float64)
    else:
        codes, words = pd.factorize(cells)
        values = np.array([number(str(word).replace("\u2212", "-")) for word in words])[codes]
    if (unusable := ~np.isfinite(values)).any():
        raise InputError(
            f"'rating' has {quote(table, 'rating', int(unusable.argmax()))}, which is not a finite "
            "number. Write a plain number such as 3.5, with a point and no unit, or leave the cell "
            f"empty.{f' {IN_PYTHON}' if table.path else ''}"
        )
    return values


def _standardised(values: Floats) -> tuple[Floats, float, float]:
    if values.min() == values.max():
        raise InputError(
            f"Every rating is {values[0]:g}, so there is nothing to learn. Give ratings that "
            "differ. For clicks or purchases, add pairs that did not happen, with a rating of 0."
        )
    extent = np.abs(values).max()
    values = values / extent  # so that no square overflows
    centre, scale = values.mean(), values.std()
    return (values - centre) / scale, float(centre * extent), float(scale * extent)


def _repeated(table: Table, pairs: Codes, repeats: int) -> str:
    first = int(pd.Index(pairs).duplicated().argmax())
    return (
        f"{repeats:,} of {len(pairs):,} rows repeat an earlier pair of user and item. The first is "
        f"{table.row(first)}. Each counts as another noisy rating, so drop any that are copies."
    )
