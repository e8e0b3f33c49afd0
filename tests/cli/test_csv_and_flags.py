"""The flags for reading files, and CSV that a spreadsheet can open safely."""

import csv
import io

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from credibly.cli.files import Decimal, Encoding, Sep, Sheet, SkipRows, as_csv


def cells(frame):
    return list(csv.reader(io.StringIO(as_csv(frame), newline="")))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\r=1", " =1", "-"])
def test_text_stays_text(text, dtype):
    assert cells(pd.DataFrame({text: [text]}, dtype=dtype)) == [["'" + text]] * 2


def test_numbers_stay_numbers():
    frame = pd.DataFrame(
        {
            "x": [-0.1 - 0.2, np.nan],
            "n": pd.array([-3, None]),
            "text": ["-2.5e-3", None],
            "mixed": [-1, "a"],
        },
        index=["i", "j"],
    )
    assert as_csv(frame) == "x,n,text,mixed\n-0.30000000000000004,-3,-2.5e-3,-1\n,,,a\n"


@pytest.mark.parametrize("text", ["a\r=1", "a\n=1", "a;=1", "a,=1", 'a "b"', ""])
def test_no_cell_starts_inside_another(text):
    frame = pd.DataFrame({"x": [text]})
    assert as_csv(frame).startswith('x\n"')
    assert cells(frame) == [["x"], [text]]


def test_the_flags_reach_a_command():
    app, seen = typer.Typer(), []

    @app.command()
    def read(
        sep: Sep = None,
        decimal: Decimal = None,
        skip_rows: SkipRows = 0,
        encoding: Encoding = None,
        sheet: Sheet = None,
    ):
        seen.append((sep, decimal, skip_rows, encoding, sheet))

    CliRunner().invoke(app, [])
    CliRunner().invoke(app, "--sep ; --decimal , --skip-rows 2 --encoding cp1252 --sheet A")
    assert seen == [(None, None, 0, None, None), (";", ",", 2, "cp1252", "A")]
