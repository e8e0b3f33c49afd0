"""Decide whether a column holds numbers or labels, and refuse one that is neither."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from credibly.errors import InputError
from credibly.modeling.formula.table import IN_PYTHON, Table, written_with
from credibly.modeling.spelling import spell

Array = NDArray[np.float64]

_BOOLEANS = {"false": "0", "true": "1"}
_SIGNS = r"[-+\u2212\u2013(<>~='$€£¥\s]*"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"(\d{1,4}([-/.])\d\d?\2\d{1,4}|\d{4}[-/]\d\d$|\d\d?:\d\d"
    rf"|\d\d?[-\s./]*{_MONTH}[-\s.,/]*\d|{_MONTH}[-\s./]+\d)",
    re.IGNORECASE,
)
NUMBER = re.compile(rf"{_SIGNS}[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?[-%$€£¥)]?")
_MEASUREMENT = re.compile(rf"([A-Z]{{3}}\s)?{_SIGNS}\d[\d.,]*\s*[^\d\s]{{0,6}}")
# Up to this many values such as "1st" or "10 mg" are labels; more are numbers with a unit.
_MOST_DOSES = 12


@dataclass(frozen=True)
class Labels:
    """Each row's place among `levels`. The first level is the reference."""

    codes: NDArray[np.intp]
    levels: list[str]

    def in_order(self, levels: list[str]) -> "Labels":
        places = {level: place for place, level in enumerate(levels)}
        return Labels(np.array([places[level] for level in self.levels])[self.codes], levels)


def as_labels(values: Any) -> Labels:
    """Any column as labels: in its own order if it is categorical, and otherwise sorted."""
    codes, levels = pd.factorize(pd.Series(values), sort=True)
    names = [str(int(v)) if isinstance(v, float) and v.is_integer() else str(v) for v in levels]
    return Labels(codes, names)


def read_labels(table: Table, name: str) -> Labels:
    """A column that the user has declared to be labels. Numbers still sort as numbers."""
    cells = table.frame[name]
    if _is_text(cells) and np.isfinite(numbers := parsed(cells)).all():
        by_value, by_text = as_labels(numbers), as_labels(cells)
        # Codes such as 1.1 and 1.10, or of twenty digits, are distinct only as text.
        return by_value if len(by_value.levels) == len(by_text.levels) else by_text
    return as_labels(cells)


def read_column(table: Table, name: str) -> Array | Labels:
    cells = table.frame[name]
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return as_labels(cells)
    if cells.dtype.kind in "biuf":
        numbers = cells.to_numpy(np.float64)
    elif not _is_text(cells):
        raise InputError(
            f"{name!r} holds {cells.dtype} values, such as {quote(table, name, 0)}. Convert "
            "dates and times to numbers, such as days since the first, or write "
            f"C({spell(name)})."
        )
    elif np.isnan(numbers := parsed(cells)).any():
        labels = as_labels(cells)
        _refuse_disguise(table, name, labels, np.isnan(numbers))
        return labels
    if np.isinf(numbers).any():
        cell = quote(table, name, int(np.isinf(numbers).argmax()))
        raise InputError(f"{name!r} is infinite: {cell}. Correct the value, or leave it empty.")
    return numbers


def quote(table: Table, name: str, position: int) -> str:
    """`'n/a' in row 7`."""
    return f"{str(table.frame[name].iloc[position])[:60]!r} in {table.row(position)}"


def look_alikes(name: str, labels: Labels) -> list[str]:
    """A caution if two levels are probably one."""
    seen: dict[str, str] = {}
    for level in labels.levels:
        if (first := seen.setdefault("".join(level.casefold().split()), level)) != level:
            return [
                f"The levels {first!r} and {level!r} of {name!r} differ only in case or spaces, "
                "and are kept apart. If they are one level, spell them alike."
            ]
    return []


def number(text: str) -> float:
    """NaN unless the text is a number."""
    try:
        return np.nan if "_" in text else float(text)  # Python reads the label 1_2 as 12
    except ValueError:
        return np.nan


def _is_text(cells: pd.Series) -> bool:
    return cells.dtype == object or isinstance(cells.dtype, pd.StringDtype)


def parsed(cells: pd.Series) -> Array:
    """NaN where a cell is no number."""
    if not cells.str.contains("_", regex=False, na=False).any():
        with suppress(ValueError):  # not pd.to_numeric, which may round the last digit wrongly
            return cells.to_numpy(object).astype(np.float64)
    codes, distinct = pd.factorize(cells)
    words = [word.lower().replace("\u2212", "-") for word in distinct.tolist()]
    if set(words) <= set(_BOOLEANS):
        words = [_BOOLEANS[word] for word in words]
    return np.array([number(word) for word in words])[codes]


def _refuse_disguise(table: Table, name: str, labels: Labels, unread: NDArray[np.bool_]) -> None:
    """Raise if these labels are mostly numbers or dates, which would each get a coefficient."""

    def mostly(pattern: Any) -> NDArray[np.bool_] | None:
        matches = np.array([bool(pattern(level[:100])) for level in labels.levels])
        rows = matches[labels.codes]
        return rows if max(matches.mean(), rows.mean()) >= 0.5 else None

    otherwise = f"If the values are labels, write C({spell(name)})."
    if (dates := mostly(DATE.match)) is not None:
        raise InputError(
            f"{name!r} holds dates or times, such as {quote(table, name, int(dates.argmax()))}. "
            f"Convert them to numbers, such as days since the first. {otherwise}"
        )
    many = len(labels.levels) > _MOST_DOSES
    if mostly(lambda s: NUMBER.fullmatch(s) or (many and _MEASUREMENT.fullmatch(s))) is not None:
        position = int(unread.argmax())
        fix = fix_for(table, labels.levels[labels.codes[position]])
        raise InputError(
            f"{name!r} looks like a column of numbers, but {quote(table, name, position)} is not "
            f"a number. {fix} {otherwise}"
        )


def fix_for(table: Table, cell: str) -> str:
    """How to make a number of this cell."""
    readings = {
        ",": "--decimal ',' for a decimal comma, as in 1.234,5",
        ".": "--decimal '.' for grouped thousands, as in 1,234.5",
    }
    flags = [flag for mark, flag in readings.items() if re.fullmatch(written_with(mark), cell)]
    if not flags:
        return "Write a plain number, with no unit or grouping, or leave the cell empty."
    if table.path is None or table.path.suffix.lower() in (".parquet", ".pq"):
        return "Replace each decimal comma with a point, and remove thousands separators."
    return f"Add {', or '.join(flags)}. {IN_PYTHON}"
