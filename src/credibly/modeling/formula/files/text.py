"""The cells of a CSV or TSV file."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from credibly.errors import InputError
from credibly.modeling.formula.files.refusals import check_cells, empty
from credibly.modeling.formula.table import IN_PYTHON, SEPARATORS, TITLE_ROWS


def decode(path: Path, content: bytes, encoding: str | None) -> str:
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


def read_text(
    path: Path, text: str, sep: str | None, decimal: str | None, skip_rows: int
) -> pd.DataFrame:
    if hint := re.match(rf'"?sep=([{SEPARATORS}])"?\n', text):  # Excel obeys this line and hides it
        sep, text = sep or hint[1], text[hint.end() :]
    try:
        text = _skip(text, sep or ",", skip_rows)
        first = re.search(rf'[^\s"{SEPARATORS}{re.escape(sep or "")}]', text)
        if first is None:
            raise empty(path, skip_rows)
        start = text.rfind("\n", 0, first.start()) + 1
        header_row, text = skip_rows + text.count("\n", 0, start) + 1, text[start:]
        sep = sep or _separator(text, decimal)
        check_cells(path, _count_cells(text, sep))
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


def _count_cells(text: str, sep: str) -> int:
    """At most, once short rows are filled up to the header."""
    header = text[: text.find("\n") + 1]
    return (header.count(sep) + 1) * text.count("\n")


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
