"""The flags that say how to read a file, and tables written as CSV."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    import pandas as pd

    from credibly.modeling.formula.table import Table

HELP = "A CSV, TSV, xlsx or Parquet file with a header."
Sep = Annotated[
    str | None,
    typer.Option("--sep", help="What separates cells: a character, tab or space. Usually found."),
]
Decimal = Annotated[
    str | None, typer.Option("--decimal", help="The decimal mark: ',' for 1.234,5 or '.'.")
]
SkipRows = Annotated[
    int, typer.Option("--skip-rows", min=0, help="The number of rows above the header.")
]
Encoding = Annotated[
    str | None, typer.Option("--encoding", help="Such as cp1252 or utf-16. Without it, UTF-8.")
]
Sheet = Annotated[str | None, typer.Option("--sheet", help="The name of a sheet of an xlsx file.")]

_FORMULA = re.compile(r"[\t\r]|\s*[-+=@]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
# Spreadsheets also start a cell at a semicolon, a tab or a CR, which Python's writer leaves bare.
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


def read(
    path: Path,
    sep: str | None,
    decimal: str | None,
    skip_rows: int,
    encoding: str | None,
    sheet: str | None,
) -> "Table":
    from credibly.modeling.formula.files import read_table

    flags: dict[str, Any] = {"sep": sep, "decimal": decimal, "skip_rows": skip_rows}
    flags |= {"encoding": encoding, "sheet": sheet}
    return replace(read_table(path, **flags), flags={k: v for k, v in flags.items() if v})


def as_csv(frame: "pd.DataFrame") -> str:
    """The table without its index. Text that a spreadsheet would run gets a leading apostrophe."""
    columns = []
    for name, cells in frame.items():
        texts = cells.astype(str).mask(cells.isna(), "").tolist()
        columns.append([_cell(name), *(texts if cells.dtype.kind in "biuf" else map(_cell, texts))])
    # A row of one empty cell would pass for no row.
    return "".join((",".join(row) or '""') + "\n" for row in zip(*columns, strict=True))


def _cell(value: object) -> str:
    text = str(value)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
