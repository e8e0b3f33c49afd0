"""Predictions for new rows, before and after a file."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import credibly as cb

NEW = pd.DataFrame({"x": [0.0, 9.0], "z": [1.0, 2.0], "colour": ["red", "blue"], "k": [2, 10]})


@pytest.fixture(scope="module")
def post(simulate):
    formula = "y ~ scale(x) + ns(z, 2) + colour + offset(z) + (x | k)"
    return cb.fit(cb.from_formula(formula, simulate()), draws=1000)


def test_the_predictive_of_a_linear_model_is_students(frame, assert_moments):
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    priors = {"Intercept": flat, "x": flat, "sigma": dist.LogUniform(1e-3, 1e3)}
    post = cb.fit(cb.from_formula("y ~ x", frame, priors=priors), draws=1000)
    design, new = (np.column_stack([np.ones(len(d)), d.x]) for d in (frame, NEW))
    estimate, (squares,), *_ = np.linalg.lstsq(design, frame.y)
    leverage = np.diag(new @ np.linalg.solve(design.T @ design, new.T))
    variance = squares / (len(frame) - 4)
    assert post.predict(NEW).shape == (4, 1000, 2)
    assert_moments(post.predict(NEW), new @ estimate, np.sqrt(variance * (1 + leverage)))
    assert_moments(post.predict(NEW, kind="mean"), new @ estimate, np.sqrt(variance * leverage))


def test_a_row_alone_is_read_as_it_was_among_the_fitted_rows(post, simulate):
    among = post.predict(kind="mean")
    for row in (0, 7, 47):
        alone = post.predict(simulate().drop(columns="y").iloc[[row]], kind="mean")
        np.testing.assert_allclose(alone[..., 0], among[..., row])


def test_a_known_group_gets_its_own_effects(post):
    one, other = (post.predict(NEW.assign(k=k), kind="mean")[..., 1] for k in (2, 10))
    effects, levels = post.draws["1|k"] + 9 * post.draws["x|k"], list(post.coords["k"])
    expected = effects[..., levels.index("2")] - effects[..., levels.index("10")]
    np.testing.assert_allclose(one - other, expected, atol=1e-9)


def test_a_new_group_is_drawn_once_from_the_distribution_of_groups(post):
    new = pd.DataFrame({"x": 2.0, "z": 1.0, "colour": "red", "k": [1, 77, 77, 78]})
    known, first, again, second = np.moveaxis(post.predict(new, kind="mean"), 2, 0)
    np.testing.assert_array_equal(first, again)
    d = post.draws
    fixed = known - d["1|k"][..., 0] - 2 * d["x|k"][..., 0]
    a, b, r = d["1|k_sigma"], 2 * d["x|k_sigma"], d["k_corr"][..., 0]
    standard = (np.array([first, second]) - fixed) / np.sqrt(a**2 + 2 * r * a * b + b**2)
    assert stats.kstest(standard.ravel(), "norm").pvalue > 1e-3
    assert abs(np.mean(standard[0] * standard[1])) < 4 / np.sqrt(first.size)


def test_an_average_group_has_no_effect_and_needs_no_column(post):
    average = post.predict(NEW.drop(columns="k"), kind="mean", groups=False)[..., 0]
    own = post.predict(NEW, kind="mean")[..., 0]
    np.testing.assert_allclose(own - average, post.draws["1|k"][..., 1], atol=1e-9)


def test_new_rows_that_need_a_second_look(frame):
    model = cb.from_formula("y ~ bs(z, df=4) + I(colour == 'red')", frame)
    draws = dict.fromkeys(model.specification.reported, np.ones(1))
    for change, message in [({"z": 50}, "runs wild beyond"), ({"colour": "Red"}, "only in case")]:
        with pytest.warns(cb.CrediblyWarning, match=message):
            model.predict(draws, NEW.assign(**change), True, None)


def test_an_impossible_mean_spoils_only_its_own_entry(frame):
    model = cb.from_formula("k ~ x", frame, "poisson", link="identity")
    means = model._fitted({"Intercept": np.zeros(1), "x": np.ones(1)}).response(slice(None), None)
    np.testing.assert_array_equal(means[0], frame.x.where(frame.x > 0))
    assert np.isnan(means).any()


def test_the_seed_decides_the_draws(post):
    first, again, other = (post.predict(NEW, seed=seed) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.slow
def test_a_new_process_predicts_alike_from_the_file(post, tmp_path):
    post.save(tmp_path / "post.nc")
    NEW.assign(k=[2, 5]).to_csv(tmp_path / "new.csv", index=False)
    code = "import credibly, numpy; numpy.save('out', credibly.load('post.nc').predict('new.csv'))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), post.predict(NEW.assign(k=[2, 5])))


def test_load_refuses_the_same_formula_on_other_data(post, simulate, tmp_path):
    post.save(tmp_path / "post.nc")
    same, other = (cb.from_formula(str(post._fit).splitlines()[0], simulate(n)) for n in (0, 1))
    assert cb.load(tmp_path / "post.nc", same).verdict == post.verdict
    with pytest.raises(cb.InputError, match="its data differ"):
        cb.load(tmp_path / "post.nc", other)


def test_a_stored_regression_of_format_1_still_predicts():
    """Every release must pass this with the file as it is."""
    post = cb.load(Path(__file__).with_name("regression_1.nc"))
    d, x = post.draws, np.arange(12.0)
    assert list(post.coords["g"]) == ["a/b", "c", "Zürich"]
    eta = d["Intercept"] + d["scale(x)"] * (20 - x.mean()) / x.std(ddof=1) + d["kind[old]"]
    new = {"x": [20], "kind": ["old"], "g": ["Zürich"], "n": [7]}
    expected = 7 * special.ndtr(eta + d["1|g"][..., 2])
    np.testing.assert_allclose(post.predict(new, kind="mean")[..., 0], expected)
    assert "Cauchy(loc=0, scale=2), as given" in str(post._fit)


def test_levels_are_predicted_as_labels_with_their_probabilities(frame, tmp_path):
    cb.fit(cb.from_formula("colour ~ x + (1 | k)", frame, "categorical")).save(tmp_path / "a.nc")
    post, new = cb.load(tmp_path / "a.nc"), NEW.assign(k=[2, 99])
    labels, shares = post.predict(new), post.predict(new, kind="mean")
    assert shares.shape == (*labels.shape, 3)
    hits = labels[..., None] == np.array(["blue", "green", "red"])
    error = np.sqrt(0.25 / labels[..., 0].size)
    np.testing.assert_allclose(hits.mean((0, 1)), shares.mean((0, 1)), atol=4 * error)


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (NEW.assign(colour=["red", "gren"]), {}, "no coefficient.*row 1.*Did you mean 'green'"),
        (NEW.assign(x=[1, np.nan]), {}, "Cannot predict 1 of 2 rows.*'x'"),
        (NEW.assign(x=["low", "high"]), {}, "held numbers in the fit"),
        (NEW.rename(columns={"colour": "color"}), {}, "'colour'"),
        (NEW.drop(columns="k"), {}, "groups=False"),
        (NEW, {"kind": "means"}, "Did you mean 'mean'"),
        (NEW.sample(300_000, replace=True, random_state=0), {}, "Predict fewer rows"),
    ],
)
def test_rows_that_cannot_be_predicted(new, options, message, post):
    with pytest.raises(cb.InputError, match=message):
        post.predict(new, **options)
