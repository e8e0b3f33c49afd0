"""Each format and flag: the right values, or a message that names the cell and the flag."""

import datetime as dt
import sys
import zipfile
from decimal import Decimal

import openpyxl
import pandas as pd
import pytest

from credibly.errors import InputError
from credibly.modeling.formula.columns import Labels, read_column, read_labels
from credibly.modeling.formula.files import read_table
from credibly.modeling.formula.table import as_table

CLEAN = "y,g\n1.5,été\n-2,b\n1250,b\n"
COMMAS = "y;g\n1,5;été\n-2;b\n1.250;b\n"
ROWS = [["y", "g"], [1.5, "été"], [-2, "b"], [1250, "b"]]
VALUES = {"y": [1.5, -2, 1250], "g": ["été", "b", "b"]}


def values(path, names=("y", "g"), **flags):
    table, _ = read_table(path, **flags).complete(list(names))
    columns = {name: read_column(table, name) for name in names}
    return {
        name: [column.levels[i] for i in column.codes]
        if isinstance(column, Labels)
        else column.tolist()
        for name, column in columns.items()
    }


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def book(tmp_path):
    def write(hidden=(), **sheets):
        workbook = openpyxl.Workbook()  # its own first sheet stays empty
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "data.xlsx")
        return tmp_path / "data.xlsx"

    return write


