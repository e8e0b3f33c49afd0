"""The columns of a Parquet file."""

import io
from pathlib import Path
from typing import Any

import pandas as pd

from credibly.modeling.formula.files.refusals import check_bytes, check_cells, reading


def read_parquet(path: Path, content: bytes) -> pd.DataFrame:
    with reading(path, "Parquet", "pyarrow"):
        _check_size(path, content)
        frame = pd.read_parquet(io.BytesIO(content), engine="pyarrow")
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    return frame.set_axis(pd.RangeIndex(2, len(frame) + 2))  # row 1 is the header, as in a CSV


def _check_size(path: Path, content: bytes) -> None:
    from pyarrow import BufferReader, parquet

    file = parquet.ParquetFile(BufferReader(content))
    groups = [file.metadata.row_group(n) for n in range(file.num_row_groups)]
    chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
    check_cells(path, sum(chunk.num_values for chunk in chunks))
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    check_bytes(path, size, "unpacks to")

    # A dictionary holds a text once, however many rows will get a copy of it.
    plain_types = ("string", "large_string", "binary", "large_binary")
    texts = {field.name for field in file.schema_arrow if str(field.type) in plain_types}
    texts &= {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    # Arrow cannot read the delta encodings as a dictionary.
    texts -= {chunk.path_in_schema for chunk in chunks if "DELTA" in "".join(chunk.encodings)}
    coded = parquet.read_table(BufferReader(content), columns=list(texts), read_dictionary=texts)
    copies = sum(_length(part) for column in coded.columns for part in column.chunks)
    check_bytes(path, max(size, copies), "unpacks to")


def _length(coded: Any) -> int:
    from pyarrow import compute

    return compute.sum(compute.binary_length(coded.dictionary).take(coded.indices)).as_py() or 0
