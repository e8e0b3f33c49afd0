"""The commands that start from saved posteriors."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import credibly as cb
from credibly.cli.app import app


def run(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("stored")
    frame = pd.DataFrame({"x": rng.normal(size=80), "g": np.resize([*"abcdefgh"], 80)})
    frame["y"] = rng.normal(2 * frame.x + np.resize(rng.normal(size=8), 80))
    frame["grade"] = np.digitize(frame.y, [-1, 1])
    for name, formula, family in [
        ("full", "y ~ x + (1 | g)", "gaussian"),
        ("flat", "y ~ 1", "gaussian"),
        ("grade", "grade ~ x", "ordinal"),
    ]:
        cb.fit(cb.from_formula(formula, frame, family), draws=1000).save(folder / f"{name}.nc")
    cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0})).save(folder / "density.nc")
    (folder / "new.csv").write_text("id,x,g\n007,1.5,a\n=1+1,-2,Zürich\n", "utf-8")
    (folder / "comma.csv").write_text("id;x;g\n007;1,5;a\n=1+1;-2;Zürich\n", "utf-8")
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


def table(text):
    return pd.read_csv(io.StringIO(text), dtype={"id": str})


@pytest.mark.parametrize("kind", ["response", "mean"])
def test_predict_summarises_the_draws_beside_the_given_cells(kind):
    found = table(run("predict", "full.nc", "new.csv", "--kind", kind).stdout)
    assert list(found) == ["id", "x", "g", "mean", "sd", "q2.5", "q97.5"]
    assert list(found["id"]) == ["007", "'=1+1"]
    draws = cb.load("full.nc").predict("new.csv", kind=kind, seed=1).reshape(-1, 2)
    sd, low = draws.std(axis=0), np.quantile(draws, 0.025, axis=0)
    error = 4.5 * np.sqrt(2 / len(draws))  # of a difference of two means, in sd
    assert (abs(found["mean"] - draws.mean(axis=0)) < error * sd).all()
    assert (abs(found["sd"] - sd) < error * sd).all()
    assert (abs(found["q2.5"] - low) < 3 * error * sd).all()


def test_predict_writes_a_file_and_takes_the_flags_for_reading():
    printed = table(run("predict", "full.nc", "new.csv").stdout)
    assert run("predict", "full.nc", "comma.csv", "--decimal", ",", "--out", "out.csv").stdout == ""
    written = pd.read_csv("out.csv")
    assert list(written["g"]) == ["a", "Zürich"]
    pd.testing.assert_frame_equal(written.iloc[:, 3:], printed.iloc[:, 3:])


def test_predict_gives_each_levels_probability():
    found = table(run("predict", "grade.nc", "new.csv").stdout)
    np.testing.assert_allclose(found[["p[0]", "p[1]", "p[2]"]].sum(axis=1), 1)
    assert list(found["most_likely"]) == [2, 0]


def test_compare_says_which_is_best():
    result = run("compare", "flat.nc", "full.nc")
    assert result.stdout.splitlines()[1].startswith("full.nc")
    assert "full.nc predicts best" in result.stdout


@pytest.mark.parametrize("stored", ["full.nc", "density.nc"])
def test_report(stored):
    assert run("report", stored, "page.html").exit_code == 0
    assert "Verdict: good" in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("predict new.csv full.nc", "holds no posterior"),
        ("predict density.nc new.csv", "does not hold its model"),
        ("predict full.nc comma.csv", "--decimal"),
        ("predict full.nc new.csv --out new.csv", "would overwrite"),
        ("predict full.nc new.csv --out new.xlsx", "writes CSV"),
        ("predict full.nc new.csv --kind means", "Did you mean 'mean'"),
        ("compare full.nc", "two or more"),
        ("compare full.nc absent.nc", "Cannot read absent.nc"),
        ("compare full.nc grade.nc", "different data"),
        ("report page.html full.nc", "The posterior comes first"),
        ("report full.nc absent/page.html", "does not exist"),
    ],
)
def test_bad_input_exits_with_2_and_a_plain_message(arguments, message):
    result = run(*arguments.split())
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
