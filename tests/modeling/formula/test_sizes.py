"""Small input that would grow past any machine is refused before it grows."""

import tracemalloc
import zipfile
from math import comb

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import credibly as cb
from credibly.modeling.formula import design, expansion, expressions, syntax
from credibly.modeling.formula.files import read_table, refusals, workbook


def names(count, joint=" + ", prefix="a"):
    return joint.join(f"{prefix}{n}" for n in range(count))


def peak_of_refusal(message, function, *arguments):
    """In bytes, of those that Python and NumPy hold."""
    tracemalloc.start()
    try:
        with pytest.raises(cb.InputError, match=message):
            function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_file_is_not_read(tmp_path):
    with (path := tmp_path / "data.csv").open("wb") as file:
        file.truncate(17 * 10**9)  # a hole, which takes no room
    assert peak_of_refusal("takes 17.0 GB, and the limit is 16 GB", read_table, path) < 1e6


def test_an_endless_stream_is_cut_off(monkeypatch):
    monkeypatch.setattr(refusals, "MOST_BYTES", 10**6)
    with pytest.raises(cb.InputError, match="takes at least"):
        read_table("/dev/zero")


def test_short_rows_under_a_wide_header(tmp_path):
    (path := tmp_path / "data.csv").write_text("y,x" + "," * 99_998 + "\n" + "1\n" * 99_999)
    with pytest.raises(cb.InputError, match="has 10,000,000,000 cells"):
        read_table(path)


@pytest.fixture
def sheet(tmp_path):
    book = openpyxl.Workbook()
    for row in (["y", "x"], [1, 2], [3, 5]):
        book.active.append(row)

    def save():
        book.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return book.active, save


def test_a_workbook_that_unpacks_to_too_much(sheet):
    with zipfile.ZipFile(path := sheet[1](), "a") as archive:
        archive.writestr("xl/large.xml", "")
        archive.getinfo("xl/large.xml").file_size = 20 * 10**9
    with pytest.raises(cb.InputError, match=r"unpacks to 20\.0 GB"):
        read_table(path)


def test_a_format_far_from_the_table_does_not_widen_it(sheet):
    cells, save = sheet
    cells["XFD500"].number_format = "0.00"
    assert read_table(save()).frame.to_dict("list") == {"y": ["1", "3"], "x": ["2", "5"]}


def test_a_stray_cell_that_makes_a_sheet_too_large(sheet, monkeypatch):
    cells, save = sheet
    cells["XFD1"] = "note"
    monkeypatch.setattr(workbook, "MOST_SHEET_CELLS", 40_000)
    with pytest.raises(cb.InputError, match="3 rows or more of 16,384 columns"):
        read_table(save())


def test_a_sheet_that_goes_on_for_too_many_rows(sheet, monkeypatch):
    cells, save = sheet
    cells["A1001"] = 1
    monkeypatch.setattr(workbook, "MOST_SHEET_ROWS", 1000)
    with pytest.raises(cb.InputError, match="past row 1,000"):
        read_table(save())


def test_parquet_that_repeats_one_long_text(tmp_path):
    column = pa.DictionaryArray.from_arrays(np.zeros(20_000, np.int32), ["a" * 10**6])
    table, path = pa.table({"x": column}), tmp_path / "data.parquet"
    parquet.write_table(table, path, store_schema=False)
    with pytest.raises(cb.InputError, match=r"unpacks to 20\.0 GB"):
        read_table(path)
    parquet.write_table(table, path)  # as categories, which stay small
    assert len(read_table(path).frame) == 20_000


def test_parquet_with_too_many_cells(tmp_path, monkeypatch):
    pd.DataFrame({"x": np.zeros(600), "y": 1}).to_parquet(path := tmp_path / "data.parquet")
    monkeypatch.setattr(refusals, "MOST_CELLS", 1000)
    with pytest.raises(cb.InputError, match="has 1,200 cells"):
        read_table(path)


@pytest.mark.parametrize("encoding", [None, "PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_parquet_text_is_measured_in_any_encoding(tmp_path, encoding):
    columns = {"a.b": ["u", None, "v"], "none": pa.array([None] * 3, pa.string())}
    options = {"use_dictionary": False, "column_encoding": encoding} if encoding else {}
    parquet.write_table(pa.table(columns), path := tmp_path / "data.parquet", **options)
    assert read_table(path).frame["a.b"].dropna().tolist() == ["u", "v"]


@pytest.mark.parametrize(
    ("right", "message"),
    [
        pytest.param(f"({names(10)})^10", "1,000,000 multiplications", id="power"),
        pytest.param(f"({names(12, '*')})" + ":x" * 4000, "1,000,000 mult", id="long terms"),
        pytest.param(f"(1 | {names(7, '*')})", "127 groupings", id="groupings"),
        pytest.param(names(101, ") + ", "rw1(t") + ")", "101 groupings and terms", id="calls"),
    ],
)
def test_a_formula_that_expands_too_far(right, message):
    with pytest.raises(cb.InputError, match=message):
        syntax.parse(f"y ~ {right}")


def test_group_terms_share_one_budget(monkeypatch):
    monkeypatch.setattr(expansion, "MOST_MULTIPLICATIONS", 40)
    syntax.parse("y ~ ((a + b)**3 | g)")  # 8 products of 3 factors
    with pytest.raises(cb.InputError, match="40 multiplications"):
        syntax.parse("y ~ ((a + b)**3 | g) + ((a + b)**3 | h)")


def test_a_power_is_counted_by_its_distinct_terms():
    assert len(syntax.parse(f"y ~ ({names(9)})^4").terms) == sum(comb(9, n) for n in range(5))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (" + ".join(f"ns(x, {df})" for df in range(85, 101)), "over 1,000 coefficients"),
        ("poly(x, 40):poly(z, 40)", "over 1,000 coefficients"),
        ("C(a) + C(b)", "'C.a.' has 700 levels.* as a group term"),
        ("(C(a) | b)", "700 effects vary by 'b', and the limit is 12"),
    ],
)
def test_a_wide_design_is_refused_before_it_is_made(rng, right, message):
    rows = np.arange(20_000)
    data = {name: rng.normal(size=len(rows)) for name in "xyz"} | {"a": rows % 700, "b": rows % 600}
    hundred_columns = 100 * 8 * len(rows)
    assert peak_of_refusal(message, cb.from_formula, f"y ~ {right}", data) < hundred_columns


def test_the_widest_design_is_counted_exactly(design_of):
    data = {"y": np.arange(2000.0), "a": np.arange(2000) % 40, "b": np.arange(2000) // 80}
    assert design_of("y ~ C(a) * C(b)", data).shape == (2000, 1000)
    with pytest.raises(cb.InputError, match="over 1,000 coefficients"):
        design_of("y ~ C(a) * C(b) + I(a * b)", data)


def test_rows_times_coefficients(frame, monkeypatch):
    monkeypatch.setattr(design, "MOST_ENTRIES", 48 * 4)
    cb.from_formula("y ~ x + colour", frame)
    with pytest.raises(cb.InputError, match="48 rows by 5 coefficients"):
        cb.from_formula("y ~ x + z + colour", frame)


def test_nested_comparisons_read_their_middle_once(frame, design_of, monkeypatch):
    calls = []
    monkeypatch.setitem(expressions._FUNCTIONS, "abs", lambda x: calls.append(1) or np.abs(x))
    found = design_of("y ~ 0 + I(" + "(0 < " * 8 + "abs(x)" + " < 3)" * 8 + ")", frame)
    assert found.iloc[:, 0].tolist() == (frame.x.abs() < 3).tolist()
    assert len(calls) == 1
