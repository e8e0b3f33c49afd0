"""The columns of a table that a ready-made model was given."""

from typing import Any

from credibly.errors import InputError, listed
from credibly.modeling.arguments import finite


def table_of(what: str, x: Any) -> Any:
    """Finite numbers as `(row, column)`."""
    if (table := finite(what, x)).ndim not in (1, 2):
        raise InputError(
            f"{what} must have the shape (rows,) or (rows, columns), not {table.shape}."
        )
    return table.reshape(len(table), -1)


def labels_of(table: Any) -> list[Any] | None:
    return list(table.columns) if hasattr(table, "columns") else None


def in_order(table: Any, labels: list[Any] | None) -> Any:
    """New rows, with the fitted columns if both tables name theirs."""
    if labels is None or (given := labels_of(table)) is None or given == labels:
        return table
    if missing := sorted(set(labels) - set(given), key=str):
        raise InputError(f"The new rows lack the fitted columns {listed(map(repr, missing))}.")
    return table[labels]


def check_width(found: int, fitted: int) -> None:
    if found != fitted:
        raise InputError(f"The new rows have {found:,} columns, and the fitted had {fitted:,}.")
