"""Time and memory at a usual size, at ten times it, and past the limit.

`python -m benchmarks.limits` runs each case in a fresh process. The time leaves out the imports and
the making of the input. The memory is the peak of the whole process.
"""

import json
import sys
import time
import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from benchmarks import markdown, processes

# The unit, the usual size, and a size past the limit.
CASES = {
    "csv": ("rows of 10 columns in a CSV file", 100_000, "17 GB"),
    "parquet": ("rows of 10 columns in a Parquet file", 100_000, "unpacks to 20 GB"),
    "xlsx": ("rows of 10 columns in an xlsx file", 3_000, "unpacks to 20 GB"),
    "length": ("characters in a formula", 900, 20_000),
    "nesting": ("open brackets", 2, 2_000),
    "columns": ("coefficients, on 5,000 rows", 100, 5_000),
    "draws": ("draws in each of 4 chains, of 101 parameters", 1_000, 1_000_000_000),
}


def table(rows, columns):
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(6)
    return pd.DataFrame(values, columns=["y", *(f"x{n}" for n in range(1, columns))])


def write(kind, rows, path):
    frame = table(rows, 10)
    writers = {"csv": frame.to_csv, "parquet": frame.to_parquet, "xlsx": frame.to_excel}
    writers[kind](path, index=False)


def write_too_large(kind, path):
    """None of them takes room on the disk."""
    if kind == "csv":
        with path.open("wb") as file:
            file.truncate(17 * 10**9)
    elif kind == "xlsx":
        write(kind, 10, path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr("xl/large.xml", "")
            archive.getinfo("xl/large.xml").file_size = 20 * 10**9
    else:
        import pyarrow as pa
        from pyarrow import parquet

        texts = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["a" * 10**6])
        parquet.write_table(pa.table({"y": texts}), path, store_schema=False)


def work(case, given):
    """What to time: making the model, or for draws the fit."""
    from credibly import fit, from_formula

    if case in ("csv", "parquet", "xlsx"):
        return lambda: from_formula("y ~ x1 + x2 + x3", given)
    size = int(given)
    if case == "length":
        data = table(2000, size // 20).rename(columns=lambda name: name.ljust(17, "_"))
        formula = f"{data.columns[0]} ~ {' + '.join(data.columns[1:])}"
    elif case == "nesting":
        data, formula = table(2000, 2), f"y ~ {'sin(' * size}x1{')' * size}"
    elif case == "columns":
        data, formula = table(5000, 1).assign(g=np.arange(5000) % size), "y ~ C(g)"
    else:
        data = table(2000, 100)
        model = from_formula(f"y ~ {' + '.join(data.columns[1:])}", data)
        return lambda: fit(model, "nuts", chains=4, draws=size)
    return lambda: from_formula(formula, data)


def peak_megabytes():
    """Linux's own figure, as `getrusage` would count the peak of the parent process too."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def measure(case, given):
    from credibly import InputError

    run, refusal = work(case, given), None
    began = time.perf_counter()
    try:
        run()
    except InputError as error:
        refusal = str(error)
    return {"seconds": time.perf_counter() - began, "MB": peak_megabytes(), "refusal": refusal}


def cell(case, size, folder, *, is_past):
    given, label = size, size if isinstance(size, str) else f"{size:,}"
    if case in ("csv", "parquet", "xlsx"):
        given = Path(folder, f"data.{case}")
        if is_past:
            write_too_large(case, given)
        else:
            write(case, size, given)
            label += f" ({given.stat().st_size / 1e6:.1f} MB)"
    found = processes.once("benchmarks.limits", case, str(given))
    if ("limit" in (found["refusal"] or "")) != is_past or (found["refusal"] and not is_past):
        raise RuntimeError(f"{case} at {label} did not end as it should: {found}")
    return f"{label}: {found['seconds']:.2f} s, {found['MB']:,.0f} MB"


def main(cases):
    markdown.header("what", "usual", "ten times that", "refused")
    for case in cases:
        unit, usual, past = CASES[case]
        with TemporaryDirectory() as folder:
            sizes = (usual, 10 * usual, past)
            markdown.row(unit, *(cell(case, n, folder, is_past=n == past) for n in sizes))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main(sys.argv[1:] or CASES)
