"""From a CSV, TSV, xlsx or Parquet file to a table, with rows numbered as in a spreadsheet."""

import io
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from credibly.errors import InputError
from credibly.modeling.formula.files.parquet import read_parquet
from credibly.modeling.formula.files.refusals import check_bytes, empty
from credibly.modeling.formula.files.text import decode, read_text
from credibly.modeling.formula.files.workbook import read_sheet
from credibly.modeling.formula.table import UNSTATED, Table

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
_PIECE = 2**24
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
    content = _content(path)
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
        return Table(read_parquet(path, content), path)
    if kind == "xlsx":
        cells, formulas = read_sheet(path, content, sheet, decimal or ".")
        cells = cells[cells.index > skip_rows]
    else:
        text = decode(path, content, encoding)
        cells, formulas = read_text(path, text, sep, decimal, skip_rows), {}
    cells = cells[~_blank(cells)]
    if cells.empty:
        raise empty(path, skip_rows)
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


def _content(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            check_bytes(path, os.fstat(file.fileno()).st_size, "takes")
            content = io.BytesIO()
            while piece := file.read(_PIECE):  # a pipe states no size
                content.write(piece)
                check_bytes(path, content.tell(), "takes at least")
            return content.getvalue()
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError) as error:  # the last is for an unknown ~user
        cause = str(getattr(error, "strerror", error)).rstrip(".")
        raise InputError(f"Cannot read {path}: {cause}. Check the path.") from None


def _kind(path: Path, content: bytes) -> str:
    suffix = path.suffix.lower()
    if suffix in _REFUSED_SUFFIXES:
        raise InputError(f"{path} {_REFUSED_SUFFIXES[suffix]}")
    if not content:
        raise empty(path, 0)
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


def _blank(cells: pd.DataFrame) -> Any:
    blank = np.ones(len(cells), bool)
    for _, column in cells.items():
        blank[blank] = (column[blank].str.strip() == "").to_numpy(bool)
    return blank
