"""From a CSV, TSV, xlsx or Parquet file to a table, with rows numbered as in a spreadsheet."""

import csv
import io
import os
import re
import unicodedata
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from credibly.errors import InputError, listed, unknown
from credibly.modeling.formula.table import IN_PYTHON, SEPARATORS, TITLE_ROWS, UNSTATED, Table

_RESAVE = "Save it as xlsx or CSV."
_UNPACK = "is compressed. Unpack it first."
_REFUSED_SUFFIXES = {
    ".xls": f"is in Excel's old .xls format. {_RESAVE}",
    ".xlsb": f"is in Excel's binary .xlsb format. {_RESAVE}",
    ".ods": f"is an OpenDocument spreadsheet. {_RESAVE}",
    ".numbers": f"is a Numbers document. {_RESAVE}",
    **dict.fromkeys([".zip", ".gz", ".bz2", ".xz", ".zst"], _UNPACK),
}
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_FLAGS = {
    "text": {"--sep", "--decimal", "--skip-rows", "--encoding"},
    "xlsx": {"--decimal", "--skip-rows", "--sheet"},
    "Parquet": set(),
}


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    decimal: str | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """The table in a file. The first row that is not empty, below `skip_rows`, names the columns.

    Cells of text files and workbooks stay text, so that a message can quote them as typed.
    """
    path, sep = Path(path), {"tab": "\t", "\\t": "\t", "space": " "}.get(sep or "", sep)
    _check_values(sep, decimal, skip_rows)
    try:
        content = path.expanduser().read_bytes()
    except (OSError, ValueError, RuntimeError) as error:  # the last is for an unknown ~user
        cause = str(getattr(error, "strerror", error)).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. Check the path.") from None
    kind = _kind(path, content)
    flags = {
        "--sep": sep,
        "--decimal": decimal,
        "--skip-rows": skip_rows or None,
        "--encoding": encoding,
        "--sheet": sheet,
    }
    for flag, value in flags.items():
        if value is not None and flag not in _FLAGS[kind]:
            raise InputError(f"{flag} does not apply to {kind} files like {path}. Leave it out.")
    if kind == "Parquet":
        return Table(_read_parquet(path, content), path)
    if kind == "xlsx":
        cells, formulas = _read_sheet(path, content, sheet, decimal or ".")
        cells = cells.iloc[skip_rows:]
    else:
        text = _decode(path, content, encoding)
        cells, formulas = _read_text(path, text, sep, decimal, skip_rows), {}
    cells = cells[~_blank(cells)]
    if cells.empty:
        raise _empty(path, skip_rows)
    rows = cells.iloc[1:].set_axis(list(cells.iloc[0]), axis=1)
    formulas = {at: formula for at, formula in formulas.items() if at[0] > cells.index[0]}
    return Table(rows, path, decimal or UNSTATED, formulas)


def _check_values(sep: str | None, decimal: str | None, skip_rows: int) -> None:
    if sep is not None and (len(sep) != 1 or not sep.isascii() or sep.isalnum() or sep in '"\r\n'):
        raise InputError(f"--sep must be one character such as ';', or tab or space, not {sep!r}.")
    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be '.' or ',', not {decimal!r}.")
    if not isinstance(skip_rows, int) or skip_rows < 0:
        raise InputError(f"--skip-rows must be a whole number, 0 or more, not {skip_rows!r}.")


def _kind(path: Path, content: bytes) -> str:
    suffix = path.suffix.lower()
    if suffix in _REFUSED_SUFFIXES:
        raise InputError(f"{path} {_REFUSED_SUFFIXES[suffix]}")
    if not content:
        raise _empty(path, 0)
    if content.startswith(_OLD_EXCEL):
        raise InputError(
            f"{path} is a workbook with a password, or in Excel's old .xls format. Save it as "
            "xlsx or CSV, without a password."
        )
    if suffix in (".xlsx", ".xlsm") or content.startswith(b"PK\x03\x04"):
        return "xlsx"
    if suffix in (".parquet", ".pq") or content[:4] == content[-4:] == b"PAR1":
        return "Parquet"
    return "text"


