"""What a NumPyro model offers after its fit."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

import credibly as cb

X = np.linspace(-1, 2, 30)
Y = np.random.default_rng(0).normal(1.5 * X, 0.5)
PRECISION = 1 + X @ X / 0.25
SLOPE = X @ Y / 0.25 / PRECISION


def line(x, y=None, noise=0.5):
    slope = numpyro.sample("slope", dist.Normal())
    with numpyro.plate("row", len(x)):
        numpyro.sample("y", dist.Normal(slope * x, noise), obs=y)


@pytest.fixture(scope="module")
def post():
    return cb.fit(cb.from_numpyro(line, X, y=Y), draws=1000)


def test_predictions_have_their_closed_form(post, assert_moments):
    new = np.array([0.5, 4.0])
    means, responses = (post.predict({"x": new}, kind=kind) for kind in ("mean", "response"))
    np.testing.assert_allclose(means, post.draws["slope"][..., None] * new)
    assert_moments(responses, SLOPE * new, np.sqrt(0.25 + new**2 / PRECISION))


@pytest.mark.parametrize("new_data", [None, {"x": X}, {"x": X, "y": Y}])
def test_the_observations_are_never_returned_as_predictions(new_data, post, assert_moments):
    assert_moments(post.predict(new_data), SLOPE * X, np.sqrt(0.25 + X**2 / PRECISION))


@pytest.mark.parametrize("new_data", [pd.DataFrame({"x": X[:2]}), {"x": X[:2].tolist()}])
def test_a_table_or_a_list_stands_for_the_fitted_arrays(new_data, post):
    found = post.predict(new_data, kind="mean")
    np.testing.assert_allclose(found, post.draws["slope"][..., None] * X[:2])


def test_a_required_argument_for_the_observations_is_left_out_too():
    post = cb.fit(cb.from_numpyro(lambda x, measured: line(x, measured), X, Y), draws=1000)
    assert post.predict({"x": np.ones(3)}).shape == (4, 1000, 3)


def test_observations_that_the_model_transforms_or_measures(rng):
    def logged(x, y):
        numpyro.sample("y", dist.Normal(numpyro.sample("b", dist.Normal()) * x), obs=np.log(y))

    draws = {"b": np.ones(5)}
    assert cb.from_numpyro(logged, X, np.exp(Y)).predict(draws, {"x": X[:1]}, False, rng).shape == (
        5,
        1,
    )
    model, draws = cb.from_numpyro(lambda x, y: line(x[: len(y)], y), X, Y), {"slope": np.ones(5)}
    with pytest.raises(cb.InputError, match="give any values of the new length"):
        model.predict(draws, {"x": X[:2]}, False, rng)
    assert model.predict(draws, {"x": X[:2], "y": np.zeros(2)}, False, rng).shape == (5, 2)


def test_data_that_changed_after_the_fit_are_not_taken_for_the_fitted_ones(tmp_path):
    model = cb.from_numpyro(line, X, y=(y := Y.copy()))
    old = cb.fit(model, draws=1000)
    cb.compare({"old": old})
    y *= -1
    with pytest.raises(cb.InputError, match="changed since this fit"):
        cb.compare({"old": old})
    old.save(tmp_path / "post.nc")
    np.testing.assert_array_equal(model.observations().values, -Y)


def test_a_file_predicts_once_it_is_given_its_model(post, tmp_path):
    post.save(tmp_path / "post.nc")
    with pytest.raises(cb.InputError, match=r"cb.load\(path, model\)"):
        cb.load(tmp_path / "post.nc").predict({"x": X})
    again = cb.load(tmp_path / "post.nc", cb.from_numpyro(line, X, y=Y))
    np.testing.assert_array_equal(again.predict({"x": X}), post.predict({"x": X}))


@pytest.mark.parametrize(
    ("new_data", "message"),
    [
        ({"xs": X}, "Did you mean 'x'"),
        (X, "must be a dict"),
        ({"x": np.array([np.nan])}, "NaN"),
    ],
)
def test_wrong_new_data(new_data, message, post):
    with pytest.raises(cb.InputError, match=message):
        post.predict(new_data)


def groups(g, count, y=None):
    with numpyro.plate("group", count):
        effect = numpyro.sample("effect", dist.Normal())
    numpyro.sample("y", dist.Normal(effect[g]), obs=y)


def test_a_group_that_the_fit_never_saw_is_not_taken_for_the_last_one():
    post = cb.fit(cb.from_numpyro(groups, np.arange(30) % 3, 3, Y), draws=500)
    means = post.predict({"g": np.array([2, 0])}, kind="mean")
    np.testing.assert_allclose(means, post.draws["effect"][..., [2, 0]])
    with pytest.raises(cb.InputError, match="out of range"):
        post.predict({"g": np.array([3])})
    with pytest.raises(cb.InputError, match=r"shape \(3,\) in the fit and \(4,\)"):
        post.predict({"g": np.array([3]), "count": 4})


def several():
    mu = numpyro.sample("mu", dist.Normal())
    numpyro.sample("joined", dist.Normal(mu, 2).expand([3]).to_event(1), obs=Y[:3])
    with numpyro.handlers.mask(mask=np.array([True, False, True])):
        numpyro.sample("counts", dist.Poisson(jnp.exp(mu)), obs=np.array([1, 0, 4]))
    numpyro.factor("penalty", -(mu**2))

    def step(last, y):
        return numpyro.sample("series", dist.Normal(mu * last), obs=y), None

    scan(step, 1.0, Y[3:5])


def test_each_rows_likelihood_over_several_sites():
    model, mu = cb.from_numpyro(several), np.array([0.3, -1.0])[:, None]
    expected = np.hstack(
        [
            stats.norm.logpdf(Y[:3], mu, 2),
            stats.poisson.logpmf([1, 4], np.exp(mu)),
            stats.norm.logpdf(Y[3:5], mu * [1, Y[3]]),
        ]
    )
    np.testing.assert_allclose(model.log_likelihood({"mu": mu[:, 0]}, np.arange(7)), expected)
    data = model.observations()
    np.testing.assert_allclose(data.values, [*Y[:3], 1, 4, *Y[3:5]])
    assert data.has_factors
    assert data.name_row(4).startswith("row 2 of counts")


def test_a_density_cannot_predict():
    post = cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}))
    with pytest.raises(cb.InputError, match="Only a model from"):
        post.predict()
