"""`from_likelihood` gives prior times likelihood, and refuses bad input."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

from credibly import CrediblyWarning, InputError, from_likelihood
from credibly.methods.target import Target

X = np.array([-1.5, 0.25, 1.0, 2.0])
Y = np.array([-0.5, 0.75, 1.5, 3.0])
PRIOR = {"slope": dist.Normal(0, 2), "sigma": dist.Exponential(3.0)}


def rows(params, data):
    return dist.Normal(params["slope"] * data["x"], params["sigma"]).log_prob(data["y"])


def exact(slope, log_sigma, y=Y):
    sigma = np.exp(log_sigma)
    prior = stats.norm.logpdf(slope, 0, 2) + stats.expon.logpdf(sigma, scale=1 / 3)
    return prior + log_sigma + stats.norm.logpdf(y, slope * X, sigma).sum()


@pytest.mark.parametrize(
    "data",
    [
        {"x": X, "y": Y},
        {"x": X.tolist(), "y": pd.Series(Y, index=[3, 2, 1, 0])},
        {"x": np.float32(X), "y": jnp.float32(Y)},
        pd.DataFrame({"x": X, "y": Y}),
    ],
    ids=["arrays", "sequences", "float32", "frame"],
)
def test_the_density_is_prior_times_likelihood_in_float64(data, density_of):
    value, _ = density_of(from_likelihood(rows, PRIOR, data))([0.7, -0.2])
    assert value == pytest.approx(exact(0.7, -0.2), rel=1e-13)


@pytest.mark.filterwarnings("error")
def test_a_prior_gives_the_shape_and_the_support():
    prior = PRIOR | {"p": dist.Dirichlet(jnp.ones((2, 3))), "top": dist.Uniform(jnp.zeros(2), 0.3)}
    model = from_likelihood(rows, prior, {"x": X, "y": Y})
    assert model.layout.shapes == {"slope": (), "sigma": (), "p": (2, 2), "top": (2,)}
    assert Target(model).variables["p"].shape == (2, 3)


def test_a_column_replaced_in_place_is_read_again(density_of):
    frame = pd.DataFrame({"x": X, "y": Y})
    model = from_likelihood(rows, PRIOR, frame)
    frame["y"] = Y + 1
    assert density_of(model)([0.7, -0.2])[0] == pytest.approx(exact(0.7, -0.2, Y + 1))


def test_float32_timestamps_get_a_warning_that_points_at_the_caller():
    with pytest.warns(CrediblyWarning, match="x is float32") as caught:
        from_likelihood(rows, PRIOR, {"x": np.float32(1.7e9 + 300 * X), "y": Y})
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Y, "data must be a dict"),
        (pd.Series(Y), "data must be a dict"),
        ({}, "none given"),
        ({"x": X, "y": Y[:3]}, "'x' has 4 and 'y' has 3"),
        ({"x": 2.0, "y": Y}, r"data\['x'\] must have one entry per row"),
        ({"x": list("abcd"), "y": Y}, "Code labels as integers"),
        ({"x": [[1], [1, 2]], "y": Y}, "rows of different lengths"),
        ({"x": X, "y": np.ma.masked_less(Y, 0)}, r"data\['y'\] is a masked array"),
        ({"x": X, "y": Y[:, None]}, r"not shape \(4, 4\).*\(n, 1\)"),
    ],
)
def test_bad_data_are_refused_with_the_fix(data, message):
    with pytest.raises(InputError, match=message):
        _ = Target(from_likelihood(rows, PRIOR, data)).gradient


@pytest.mark.parametrize(
    ("log_likelihood", "prior", "message"),
    [
        (PRIOR, rows, "log_likelihood must be a function"),
        (lambda params, data: rows(params, data).sum(), PRIOR, "Do not sum over rows"),
        (rows, [dist.Normal()], "prior must be a dict"),
        (rows, {"slope": stats.norm()}, r"prior\['slope'\] .* NumPyro distribution"),
        (rows, {"count": dist.Multinomial(2, np.ones(1))}, "'count' is a discrete"),
    ],
)
def test_a_bad_function_or_prior_is_refused_with_the_fix(log_likelihood, prior, message):
    with pytest.raises(InputError, match=message):
        _ = Target(from_likelihood(log_likelihood, prior, {"x": X, "y": Y})).gradient


def test_an_index_out_of_range_is_refused_with_its_row():
    model = from_likelihood(
        lambda params, data: params["a"][data["group"]],
        {"a": dist.Normal().expand([2])},
        {"group": [0, 1, 2]},
    )
    with pytest.raises(InputError, match="Index 2 in row 2 is out of range"):
        _ = Target(model).gradient
