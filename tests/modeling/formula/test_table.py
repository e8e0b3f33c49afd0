"""Data as people save it: the clean result, or a message that names the cause."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import credibly as cb

CLEAN = "y,x,colour\n1.5,-2,red\n2.5,0.25,bleu pâle\n0.5,1250,red\n4,3,None\n3,7,None\n2,1,red\n"
FORMULA = "y ~ x + colour"
DESIGN = pd.DataFrame(
    {
        "Intercept": 1,
        "x": [-2, 0.25, 1250, 3, 7, 1],
        "colour[bleu pâle]": [0, 1, 0, 0, 0, 0],
        "colour[red]": [1, 0, 1, 0, 0, 1],
    },
    dtype=float,
)


@pytest.fixture
def save(tmp_path):
    def write(content):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n"),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "empty rows": "\n,,\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "exponent": CLEAN.replace("1250", "1.25E+03"),
    "typographic minus": CLEAN.replace("-", "\u2212"),
    "decomposed accent": CLEAN.replace("â", "a\u0302"),
}
REFUSED = {
    "word": (CLEAN.replace("1250", "about 9"), "'about 9' in row 4 of .*data.csv is not a number"),
    "word below empty rows": ("\n\n" + CLEAN.replace("1250", "?"), r"'\?' in row 6 "),
    "spreadsheet error": (CLEAN.replace("1250", "#DIV/0!"), "'#DIV/0!' in row 4"),
    "infinity": (CLEAN.replace("1250", "inf"), "'x' is infinite: 'inf' in row 4"),
    "thousands": (CLEAN.replace("1250", '"1,250"'), "'1,250' in row 4.*thousands"),
    "underscore": (CLEAN.replace("1250", "1_250"), "'1_250' in row 4"),
    "decimal comma": (CLEAN.replace(",", ";").replace(".", ","), "'1,5' in row 2.*decimal comma"),
    "title": ("Sales\n" + CLEAN, "title above the header"),
    "padded title": ("Sales,,\n" + CLEAN, "row 2 .* title stands above the header"),
    "long row": (CLEAN + "1,2,red,4\n", "row 8, '1,2,red,4', has 4 cells"),
    "open quote": (CLEAN + '1,2,"red\n', "close every quote"),
    "same name twice": (CLEAN.replace("colour", "x"), "2 columns are named 'x'"),
    "Windows-1252": (CLEAN.encode("cp1252"), "not UTF-8"),
    "UTF-16": (CLEAN.replace("â", "a").encode("utf-16-le"), "not UTF-8"),
    "empty": ("", "is empty"),
    "header alone": ("y,x,colour\n", "no rows"),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_gives_the_clean_design(form, save, design_of):
    pd.testing.assert_frame_equal(design_of(FORMULA, save(SAME[form])), DESIGN)


@pytest.mark.parametrize("form", REFUSED)
def test_a_refusal_names_the_cause(form, save):
    content, message = REFUSED[form]
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(FORMULA, save(content))


def test_points_beside_decimal_commas_are_not_read_as_decimals(save, design_of):
    text = "y;income;rate\n1;950;0,5\n2;1.250;1,5\n4;12.000;2\n"
    with pytest.raises(cb.InputError, match=r"'1\.250' in row 3.*thousands.*'0,5'"):
        cb.from_formula("y ~ income", save(text))
    assert list(design_of("y ~ income", save(text.replace(",", "."))).income) == [950, 1.25, 12]


def test_numbers_keep_every_digit(save, design_of):
    cells = ["0.000000000000000000001234", "0.00012345678901234567", "0.30000000000000004"]
    path = save("y,x\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert list(design_of("y ~ x", path).x) == [float(cell) for cell in cells]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("2024-01-{:02}", "dates or times"),
        ("{}/01/2024", "dates or times"),
        ("{} Mar 2024", "dates or times"),
        ("{}:30", "dates or times"),
        ("{}%", "looks like a column of numbers"),
        ("${}.50", "looks like a column of numbers"),
        ("{} kg", "looks like a column of numbers"),
    ],
)
def test_dates_and_amounts_are_labels_only_on_request(pattern, message, frame, design_of):
    frame["my cell"] = [pattern.format(1 + i % 16) for i in range(len(frame))]
    with pytest.raises(cb.InputError, match=rf"{message}.*write C\(`my cell`\)"):
        cb.from_formula("y ~ `my cell`", frame)
    assert design_of("y ~ C(`my cell`)", frame).shape[1] == 16


def test_a_column_of_timestamps_is_refused(frame):
    frame["day"] = pd.date_range("2024-01-01", periods=len(frame))
    with pytest.raises(cb.InputError, match="days since the first"):
        cb.from_formula("y ~ day", frame)


def test_codes_that_are_equal_as_numbers_stay_apart(save, design_of):
    path = save("y,code\n1,1.1\n2,1.10\n3,1.2\n")
    assert list(design_of("y ~ C(code)", path)) == ["Intercept", "C(code)[1.10]", "C(code)[1.2]"]


def test_true_and_false_in_a_file_are_one_and_zero(save, design_of):
    assert list(design_of("y ~ on", save("y,on\n1,TRUE\n2,false\n3,True\n")).on) == [1, 0, 1]


@pytest.mark.parametrize("cell", ["", " ", "NA", "n/a", "#N/A", "NaN", "NULL"])
def test_a_row_with_a_missing_cell_is_dropped_and_counted(cell, save):
    clean = str(cb.from_formula(FORMULA, save(CLEAN)))
    with pytest.warns(cb.CrediblyWarning, match="Dropped 1 of 7 rows.*1 in 'x'.*row 8 of"):
        model = cb.from_formula(FORMULA, save(f"{CLEAN}90,{cell},pink\n"))
    assert str(model) == clean


def test_only_the_columns_of_the_formula_drop_rows(frame):
    holed = frame.assign(z=np.nan, k=frame.k.astype("Int64").mask(frame.index == 3))
    holed.loc[5, "colour"] = None
    with pytest.warns(cb.CrediblyWarning, match="Dropped 2 of 48.*1 in 'k' and 1 in 'colour'") as w:
        model = cb.from_formula("y ~ k + colour", holed)
    assert str(model) == str(cb.from_formula("y ~ k + colour", frame.drop([3, 5])))
    assert w[0].filename == __file__
    with pytest.raises(cb.InputError, match=r"No row is complete.*48 in 'z'"):
        cb.from_formula("y ~ z", holed)


def test_levels_that_differ_only_in_case_get_a_warning(frame):
    frame.loc[0, "colour"] = "Red"
    with pytest.warns(cb.CrediblyWarning, match="'Red' and 'red' of 'colour'"):
        cb.from_formula("y ~ colour", frame)


def test_a_dict_or_a_repeated_index_gives_the_same_model(frame):
    expected = str(cb.from_formula("y ~ k + colour", frame))
    columns = {"y": frame.y.to_numpy(), "k": jnp.array(frame.k), "colour": list(frame.colour)}
    for data in (columns, frame.set_axis([7] * len(frame))):
        assert str(cb.from_formula("y ~ k + colour", data)) == expected


def test_float32_that_has_lost_digits_gets_a_warning(frame):
    with pytest.warns(cb.CrediblyWarning, match="'x' is float32"):
        cb.from_formula("y ~ x", frame.assign(x=(frame.x + 1e6).astype("float32")))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (None, "must be a pandas DataFrame"),
        ({}, "no columns"),
        ({"y": np.ones((3, 1)), "x": np.ones(3)}, r"'y' \(3, 1\) and 'x' \(3,\)"),
        ({"y": [1, 2, 3], "x": [1, 2]}, "of one length"),
        ("no such file.csv", "Cannot read no such file.csv: No such file"),
        ("~$locked.csv", "Cannot read"),
        ("a\0b", "Cannot read"),
        (".", "Is a directory"),
    ],
)
def test_data_that_is_no_table(data, message):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula("y ~ x", data)