def _empty(path: Path, skip_rows: int) -> InputError:
    if skip_rows:
        return InputError(f"--skip-rows {skip_rows} leaves nothing of {path}. Skip fewer rows.")
    return InputError(f"{path} is empty. Give a file with a header and rows of values.")


def _blank(cells: pd.DataFrame) -> Any:
    blank = np.ones(len(cells), bool)
    for _, column in cells.items():
        blank[blank] = (column[blank].str.strip() == "").to_numpy(bool)
    return blank


def _decode(path: Path, content: bytes, encoding: str | None) -> str:
    name = "UTF-8" if encoding is None else encoding
    fix = (
        'Save it as "CSV UTF-8", or name its encoding: --encoding cp1252 for Western Windows, '
        f'--encoding utf-16 for "Unicode text". {IN_PYTHON}'
    )
    try:
        text = io.TextIOWrapper(io.BytesIO(content), name).read()
    except UnicodeDecodeError as error:
        lines = error.object[: error.end].splitlines()
        before = re.split(rb"[,;\t|]", lines[-1])[-1][-40:]
        after = re.split(rb"[,;\t|\r\n\0]", error.object[error.end : error.end + 20])[0]
        cell = (before + after).decode("ascii", "replace")
        raise InputError(
            f"{path} is not {name} text: {cell!r} in row {len(lines)}. {fix}"
        ) from None
    except UnicodeError as error:
        raise InputError(f"{path} is not {name} text: {error}. {fix}") from None
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {name!r} is not a known encoding. Try utf-8, cp1252 or utf-16."
        ) from None
    if "\0" in text:  # pandas would cut a cell short there
        raise InputError(f"{path} holds zero bytes, so it is not {name} text. {fix}")
    return unicodedata.normalize("NFC", text.lstrip("\ufeff").removesuffix("\x1a"))


def _read_text(
    path: Path, text: str, sep: str | None, decimal: str | None, skip_rows: int
) -> pd.DataFrame:
    if hint := re.match(rf'"?sep=([{SEPARATORS}])"?\n', text):  # Excel obeys this line and hides it
        sep, text = sep or hint[1], text[hint.end() :]
    try:
        text = _skip(text, sep or ",", skip_rows)
        first = re.search(rf'[^\s"{SEPARATORS}{re.escape(sep or "")}]', text)
        if first is None:
            raise _empty(path, skip_rows)
        start = text.rfind("\n", 0, first.start()) + 1
        header_row, text = skip_rows + text.count("\n", 0, start) + 1, text[start:]
        sep = sep or _separator(text, decimal)
        try:
            cells = _split(text, sep)
        except pd.errors.ParserError:
            cells = _split(text, sep, _width(path, text, sep, header_row))
    except (pd.errors.ParserError, csv.Error) as error:
        raise InputError(
            f"{path} is not one table: {str(error).split('error: ')[-1].strip()}. Check --sep, "
            "and close every quote."
        ) from None
    return cells.set_axis(cells.index + header_row)


def _records(text: str, sep: str) -> Any:
    return csv.reader(_lines(text), delimiter=sep, skipinitialspace=True)


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _skip(text: str, sep: str, rows: int) -> str:
    """The text below some rows, of which a quoted one may span several lines."""
    records = _records(text, sep)
    for _ in zip(range(rows), records, strict=False):
        pass
    return text[sum(map(len, islice(_lines(text), records.line_num))) :]


def _separator(text: str, decimal: str | None) -> str:
    """The separator that splits the header and the first rows alike."""

    def merit(sep: str) -> tuple[bool, bool, int]:
        rows = islice(_records(text[:100_000], sep), TITLE_ROWS)
        widths = [len(row) for row in rows if "".join(row).strip()]
        header = widths[0] if widths else 1
        alike = header > 1 and all(width == header for width in widths[:-1] or widths)
        # Commas occur in names and numbers, so they may split `a, kg;b` and `1,5;2` alike too.
        return alike, alike and sep in ";\t", header

    # A single column has no separator, and its decimal commas must not pass for one.
    return max(";,\t|" if decimal == "," else SEPARATORS, key=merit)


def _split(text: str, sep: str, width: int | None = None) -> pd.DataFrame:
    return pd.read_csv(
        io.BytesIO(text.encode()),
        sep=sep,
        header=None,
        usecols=range(width) if width else None,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).fillna("")


