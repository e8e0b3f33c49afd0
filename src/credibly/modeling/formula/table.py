"""A user's data as a table of cells, with rows that a message can point to."""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from credibly.errors import InputError, listed, unknown

_SEPARATORS = ",;\t|"
# Not pandas' own list, which holds "None": that is a common label.
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"]
_TITLE_ROWS = 20
_DECIMAL_COMMA = re.compile(r'(?:^|;)[ "]*(-?[\d.]*\d,\d+)[ "]*(?:;|$)', re.MULTILINE)
_GROUPED = r"-?(?:0|[1-9]\d{0,2}(?:\.\d{3})*)"


@dataclass(frozen=True)
class Table:
    """Cells, and the file that they came from. A file's rows are numbered as in a spreadsheet.

    Attributes:
        decimal_comma: A cell such as `12,5`, if the file has semicolons and such a cell.
    """

    frame: pd.DataFrame
    path: Path | None = None
    decimal_comma: str | None = None

    def row(self, position: int) -> str:
        label = self.frame.index[position]
        return f"row {label} of {self.path}" if self.path else f"row {label} (by the index)"

    def complete(self, names: list[str]) -> tuple["Table", list[str]]:
        """The named columns without the rows that miss a value, and a caution if any did."""
        cells = pd.DataFrame({name: self._column(name) for name in names})
        missing = cells.isna().to_numpy()
        dropped = missing.any(axis=1)
        cells.index = self.frame.index
        kept = Table(cells[~dropped], self.path)
        if not len(cells):
            raise InputError(f"{self.path or 'The data'} has no rows of values. Add some.")
        if not dropped.any():
            return kept, []
        counts = listed(f"{n} in {c!r}" for c, n in zip(names, missing.sum(0), strict=True) if n)
        if dropped.all():
            raise InputError(
                f"No row is complete: values are missing, {counts}. Fill them in, or take the "
                "column out of the formula."
            )
        return kept, [
            f"Dropped {dropped.sum()} of {len(cells)} rows for missing values: {counts}. "
            f"The first is {self.row(int(dropped.argmax()))}."
        ]

    @cached_property
    def _header(self) -> list[str]:
        return [unicodedata.normalize("NFC", str(label).strip()) for label in self.frame.columns]

    def locate(self, name: str) -> int:
        """The position of the one column of this name."""
        header = self._header
        if not header:
            raise InputError("The data has no columns. Give those that the formula names.")
        if header.count(name) > 1:
            raise InputError(
                f"{header.count(name)} columns are named {name!r}. Rename all but one."
            )
        if name not in header:
            self._refuse_title(name)
            raise unknown("column", name, filter(None, header))
        return header.index(name)

    def _column(self, name: str) -> pd.Series:
        cells = self.frame.iloc[:, self.locate(name)].reset_index(drop=True)
        if cells.dtype == object or isinstance(cells.dtype, pd.StringDtype):
            text = cells.astype(str).str.strip()
            cells = text.mask(cells.isna() | text.isin(_MISSING if self.path else [""]))
            if self.decimal_comma:
                self._refuse_grouping(name, cells.dropna())
        return cells

    def _refuse_grouping(self, name: str, cells: pd.Series) -> None:
        """Beside decimal commas, 1.250 would be read as a thousandth of what it means."""
        pointed = cells[cells.str.contains(".", regex=False)]
        if len(pointed) and cells.str.fullmatch(_GROUPED).all():
            raise InputError(
                f"{name!r} has {pointed.iloc[0]!r} in {self.row(pointed.index[0])}, where the "
                f"point may separate thousands, as the file also holds {self.decimal_comma!r}. "
                "Remove thousands separators, and replace each decimal comma with a point."
            )

    def _refuse_title(self, name: str) -> None:
        for position, cells in enumerate(self.frame.head(_TITLE_ROWS).to_numpy()):
            words = (word for cell in cells for word in re.split(f"[{_SEPARATORS}]", str(cell)))
            if name in (word.strip(' "') for word in words):
                raise InputError(
                    f"The header has no column {name!r}, but {self.row(position)} holds that "
                    "name. If a title stands above the header, delete it: names come first."
                )


def as_table(data: Any) -> Table:
    if isinstance(data, str | os.PathLike):
        return _read(Path(data))
    if isinstance(data, pd.DataFrame):
        return Table(data)
    if not isinstance(data, Mapping):
        raise InputError(
            "data must be a pandas DataFrame, a dict of columns or the path of a CSV file, not "
            f"{type(data).__name__}."
        )
    try:
        # pandas would take a JAX array for a list of objects.
        arrays = {k: np.asarray(v) if hasattr(v, "__dlpack__") else v for k, v in data.items()}
        return Table(pd.DataFrame(arrays))
    except (ValueError, TypeError) as error:
        shapes = listed(f"{k!r} {np.asarray(v, object).shape}" for k, v in data.items())
        raise InputError(
            f"The columns of data must be flat and of one length, but their shapes are {shapes}."
        ) from error


def _read(path: Path) -> Table:
    resave = 'Save it as CSV with the encoding UTF-8; a spreadsheet calls that "CSV UTF-8".'
    try:
        text = unicodedata.normalize("NFC", path.expanduser().read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. {resave}") from None
    except (OSError, ValueError, RuntimeError) as error:  # the last is for an unknown ~user
        cause = str(getattr(error, "strerror", error)).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. Check the path.") from None
    if "\0" in text:  # pandas would cut a cell short there
        raise InputError(f"{path} holds zero bytes, so it is not UTF-8 text. {resave}")
    first = re.search(rf'[^\s"{_SEPARATORS}]', text)
    if first is None:
        raise InputError(f"{path} is empty. Give a file with a header and rows of values.")
    start = text.rfind("\n", 0, first.start()) + 1
    above, header = text.count("\n", 0, start), text[start:].partition("\n")[0]
    try:
        separator = max(_SEPARATORS, key=lambda s: len(next(csv.reader([header], delimiter=s))))
        cells = pd.read_csv(
            io.StringIO("\n" * above + text[start:]),
            sep=separator,
            header=None,
            skiprows=above,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).fillna("")
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path} is not one table: {str(error).split('error: ')[-1].strip()}. Delete any "
            "title above the header, close every quote, write decimals with a point, and put "
            "quotes around a cell that holds the separator."
        ) from None
    cells.index += above + 1
    rows = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1)
    blank = np.ones(len(rows), bool)
    for _, column in rows.items():
        blank[blank] = (column[blank].str.strip() == "").to_numpy(bool)
    comma = _DECIMAL_COMMA.search(text) if separator == ";" else None
    return Table(rows[~blank], path, comma[1] if comma else None)
