"""What no format can be read with: too much, nothing, or damage."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from credibly.errors import InputError

MOST_BYTES = 16_000_000_000  # on the disk, and also once unpacked
MOST_CELLS = 2_000_000_000

_KEEP_LESS = (
    "Keep only the columns and the rows that you need. In Python, read those with pandas and pass "
    "the DataFrame."
)


def check_bytes(path: Path, size: int, verb: str) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} {verb} {size / 1e9:,.1f} GB, and the limit is {MOST_BYTES / 1e9:g} GB. "
            f"{_KEEP_LESS}"
        )


def check_cells(path: Path, cells: int) -> None:
    if cells > MOST_CELLS:
        raise InputError(
            f"{path} has {cells:,} cells, empty ones included, and the limit is {MOST_CELLS:,}. "
            f"{_KEEP_LESS}"
        )


def empty(path: Path, skip_rows: int) -> InputError:
    if skip_rows:
        return InputError(f"--skip-rows {skip_rows} leaves nothing of {path}. Skip fewer rows.")
    return InputError(f"{path} is empty. Give a file with a header and rows of values.")


@contextmanager
def reading(path: Path, kind: str, package: str) -> Iterator[None]:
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
