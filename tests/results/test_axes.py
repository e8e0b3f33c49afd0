"""Each axis gets one name, and each name means one axis."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from credibly.modeling.protocols import Axes
from credibly.results.axes import complete
from credibly.results.result import Result

NAMES = st.sampled_from(["a", "b", "a_2", "a_dim", "a_dim_0", "chain", "g"])
AXES = st.lists(st.tuples(st.none() | NAMES, st.integers(0, 2)), max_size=3)


def result_of(variables, coords):
    draws = {name: np.zeros((1, 1, *(n for _, n in axes))) for name, axes in variables.items()}
    dims = {name: [dim for dim, _ in axes] for name, axes in variables.items()}
    return Result("nuts", draws, Axes(dims, coords))


@given(st.dictionaries(NAMES, AXES, min_size=1))
def test_a_name_has_one_length_and_clashes_with_nothing(variables):
    result = result_of(variables, {"g": ["left", "right"]})
    axes, lengths = complete(result), {}
    for name, dims in axes.dims.items():
        assert len(set(dims)) == len(dims)
        assert set(dims).isdisjoint({"chain", "draw", *variables})
        for dim, length in zip(dims, result.draws[name].shape[2:], strict=True):
            assert lengths.setdefault(dim, length) == length
    assert all(len(labels) == lengths[dim] for dim, labels in axes.coords.items())
    assert complete(replace(result, axes=axes)) == axes


def test_a_square_variable_keeps_its_labels_on_both_axes():
    axes = complete(result_of({"corr": [("g", 2), ("g", 2)]}, {"g": [1, "x"]}))
    assert axes == Axes({"corr": ["g", "g_2"]}, {"g": ["1", "x"], "g_2": ["1", "x"]})