def _width(path: Path, text: str, sep: str, header_row: int) -> int:
    """The header's width, if rows exceed it only by the separators that end them all."""
    records = _records(text, sep)
    header = next(records)
    widths, spilt = set(), False
    first: tuple[int, list[str]] | None = None
    last = header_row, header
    for last in enumerate(records, header_row + 1):
        cells = last[1]
        if "".join(cells).strip():
            widths.add(len(cells))
            if len(cells) > len(header):
                first = first or last
                spilt = spilt or bool("".join(cells[len(header) :]).strip())
    if first is None:
        row, cells = last
        if text.count('"') % 2 == 0:
            return len(header)
        raise InputError(
            f"A quote opens at {cells[-1][:40]!r} in row {row} of {path} and never closes: close "
            "every quote."
        )
    if not spilt and len(widths) == 1:
        return len(header)
    row, cells = first
    title = f"If a title above the header is the cause, add --skip-rows {row - 1}. "
    raise InputError(
        f"{path} is not one table: row {row}, {sep.join(cells)[:60]!r}, has {len(cells)} cells, "
        f"but the header, {sep.join(header)[:60]!r}, has {len(header)}. "
        f"{title if row - header_row <= TITLE_ROWS else ''}If {sep!r} is not the separator, give "
        "--sep. Put quotes around a cell that holds the separator, and read decimal commas with "
        f"--decimal ','. {IN_PYTHON}"
    )


@contextmanager
def _reading(path: Path, kind: str, package: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            yield
    except (InputError, MemoryError):
        raise
    except ImportError:
        raise InputError(
            f"Reading {path} needs {package}. Run `pip install {package}`, or save it as CSV."
        ) from None
    except Exception as error:  # damage surfaces as any error of the zip, XML or Arrow readers
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise InputError(
            f"{path} is damaged, or is no {kind} file: {cause}. Save it again, as {kind} or CSV."
        ) from None


def _read_parquet(path: Path, content: bytes) -> pd.DataFrame:
    with _reading(path, "Parquet", "pyarrow"):
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2))  # row 1 is the header, as in a CSV


def _read_sheet(
    path: Path, content: bytes, name: str | None, decimal: str
) -> tuple[pd.DataFrame, dict[tuple[int, int], str]]:
    """The cells as text, and the formulas that were saved without a value.

    This takes the cells from pandas' workbook, as `read_excel` would turn errors and such
    formulas into missing values, and TRUE among numbers into 1.
    """

    def workbook(data_only: bool) -> Any:
        options = {"data_only": data_only}
        return closing(pd.ExcelFile(io.BytesIO(content), "openpyxl", engine_kwargs=options))

    rows: list[list[str]] = []
    formulas: dict[tuple[int, int], str] = {}
    with _reading(path, "xlsx", "openpyxl"):
        with workbook(data_only=False) as file:
            sheet = _choose_sheet(path, file.book.worksheets, name)
            for row, cells in enumerate(sheet.iter_rows(), 1):
                rows.append([_text(cell.value, decimal) for cell in cells])
                for column, cell in enumerate(cells):
                    if cell.data_type == "f":
                        formula = str(getattr(cell.value, "text", cell.value))
                        rows[-1][column] = formulas[row, column] = formula
        if formulas:
            with workbook(data_only=True) as file:
                sheet = _choose_sheet(path, file.book.worksheets, sheet.title)
                for row, cells in enumerate(sheet.iter_rows(), 1):
                    for column, cell in enumerate(cells):
                        # A formula that gives "" has no value either, but has the type of text.
                        if cell.value is not None or cell.data_type == "str":
                            rows[row - 1][column] = _text(cell.value, decimal)
                            formulas.pop((row, column), None)
    width = max(map(len, rows), default=0)
    padded = [cells + [""] * (width - len(cells)) for cells in rows]
    return pd.DataFrame(padded, range(1, len(rows) + 1), dtype=str), formulas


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
        if any(_text(value, ".").strip() for row in sheet.values for value in row)
    ]
    shown = [sheet for sheet in filled if sheet.sheet_state == "visible"] or filled
    if not shown:
        raise _empty(path, 0)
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
