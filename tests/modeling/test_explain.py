"""A model with no finite start is explained by variable and row."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan

from credibly import InputError, fit, from_density, from_likelihood, from_numpyro
from credibly.modeling.explain import explain_failure


def explanation(model):
    return str(explain_failure(model, np.outer([0.1, -1, 1], np.ones(model.layout.size))))


def test_a_fit_names_an_impossible_observation_and_its_row():
    def program(counts):
        sample("visits", dist.Poisson(sample("rate", dist.Exponential(1.0))), obs=counts)

    with pytest.raises(InputError, match=r"'visits' is impossible in row 2.* visits = -1\."):
        fit(from_numpyro(program, np.array([1, 2, -1, 3])))


def test_a_fit_names_the_parameter_whose_gradient_where_has_spoilt():
    def log_density(p):
        unused = jnp.sqrt(-1 - p["spoilt"] ** 2)
        return jnp.where(p["spoilt"] ** 2 < 0, unused, -(p["spoilt"] ** 2)) - p["fine"] ** 2

    with pytest.raises(InputError, match=r"gradient for 'spoilt' is not\. .*jnp\.where"):
        fit(from_density(log_density, {"fine": 0.0, "spoilt": 0.0}))


@pytest.mark.parametrize(
    ("likelihood", "y", "words"),
    [
        (dist.Normal, [0, np.nan, np.nan], "in row 1 (and 1 more), counting from 0, where y = nan"),
        (dist.Normal, [[0, 1], [np.inf, 0]], "in row (1, 0)"),
        (lambda x: dist.Bernoulli(logits=x), [1, 2], "in row 1, counting from 0, where y = 2"),
        (lambda x: dist.Normal(x * np.array([np.nan, 1])), [1, 2], "in row 0"),
        (lambda x: dist.Normal(x).expand([2]).to_event(), [[0, 1], [np.nan, 3]], "y = [nan  3.]"),
    ],
)
def test_the_row_and_the_value_are_named(likelihood, y, words):
    model = from_numpyro(lambda: sample("y", likelihood(sample("x", dist.Normal())), obs=y))
    assert words in explanation(model)


def test_the_step_of_a_scan_is_named():
    def program(counts):
        rate = sample("rate", dist.Exponential(1.0))
        scan(lambda _, y: (None, sample("y", dist.Poisson(rate), obs=y)), None, counts)

    assert "'y' is impossible in row 2" in explanation(from_numpyro(program, np.array([1, 2, -1])))


def test_a_likelihood_shows_the_whole_row():
    model = from_likelihood(
        lambda params, data: dist.Normal(params["slope"] * data["x"]).log_prob(data["y"]),
        {"slope": dist.Normal()},
        {"x": [1, np.nan], "y": [3, 4]},
    )
    assert "row 1, counting from 0, where x = nan and y = 4" in explanation(model)


def test_a_prior_with_a_bad_argument_is_named():
    def program():
        sample("effect", dist.Normal(0, -sample("scale", dist.Exponential(1.0))))

    assert "'effect' has no finite log density" in explanation(from_numpyro(program))


def test_rows_that_fail_in_turn_are_blamed_on_the_support():
    def program():
        low = sample("low", dist.Normal())
        sample("y", dist.Uniform(low - 0.5, low + 0.5), obs=np.array([-1.0, 1.0]))

    assert "It fails in 'y', in different rows" in explanation(from_numpyro(program))
