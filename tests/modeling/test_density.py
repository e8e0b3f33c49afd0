"""`from_density` adds the Jacobians, starts where it is told to, and refuses bad input."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import constraints

from credibly import InputError, from_density
from credibly.methods.target import Target


def test_the_jacobian_of_each_support_is_added(density_of):
    model = from_density(
        lambda p: -p["rate"] - 0.5 * jnp.sum(p["x"] ** 2),
        {"x": [0, 0], "rate": 1, "share": 0.5},
        {"rate": constraints.positive, "share": constraints.interval(0, 4)},
    )
    value, gradient = density_of(model)([1, 2, 0.3, 0])
    assert value == pytest.approx(-2.5 - np.exp(0.3) + 0.3 + np.log(4 * 0.25))
    assert gradient == pytest.approx([-1, -2, 1 - np.exp(0.3), 0])


@pytest.mark.parametrize(
    ("support", "value", "size"),
    [
        (constraints.real, [[1e6, -2.5]], 2),
        (constraints.less_than(-1), -3.0, 1),
        (constraints.interval(0, np.array([1.0, 9.0])), [0.5, 7.0], 2),
        (constraints.simplex, [0.2, 0.3, 0.5], 2),
        (constraints.ordered_vector, [-1.0, 4.0], 2),
        (constraints.corr_cholesky, [[1, 0], [0.6, 0.8]], 1),
        (constraints.positive_definite, [[2, 0.5], [0.5, 1]], 3),
    ],
    ids=repr,
)
def test_the_centre_is_the_given_value(support, value, size, x64):
    model = from_density(lambda p: 0.0, {"x": value}, {"x": support})
    assert model.layout.size == size
    np.testing.assert_allclose(Target(model).constrainer(1)(model.centre())["x"], value)


@pytest.mark.parametrize(
    ("init", "supports", "message"),
    [
        ({}, None, "init must map"),
        ([0.0], None, "init must map"),
        ({0: 0.0}, None, "with a string"),
        ({"x": "one"}, None, r"init\['x'\] must be an array of real numbers"),
        ({"x": np.nan}, None, "not strictly inside"),
        ({"x": 0.0}, {"x": constraints.positive}, "not strictly inside"),
        ({"x": [0.5, 0.6]}, {"x": constraints.simplex}, "not strictly inside"),
        ({"x": 1.0}, {"x": constraints.simplex}, "too few axes"),
        ({"sigma": 1.0}, {"sigm": constraints.positive}, "Did you mean 'sigma'"),
        ({"x": 1.0}, {"x": "positive"}, r"constraints\.positive"),
        ({"x": 1.0}, [constraints.positive], "supports must be a dict"),
        ({"x": -1}, {"x": constraints.nonnegative_integer}, "not strictly inside"),
    ],
)
def test_bad_arguments_are_refused_with_the_fix(init, supports, message):
    with pytest.raises(InputError, match=message):
        from_density(lambda p: 0.0, init, supports)


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (-1.5, "must be a function, not float"),
        (lambda p: None, "one number, not None"),
        (lambda p: -(p["x"] ** 2), r"one number, not shape \(2,\)"),
        (lambda p: -np.exp(p["x"]).sum(), r"use jax\.numpy"),
    ],
)
def test_a_bad_log_density_is_refused_with_the_fix(log_density, message):
    with pytest.raises(InputError, match=message):
        _ = Target(from_density(log_density, {"x": np.zeros(2)})).gradient