def rewrite(path, *changes):
    """Edit a workbook's XML into what another program would have saved."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = "xl/worksheets/sheet2.xml"
    for old, new in changes:
        assert old in parts[sheet]
        parts[sheet] = parts[sheet].replace(old, new)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("sep=;\n" + CLEAN.replace(",", ";"), {}),
        (CLEAN + "\x1a", {}),
        ("y,g\n1.5,été,\n-2,b,\n\n1250,b,\n", {}),
        ("y;g;a, b, c, d\n1.5;été;1\n-2;b;1\n1250;b;1\n", {}),
        (CLEAN.replace(",", "\t"), {"sep": "tab"}),
        (CLEAN.replace(",", "\t"), {"sep": "\\t"}),
        (CLEAN.replace(",", "   "), {"sep": "space"}),
        (CLEAN.replace(",", "^"), {"sep": "^"}),
        (COMMAS, {"decimal": ","}),
        (COMMAS.replace(".", "\u202f"), {"decimal": ","}),
        (COMMAS.replace("1.250", "1,25E+03"), {"decimal": ","}),
        (COMMAS.replace("1.250", "1.250,00"), {"decimal": ","}),
        (CLEAN.replace("1.5", '"1,5"'), {"decimal": ","}),
        (CLEAN.replace("1250", '"1,250.0"'), {"decimal": "."}),
        ("Sales; 2024\n\n" + CLEAN, {"skip_rows": 1}),
        ('"Two\nlines"\nof 5" pipes\n' + CLEAN, {"skip_rows": 2}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("utf-8-sig"), {"encoding": "utf8"}),
    ],
)
def test_text_gives_the_clean_values(content, flags, save):
    assert values(save(content), **flags) == VALUES


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (COMMAS, {}, "'1,5' in row 2.*--decimal ','.*pandas"),
        (COMMAS.replace("1.250", "1.25"), {"decimal": ","}, "'1.25' in row 4.*thousands"),
        (COMMAS.replace("1.250", "0.250"), {"decimal": ","}, "'0.250' in row 4"),
        (COMMAS.replace("1.250", "12.50,5"), {"decimal": ","}, "'12.50,5' in row 4"),
        (COMMAS.replace("-2", "low"), {"decimal": ","}, "'low' in row 3"),
        ("y,g\n950,a\n1.250,b\n", {}, "'1.250' in row 3.*thousands.*--decimal"),
        ("y\tg\tz\n1.251\ta\t0,5\n", {}, "'1.251' in row 2.*'0,5'.*--decimal"),
        ("Sales\n\n" + CLEAN, {}, "row 3, 'y,g'.*'Sales'.*--skip-rows 2.*pandas"),
        ("\nSales,\n" + CLEAN, {}, "'Sales'.*row 3 .*--skip-rows 2.*pandas"),
        ("Sales\n" + CLEAN.replace(",", ";"), {}, "--skip-rows 1"),
        ("Sales\n\n" + CLEAN.replace("-2", "?"), {"skip_rows": 1}, r"'\?' in row 5"),
        ("y,g\n1,5,\n2,b\n", {}, "row 2, '1,5,', has 3 cells"),
        (CLEAN + '1,"a\n2,b\n', {}, "row 5 .*close every quote"),
        (CLEAN.replace("-2,b", "-2,#REF!"), {}, "'#REF!' in row 3"),
        (CLEAN.replace(",", " "), {}, "one column, 'y g'.*--sep"),
        (CLEAN, {"sep": ";"}, "one column.*--sep"),
        (CLEAN.encode("cp1252"), {}, "'\ufffdt\ufffd' in row 2.*--encoding.*pandas"),
        (CLEAN.encode("utf-16"), {}, "--encoding utf-16"),
        (CLEAN.encode("utf-16-le"), {"encoding": "utf-16"}, "not utf-16"),
        (CLEAN, {"encoding": "ansii"}, "--encoding 'ansii'"),
        (CLEAN, {"encoding": "hex"}, "--encoding 'hex'"),
        (CLEAN, {"sep": ""}, "--sep must"),
        (CLEAN, {"sep": ";;"}, "--sep must"),
        (CLEAN, {"decimal": ";"}, "--decimal must"),
        (CLEAN, {"skip_rows": -1}, "--skip-rows must"),
        (CLEAN, {"skip_rows": 10**30}, "leaves nothing"),
        (CLEAN, {"sheet": "A"}, "--sheet does not apply"),
    ],
)
def test_a_refusal_names_the_cell_and_the_flag(content, flags, message, save):
    with pytest.raises(InputError, match=message):
        values(save(content), **flags)


def test_the_decimal_mark_settles_what_a_point_means(save):
    path = save("y\n950\n1.250\n")
    assert values(path, "y", decimal=",") == {"y": [950, 1250]}
    assert values(path, "y", decimal=".") == {"y": [950, 1.25]}
    assert values(save("y\n1.251\n2.300\n"), "y") == {"y": [1.251, 2.3]}


def test_a_completed_table_needs_no_flag(save):
    table = read_table(save("y\n950\n1,250\n"), decimal=",")
    assert as_table(table) is table
    twice = table.complete(["y"])[0].complete(["y"])[0]
    assert list(read_column(twice, "y")) == [950, 1.25]


def test_a_last_row_of_totals_gets_a_caution(save):
    (caution,) = as_table(save(CLEAN + "1249.5,Total\n")).complete(["y"])[1]
    assert "'Total' stands in row 5" in caution
    assert as_table(save(CLEAN + "1,total\n2,total\n")).complete(["y"])[1] == []


def test_a_sheet_gives_the_cells_of_the_same_csv(book, save):
    rows = [
        ["y", "on", "code", "day", 2024],
        [0.1, True, 7, dt.datetime(2024, 1, 2), 1e20],
        [" 2 ", "false", "A", dt.date(2024, 1, 3), 3.0],
        [],
        ["#N/A", True, 7, dt.date(2024, 1, 4), 4],
    ]
    text = (
        "\ny,on,code,day,2024\n0.1,TRUE,7,2024-01-02,1e+20\n2,false,A,2024-01-03,3\n"
        "\n#N/A,TRUE,7,2024-01-04,4"
    )
    names = ["y", "on", "code", "day", "2024"]
    sheet, cautions = as_table(book(A=[[], *([None, *row] for row in rows)])).complete(names)
    pd.testing.assert_frame_equal(sheet.frame, as_table(save(text)).complete(names)[0].frame)
    assert list(read_column(sheet, "y")) == [0.1, 2]
    assert list(read_column(sheet, "on")) == [1, 0]
    assert read_labels(sheet, "day").levels == ["2024-01-02", "2024-01-03"]
    assert "row 6 of" in cautions[0]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "#DIV/0!"], "'#DIV/0!' in row 4"),
        ([1, 2, True], "'TRUE' in row 4"),
        ([1, 2, dt.date(2024, 3, 1)], "'2024-03-01' in row 4"),
        ([dt.time(8, 30)], "dates or times"),
        ([dt.timedelta(hours=30)], "dates or times.*'30:00:00'"),
        (["=1+1", "=2+2"], r"formula '=1\+1' in row 2.*without its value"),
        (["1,5", 2.5], "'1,5' in row 2.*--decimal"),
    ],
)
def test_a_sheet_refuses_what_is_no_number(cells, message, book):
    path = book(A=[["y", "z"], *([cell, 1] for cell in cells)])
    with pytest.raises(InputError, match=message):
        values(path, "y")
    assert values(path, "z") == {"z": [1] * len(cells)}


def test_formulas_give_their_saved_values(book):
    path = book(A=[*ROWS[:3], ["=1000+250", "b"], ['=""', "c"]])
    empty = (
        b"<v />"
        if b"<v />" in zipfile.Path(path, "xl/worksheets/sheet2.xml").read_bytes()
        else b"<v></v>"
    )
    rewrite(
        path,
        (b"250</f>" + empty, b"250</f><v>1250</v>"),
        (b'<c r="A5"', b'<c r="A5" t="str"'),
        (b'ref="A1:B5"', b'ref="A1:A2"'),  # a wrong size must not cut the table short
    )
    assert values(path) == VALUES


def test_flags_on_a_sheet(book):
    path = book(A=[["Sales"], [], *ROWS[:2], ["-2,0", "b"], ["1.250", "b"]])
    assert values(path, skip_rows=2, decimal=",") == VALUES
    for flags, message in [
        ({}, "--skip-rows 2"),
        ({"skip_rows": 9}, "leaves nothing"),
        ({"sep": ";"}, "--sep does not apply"),
        ({"encoding": "utf-8"}, "--encoding does not apply"),
    ]:
        with pytest.raises(InputError, match=message):
            values(path, **flags)


def test_the_only_sheet_with_data_is_read(book):
    assert values(book(Lists=[["a"]], Data=ROWS, hidden=["Lists"])) == VALUES
    path = book(Notes=[["a"]], Data=ROWS)
    assert values(path, sheet="Data") == VALUES
    with pytest.raises(InputError, match=r"'Notes' and 'Data'.*--sheet"):
        values(path)
    with pytest.raises(InputError, match="Did you mean 'Data'"):
        values(path, sheet="dat")
    with pytest.raises(InputError, match="is empty"):
        values(book())


def test_parquet_keeps_its_types(tmp_path):
    path = tmp_path / "data.parquet"
    frame = pd.DataFrame(VALUES).assign(
        size=pd.Categorical(["S", "L", "S"], ["S", "L"]),
        price=[Decimal("1.250"), Decimal("2"), Decimal("3")],
        day=dt.date(2024, 1, 2),
    )
    frame.set_index("g").to_parquet(path)
    assert values(path, ["y", "g", "price"]) == {**VALUES, "price": [1.25, 2, 3]}
    assert read_column(as_table(path).complete(["size"])[0], "size").levels == ["S", "L"]
    with pytest.raises(InputError, match=r"dates or times.*row 2 of"):
        values(path, ["day"])
    with pytest.raises(InputError, match="--decimal does not apply"):
        values(path, decimal=",")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0", r"old \.xls format.*xlsx or CSV"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0", "password"),
        ("a.ODS", b"PK\x03\x04", "OpenDocument.*xlsx or CSV"),
        ("a.csv.gz", b"\x1f\x8b", "compressed"),
        ("a.xlsx", b"PK\x03\x04cut short", "damaged"),
        ("a.xlsx", CLEAN, "no xlsx file"),
        ("a.parquet", b"PAR1cut short", "damaged"),
        ("a.parquet", b"", "is empty"),
    ],
)
def test_files_that_cannot_be_read(name, content, message, save):
    with pytest.raises(InputError, match=message):
        read_table(save(content, name))


def test_a_missing_reader_is_named(book, monkeypatch):
    path = book(A=ROWS)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="pip install openpyxl"):
        read_table(path)
