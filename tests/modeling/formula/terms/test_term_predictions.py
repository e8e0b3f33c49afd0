"""New rows get the prior's conditional distribution, and a file restores all that takes."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import credibly as cb
from credibly.cli.app import app

COUNT = 20_000
STORED = Path(__file__).with_name("terms_1.nc")


def means(model, values, new, rng):
    draws = {name: np.repeat([value], COUNT, axis=0) for name, value in values.items()}
    return model.predict(
        {"Intercept": np.zeros(COUNT), "sigma": np.ones(COUNT)} | draws, new, True, rng
    )


def assert_normal(draws, mean, covariance):
    white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(COUNT)
    assert np.abs(np.cov(white) - np.eye(len(white))).max() < 4.5 * np.sqrt(2 / COUNT)


@pytest.mark.parametrize(
    ("term", "order", "period", "new"),
    [
        ("rw1(t)", 1, None, [20, 3, -2, 6.5, 7]),
        ("rw2(t)", 2, None, [14, 3, -1, 6.5, 13]),
        ("rw2(t, period=15)", 2, 15, [14, 3, 6.5, 13]),
    ],
)
def test_a_walk_fills_gaps_and_forecasts(term, order, period, new, rows, dense, rng):
    model, name, times = cb.from_formula(f"y ~ {term}", rows), f"rw{order}(t)", np.unique(rows.t)
    effects, all_times = np.cos(times), np.sort([*times, *new])
    raw = dense.roughness(times, order, period)
    scale = np.linalg.pinv(raw, 1e-11)[0, 0] / dense.walk(times, order, period)[0, 0]
    precision = scale * dense.roughness(all_times, order, period) / 0.7**2
    known, unknown = np.searchsorted(all_times, times), np.searchsorted(all_times, new)
    covariance = np.linalg.inv(precision[np.ix_(unknown, unknown)])
    asked = np.add([*new, 4], -3 * (period or 0))
    found = means(model, {name: effects, f"{name}_sigma": 0.7}, {"t": asked}, rng)
    assert (found[:, -1] == np.cos(4)).all()
    mean = -covariance @ precision[np.ix_(unknown, known)] @ effects
    assert_normal(found[:, :-1], mean, covariance)


def test_a_forecast_does_not_depend_on_the_other_rows(rows, rng):
    model = cb.from_formula("y ~ rw2(t)", rows)
    values = {"rw2(t)": np.unique(rows.t) / 2, "rw2(t)_sigma": 1.0}
    alone, last = (means(model, values, {"t": t}, rng)[:, -1:] for t in ([18], range(13, 19)))
    assert_normal(alone, 9, 1.0 * np.atleast_2d(last.var()))


@pytest.mark.parametrize("rho", [0.8, -0.6])
def test_an_autoregression_fills_gaps_and_forecasts(rho, rows, rng):
    times, new = np.unique(rows.t), np.array([7, 15, -3, 6, -1, 13, 3])
    values = {"ar1(t)": np.cos(times), "ar1(t)_sigma": 0.7, "ar1(t)_rho": rho}
    found = means(cb.from_formula("y ~ ar1(t)", rows), values, {"t": new}, rng)

    def kernel(a, b):
        return 0.7**2 * rho ** np.abs(a[:, None] - b)

    gain = kernel(new, times) @ np.linalg.inv(kernel(times, times))
    assert_normal(found, gain @ np.cos(times), kernel(new, new) - gain @ kernel(times, new))


def test_a_process_interpolates_its_grid(rows, rng):
    model = cb.from_formula("y ~ gp(x, z, k=31)", rows)
    labels = model.axes.coords[model.axes.dims["gp(x,z)"][0]]

    def bump(x, z):
        return np.exp(-(((x - 0.3) / 0.8) ** 2) - ((z - 0.5) / 0.25) ** 2)

    grid = np.array([label.split(",") for label in labels], float).T
    draws = {"Intercept": np.zeros(1), "sigma": np.ones(1), "gp(x,z)": bump(*grid)[None]}
    new = {"x": rng.uniform(-1, 1, 9), "z": rng.uniform(size=9)}
    np.testing.assert_allclose(model.predict(draws, new, True, rng)[0], bump(**new), atol=2e-3)


@pytest.fixture(scope="module")
def stored():
    """`count ~ ar1(t) + bym2(r, map) + gp(z, k=7) + rw2(u)`. Never write the file again."""
    return cb.load(STORED)


def test_a_stored_fit_still_predicts(stored, rows):
    d, first = stored.draws, rows.iloc[[3]]
    assert list(stored.coords["r"]) == [*"01234567"]
    grid = (rows.z.min() + rows.z.max()) / 2 + 3 * np.ptp(rows.z) / 8
    eta = d["Intercept"] + d["ar1(t)"][..., 3] + d["rw2(u)"][..., 3] + d["gp(z)"][..., 4]
    new = first.assign(z=grid, r=4)
    found = stored.predict(new, kind="mean")[..., 0]
    np.testing.assert_allclose(found, np.exp(eta + d["bym2(r)"][..., 4]))
    found = stored.predict(new.drop(columns="r"), kind="mean", groups=False)[..., 0]
    np.testing.assert_allclose(found, np.exp(eta))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"r": 12}, "Fit with a graph that holds it"),
        ({"t": 2.5}, "no value at 2.5, in row 0"),
        ({"z": 9}, "gp(z) reaches from"),
        ({"u": 1e-11}, "too close together"),
    ],
)
def test_what_cannot_be_predicted_is_named(change, message, stored, rows):
    with pytest.raises(cb.InputError, match=re.escape(message)):
        stored.predict(rows.head(1).assign(**change))


@pytest.mark.slow
def test_the_command_fits_stores_predicts_and_reports(rows, graphs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows.to_csv("rows.csv")
    pd.DataFrame(graphs["map"]).to_csv("edges.csv")

    def run(*words):
        done = CliRunner().invoke(app, list(words))
        return done.exit_code, done.output

    fit = ["fit", "rows.csv", "count ~ rw1(t) + bym2(r, map)", "--family", "poisson", "--strict"]
    assert "would overwrite" in run(*fit, "--graph", "map=edges.csv", "--out", "edges.csv")[1]
    assert "Write --graph name=" in run(*fit, "--graph", "edges.csv")[1]
    code, output = run(*fit, "--graph", "map=edges.csv", "--out", "post.nc")
    assert code == 0, output
    Path("edges.csv").unlink()
    assert len(run("predict", "post.nc", "rows.csv")[1].splitlines()) == 31
    assert run("report", "post.nc", "page.html")[0] == 0
    page = html.unescape(Path("page.html").read_text("utf-8"))
    assert "--graph map=edges.csv" in page
    assert "graphs={'map': 'edges.csv'}" in page
