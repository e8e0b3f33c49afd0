"""Whatever the input, the outcome is a usable model or an InputError."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credibly as cb
from credibly.modeling.formula.scalars import in_numpy

pytestmark = pytest.mark.filterwarnings("ignore::credibly.CrediblyWarning")

PIECES = [*"xzky012+-*:/^()~|&`'\".,=<>[]{}%\\ \n", "colour", "**", "I(", "C(", "log(", "%in%"]
NAMES = st.sampled_from(["x", "z", "k", "colour", "size", "C(k)", "log(z)", "ns(x, 2)", "1", "0"])
TERMS = st.recursive(
    NAMES,
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["{} + {}", "{} - {}", "{} * {}", "{}:{}", "({}) / ({})", "({} + {})**2", "I({} > {})"]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)
MODELS = st.sampled_from(
    [("gaussian", "identity"), ("gaussian", "log"), ("bernoulli", "logit"), ("bernoulli", "probit")]
)
CELLS = st.sampled_from(["1", "0", "2.5", "-3", "1e400", "", "NA", "a", "yes", '"', "1,5", "1.000"])
NUMBERS = st.one_of(st.floats(), st.floats(-10, 10), st.integers(0, 1))


def assert_usable_or_refused(formula, data, family="gaussian", link=None):
    try:
        model, message = cb.from_formula(formula, data, family, link=link), ""
    except cb.InputError as error:
        model, message = None, str(error)
    if model is None:
        assert message.endswith(".")
        return

    def arrays(position):
        terms, values = model.evaluate(position)
        return [term.log_density for term in terms], values

    assert all(np.isfinite(x).all() for x in in_numpy(arrays, model.centre()))


@settings(max_examples=400)
@given(st.lists(st.one_of(st.sampled_from(PIECES), st.sampled_from(PIECES), st.text(max_size=1))))
def test_any_text_as_a_formula(simulate, pieces):
    assert_usable_or_refused("y ~ x" + "".join(pieces), simulate())


@settings(max_examples=60)
@given(TERMS)
def test_any_combination_of_terms(simulate, terms):
    assert_usable_or_refused(f"y ~ {terms}", simulate())


@pytest.mark.slow
@settings(max_examples=10)
@given(NAMES, st.sampled_from(["|", "||"]), st.sampled_from(["k", "k/size", "k:size", "k + size"]))
def test_any_group_term(simulate, effects, bar, groups):
    assert_usable_or_refused(f"y ~ x + ({effects} {bar} {groups})", simulate())


@settings(max_examples=200)
@given(st.lists(st.tuples(NUMBERS, NUMBERS), min_size=4, max_size=4), MODELS, st.booleans())
def test_any_numbers(rows, model, intercept):
    y, x = np.array(rows, float).T
    data = {"y": y > 0 if model[0] == "bernoulli" else y, "x": x}
    assert_usable_or_refused(f"y ~ {intercept:d} + x", data, *model)


@settings(max_examples=150)
@given(
    st.sampled_from(",;\t"),
    st.lists(st.lists(CELLS, min_size=2, max_size=2), max_size=5),
    st.binary(max_size=3),
    st.sampled_from(["gaussian", "bernoulli"]),
)
def test_any_file(tmp_path_factory, separator, rows, tail, family):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes("\n".join(map(separator.join, [["y", "x"], *rows])).encode() + tail)
    assert_usable_or_refused("y ~ x", path, family)
