"""The page, in a real browser where there is one, and the plots."""

import shlex

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import credibly as cb
from credibly.cli.app import app

MARKUP = "<script>document.title='run'</script><b id=made>$\\frac{&"
HEADINGS = [
    "Verdict: good",
    "Critique: the model may mislead",
    "Estimates",
    "Intervals",
    "Group effects and other vectors",
    "Rank plots",
    "Posterior predictive check",
    "Each predictor's effect",
    "Prior against posterior",
    "How to reproduce",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("report")
    frame = pd.DataFrame({"x": rng.normal(size=240), "g": np.arange(240) % 8})
    frame["kind"] = rng.choice(["0 plain", MARKUP], 240)
    frame["y"] = rng.negative_binomial(2, 2 / (2 + np.exp(1 + frame.x / 2 + frame.g / 8)))
    frame.to_csv(folder / "counts.csv", index=False)
    arguments = ["fit", str(folder / "counts.csv"), "y ~ x + kind + (1 | g)", "--seed", "3"]
    arguments += ["--family", "poisson", "--prior", "x=Normal(0, 2)"]
    arguments += ["--out", str(folder / "post.nc"), "--report", str(folder / "page.html")]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return folder


@pytest.fixture(scope="module")
def post(folder):
    return cb.load(folder / "post.nc")


@pytest.fixture
def page(folder, open_page):
    return open_page(folder / "page.html")


def test_the_page_has_its_parts_in_order_and_every_plot_is_drawn(page):
    assert page.locator("h2").all_inner_texts() == HEADINGS
    assert "negative_binomial" in page.inner_text("#critique")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 15
    assert min(widths) > 0


def test_a_cell_stays_text(page):
    assert f"kind[{MARKUP}]" in page.inner_text("#estimates")
    assert page.locator("script, #made").count() == 0


@pytest.mark.parametrize(("media", "width"), [("screen", 360), ("screen", 1280), ("print", 700)])
def test_nothing_sticks_out_of_a_phone_a_screen_or_a_sheet(page, media, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(media=media)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("Math.min(...[...document.images].map(image => image.width))") > 200


def test_the_command_and_the_code_on_the_page_make_the_same_fit(page, post, folder, monkeypatch):
    monkeypatch.chdir(folder)
    command, code = page.locator("#reproduce code").all_inner_texts()
    CliRunner().invoke(app, [*shlex.split(command)[1:], "--out", "again.nc"])
    np.testing.assert_array_equal(cb.load("again.nc").draws["x"], post.draws["x"])
    exec(code, namespace := {})
    np.testing.assert_array_equal(namespace["post"].draws["x"], post.draws["x"])


def test_a_file_gives_the_page_that_its_fit_gave(post, folder):
    post.report(folder / "again.html")
    assert (folder / "again.html").read_bytes() == (folder / "page.html").read_bytes()


def test_a_notebook_gets_the_table_and_the_verdict_as_text(post):
    html = post._repr_html_()
    assert "<table>" in html
    assert "Verdict: good" in html
    assert "<script" not in html


def test_an_effect_is_the_expected_response_in_an_average_group(post, pyplot):
    figure = post.plot("effects")
    figure.canvas.draw()  # a label that is broken mathematics would fail here
    x, median = figure.axes[0].lines[0].get_data()
    d = {name: values.ravel() for name, values in post.draws.items()}
    commonest = pd.Series(post._fit.specification.table.frame["kind"]).mode().item()
    eta = d["Intercept"] + d[f"kind[{MARKUP}]"] * (commonest == MARKUP) + np.outer(x, d["x"])
    np.testing.assert_allclose(median, np.exp(np.median(eta, axis=1)), rtol=0.03)


@pytest.mark.parametrize("family", ["ordinal", "categorical", "bernoulli"])
def test_a_response_with_levels_has_every_kind_of_plot(family, rng, pyplot):
    x = rng.normal(size=90)
    y = np.digitize(rng.logistic(x), [0] if family == "bernoulli" else [-1, 1])
    data = {"y": y, "x": x, "kind": np.resize(["a", "b"], 90)}
    figure = cb.fit(cb.from_formula("y ~ x + kind", data, family)).plot()
    titles = {part.get_suptitle() for part in figure.subfigs}
    assert titles == {HEADINGS[3], *HEADINGS[5:9]}


def test_a_bare_density_has_a_page_that_claims_no_critique(tmp_path):
    post = cb.fit(cb.from_density(lambda p: -(p["x"] ** 2).sum(), {"x": np.zeros(30)}))
    post.report(tmp_path / "page.html")
    assert "Critique: not made" in (tmp_path / "page.html").read_text("utf-8")
    with pytest.raises(cb.InputError, match="no plot of the kind 'effects'"):
        post.plot("effects")
