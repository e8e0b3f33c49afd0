import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credibly as cb
from credibly.modeling.protocols import Simulating, is_intractable
from credibly.modeling.summaries import flattened, skeleton


def model_of(observed, summary=None, **options):
    return cb.from_simulator(lambda p, rng: 0, {"x": dist.Normal()}, observed, summary, **options)


@pytest.mark.parametrize(
    ("observed", "summary", "expected"),
    [
        (3, None, [3]),
        (np.asfortranarray([[1, 2], [3, 4]]), None, [1, 2, 3, 4]),
        (jnp.array([True, False]), None, [1, 0]),
        (pd.DataFrame({"a": [1, 3], "b": [2.0, 4]}), None, [1, 2, 3, 4]),
        ({"z": [1, 2], "a": {"b": 3}}, None, [1, 2, 3]),
        ([[1], [2, 3]], None, [1, 2, 3]),
        ([[1], [2, 3]], lambda rows: (len(rows), np.array([*map(sum, rows)])), [2, 1, 5]),
        (pd.DataFrame({"g": [*"aab"], "y": [1, 3, 7]}), lambda t: t.groupby("g").y.mean(), [2, 7]),
        ([1, 2, 6], lambda x: {"mean": x.mean(), "least": x.min()}, [3, 1]),
        ([1, np.nan], np.nansum, [1]),
        ("GATTACA", lambda text: text.count("A"), [3]),
    ],
)
def test_data_and_summaries_of_any_form_become_one_vector(observed, summary, expected):
    model = model_of(observed, summary)
    assert isinstance(model, Simulating)
    assert is_intractable(model)
    assert model.observed is observed
    assert model.observed_summary.dtype == np.float64
    assert model.observed_summary.tolist() == expected


NESTS = st.recursive(
    st.integers(-9, 9),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1)
    ),
)


@settings(max_examples=60)
@given(NESTS)
def test_the_observed_data_fix_the_order_of_every_dict(nest):
    def numbers(node):
        if isinstance(node, int):
            return [node]
        return [
            n for part in (node.values() if isinstance(node, dict) else node) for n in numbers(part)
        ]

    def backwards(node):
        if isinstance(node, dict):
            return {key: backwards(node[key]) for key in reversed(node)}
        return node if isinstance(node, int) else [*map(backwards, node)]

    assert flattened(backwards(nest), skeleton(nest)).tolist() == numbers(nest)


def test_a_summary_cannot_change_the_observed_data():
    observed = np.array([3.0, 1.0])
    assert model_of(observed, lambda x: x.sort() or x[0]).observed_summary == [1]
    assert observed.tolist() == [3, 1]


def test_a_simulation_with_other_entries_is_named():
    with pytest.raises(cb.InputError, match="entries 'b', and the observed data have 'a'"):
        model_of({"a": 1}).summarize({"b": 1})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan],), "observed has NaN or an infinity at 1"),
        ((np.ma.array([1, 2], mask=[1, 0]),), "observed has NaN or an infinity at 0"),
        (([0.0], np.log), "summary of the observed data has NaN or an infinity"),
        ((["a"],), "observed must be real numbers.*Give a summary"),
        ((np.array([1j]),), "it is complex"),
        (([1], lambda x: None), "it is None"),
        (([],), "is empty"),
        (([1], lambda x: x["y"]), "summary fails on the observed data, with TypeError"),
        (([1], 3), "summary must be a function"),
    ],
)
def test_unusable_data_and_summaries_are_named(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        model_of(*arguments)


@pytest.mark.parametrize("simulate", [lambda params: 0.0, lambda beta, gamma, rng: 0.0])
def test_a_simulator_with_other_arguments_is_refused_at_once(simulate):
    with pytest.raises(cb.InputError, match=r"must take \(params, rng\), and takes \("):
        cb.from_simulator(simulate, {"a": dist.Normal()}, 0.0)
