"""The cells of a sheet of an xlsx file."""

import io
import unicodedata
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pandas as pd

from credibly.errors import InputError, listed, unknown
from credibly.modeling.formula.files.refusals import check_bytes, empty, reading
from credibly.modeling.formula.table import IN_PYTHON

MOST_SHEET_CELLS = 200_000_000
MOST_SHEET_ROWS = 5_000_000  # Excel itself stops at 1,048,576


def read_sheet(
    path: Path, content: bytes, name: str | None, decimal: str
) -> tuple[pd.DataFrame, dict[tuple[int, int], str]]:
    """The cells as text, and the formulas that were saved without a value.

    This takes the cells from pandas' workbook, as `read_excel` would turn errors and such
    formulas into missing values, and TRUE among numbers into 1.
    """

    def workbook(data_only: bool) -> Any:
        options = {"data_only": data_only}
        return closing(pd.ExcelFile(io.BytesIO(content), "openpyxl", engine_kwargs=options))

    rows: dict[int, list[str]] = {}
    formulas: dict[tuple[int, int], str] = {}
    width = 0
    with reading(path, "xlsx", "openpyxl"):
        with ZipFile(io.BytesIO(content)) as archive:  # it never unpacks more than an entry states
            check_bytes(path, sum(entry.file_size for entry in archive.infolist()), "unpacks to")
        with workbook(data_only=False) as file:
            sheet = _choose_sheet(path, file.book.worksheets, name)
            for row, cells in _filled_rows(path, sheet):
                width = max(width, len(cells))
                _check_extent(path, len(rows) + 1, width)
                rows[row] = [_text(cell.value, decimal) for cell in cells]
                for column, cell in enumerate(cells):
                    if cell.data_type == "f":
                        formula = str(getattr(cell.value, "text", cell.value))
                        rows[row][column] = formulas[row, column] = formula
        if formulas:
            with workbook(data_only=True) as file:
                sheet = _choose_sheet(path, file.book.worksheets, sheet.title)
                for row, cells in enumerate(sheet.iter_rows(), 1):
                    for column, cell in enumerate(cells):
                        # A formula that gives "" has no value either, but has the type of text.
                        is_saved = cell.value is not None or cell.data_type == "str"
                        if is_saved and (row, column) in formulas:
                            rows[row][column] = _text(cell.value, decimal)
                            del formulas[row, column]
    padded = [cells + [""] * (width - len(cells)) for cells in rows.values()]
    return pd.DataFrame(padded, list(rows), dtype=str), formulas


def _filled_rows(path: Path, sheet: Any) -> Iterator[tuple[int, Any]]:
    """Each with its number, and up to its last value: mere formats may reach much further."""
    for row, cells in enumerate(sheet.iter_rows(), 1):
        if row > MOST_SHEET_ROWS:
            raise InputError(
                f"A sheet of {path} reaches past row {MOST_SHEET_ROWS:,}, which is the limit. "
                "Save it as CSV or Parquet."
            )
        if filled := [n for n, cell in enumerate(cells, 1) if cell.value is not None]:
            yield row, cells[: filled[-1]]


def _check_extent(path: Path, rows: int, width: int) -> None:
    if rows * width > MOST_SHEET_CELLS:
        raise InputError(
            f"The sheet of {path} has {rows:,} rows or more of {width:,} columns, and the limit "
            f"is {MOST_SHEET_CELLS:,} cells. Delete any stray cell far to the right of the table, "
            "or save it as CSV or Parquet."
        )


def _choose_sheet(path: Path, sheets: list[Any], name: str | None) -> Any:
    for sheet in sheets:
        sheet.reset_dimensions()  # some writers state too few rows
    if name is not None:
        by_name = {sheet.title: sheet for sheet in sheets}
        if name not in by_name:
            raise unknown("--sheet", name, by_name)
        return by_name[name]
    filled = [
        sheet
        for sheet in sheets
        if any(_text(c.value, ".").strip() for _, cells in _filled_rows(path, sheet) for c in cells)
    ]
    shown = [sheet for sheet in filled if sheet.sheet_state == "visible"] or filled
    if not shown:
        raise empty(path, 0)
    if len(shown) > 1:
        raise InputError(
            f"{path} has data on the sheets {listed(repr(sheet.title) for sheet in shown)}. "
            f"Name one with --sheet. {IN_PYTHON}"
        )
    return shown[0]


def _text(value: Any, decimal: str) -> str:
    """A workbook's cell as a CSV file would hold it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return unicodedata.normalize("NFC", str(value))
