"""From a formula to the columns of its design."""

import formulaic
import numpy as np
import pandas as pd
import pytest

import credibly as cb


def in_any_order(matrix):
    return np.array(sorted(np.asarray(matrix, float).T.round(10).tolist()))


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "x + z",
        "0 + x",
        "x - 1",
        "colour",
        "0 + colour",
        "0 + colour + size",
        "x * colour",
        "x:colour",
        "colour / x",
        "colour * size",
        "colour + colour:size",
        "0 + colour:size",
        "x * colour * size",
        "(x + z + size)**2",
        "x * z - x",
        "C(k) + x",
        "I(x**2) + log(z) + I(x / z - 1) + exp(z) + log10(z) + log2(z)",
        "scale(x) + center(z)",
    ],
)
def test_the_columns_are_those_of_formulaic(right, frame, design_of):
    expected = formulaic.model_matrix(right, frame)
    np.testing.assert_allclose(
        in_any_order(design_of(f"y ~ {right}", frame)), in_any_order(expected)
    )


def test_an_interaction_alone_spans_every_cell(frame, design_of):
    ours, theirs = design_of("y ~ colour:size", frame), formulaic.model_matrix("colour:size", frame)
    assert ours.shape[1] == np.linalg.matrix_rank(ours) == 6
    assert np.linalg.matrix_rank(np.column_stack([ours, theirs])) == 6


def test_each_name_belongs_to_its_column(frame, design_of):
    design = design_of("y ~ x * size + C(k) + I(z ^ 2)", frame)
    small = frame["size"] == "small"
    expected = {
        "Intercept": 1,
        "x": frame.x,
        "size[small]": small,
        "C(k)[2]": frame.k == 2,
        "C(k)[10]": frame.k == 10,
        "I(z**2)": frame.z**2,
        "x:size[small]": frame.x * small,
    }
    pd.testing.assert_frame_equal(design, pd.DataFrame(expected, dtype=float))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(x > 3)", lambda d: d.x > 3),
        ("I(1 < x <= 4)", lambda d: (d.x > 1) & (d.x <= 4)),
        ("I((x > 3) & (z < 1))", lambda d: (d.x > 3) & (d.z < 1)),
        ("I((x > 3) | (colour == 'red'))", lambda d: (d.x > 3) | (d.colour == "red")),
        ('I("red" != colour)', lambda d: d.colour != "red"),
        ("I(-x^2 + k % 3 + k // 3)", lambda d: -(d.x**2) + d.k % 3 + d.k // 3),
        ("sqrt(abs(x))", lambda d: d.x.abs() ** 0.5),
        ("I(sin(x) + 2 * cos(x))", lambda d: np.sin(d.x) + 2 * np.cos(d.x)),
        ("log1p(z)", lambda d: np.log(1 + d.z)),
    ],
)
def test_expressions(expression, expected, frame, design_of):
    np.testing.assert_allclose(design_of(f"y ~ 0 + {expression}", frame).squeeze(), expected(frame))


@pytest.mark.parametrize(
    ("column", "written"),
    [
        ("Sepal.Width", "Sepal.Width"),
        ("lambda", "lambda"),
        ("log", "log"),
        ("größe", "größe"),
        ("cafe\u0301", "caf\u00e9"),
        ("caf\u00e9", "cafe\u0301"),
        ("_0_", "_0_"),
        ("price (€) ~ a|b", "`price (€) ~ a|b`"),
        ("owner's age", "`owner's age`"),
        (2020, "`2020`"),
    ],
)
def test_any_name_works_alone_and_in_a_function(column, written, frame, design_of):
    design = design_of(f"y ~ 0 + {written} + log({written})", {"y": frame.y, column: frame.z})
    np.testing.assert_allclose(design, np.column_stack([frame.z, np.log(frame.z)]))


@pytest.mark.parametrize("label", ["dark blue", "a`b`", "a|b ~ c", "50%", "_0_", "it's", "a\\b"])
def test_any_label_can_be_compared_with(label, design_of):
    design = design_of(f"y ~ 0 + I(g == {label!r})", {"y": [1, 2, 3], "g": ["z", label, "z"]})
    assert list(design.squeeze()) == [0, 1, 0]


def test_spacing_does_not_make_a_new_term(frame, design_of):
    design = design_of("y ~ I(x**2) + I( x ^ 2 ) + log(z) - log (z) + z %in% size", frame)
    names = ["Intercept", "I(x**2)", "size[small]", "size[large]:z", "size[small]:z"]
    assert list(design) == names


def test_a_categorical_column_keeps_its_order_and_drops_unused_levels(frame, design_of):
    frame["colour"] = pd.Categorical(frame.colour, ["red", "pink", "green", "blue"])
    assert list(design_of("y ~ colour", frame)) == ["Intercept", "colour[green]", "colour[blue]"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + one", "'one' is constant"),
        ("y ~ x + word", "'word' is constant: it is 'a'"),
        ("y ~ x + z + I(x - 2 * z)", "collinear with 'x' and 'z'"),
        ("y ~ x + I(x + 1e9)", "collinear with 'x'"),
        ("y ~ colour * I(colour == 'red')", "constant|collinear"),
        ("y ~ C(x) + z", "49 coefficients, and the data only 48"),
        ("y ~ I(2 * y)", "fit 'y' exactly"),
        ("one ~ x", "response 'one' is constant"),
        ("y ~ Intercept", "'Intercept' clashes"),
        ("y ~ sigma", "'sigma' clashes"),
        ("y ~ size + `size[small]`", r"'size\[small\]' clashes"),
        ("y ~ I(x * 1e200)", "Change its units"),
        ("I(y * 1e-200) ~ x", "Change its units"),
        ("y ~ C(x):C(z)", "over 1,000 coefficients.*48 levels"),
        ("y ~ log(k - 1)", r"not finite in 14 of 48 rows, first where k is '1' in row 4"),
        ("y ~ I(log(k - 2) > 0)", "not finite"),
        ("y ~ log(colour)", "arithmetic on labels"),
        ("y ~ I(colour == 'rde')", "Did you mean 'red'"),
        ("y ~ I(x > 1 & x < 5)", "each comparison in brackets"),
        ("y ~ I(x < 1 | z > 1)", "each comparison in brackets"),
    ],
)
def test_a_design_that_cannot_be_fitted_is_refused_by_name(formula, message, frame):
    extra = {"one": 0.1, "word": "a", "Intercept": frame.z, "sigma": frame.z}
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(formula, frame.assign(**extra, **{"size[small]": frame.z}))


def test_a_clashing_column_works_where_its_name_is_free(frame):
    frame["sigma"] = frame.z
    assert "I(sigma) " in str(cb.from_formula("y ~ I(sigma)", frame))
    assert "sigma     ~ Normal" in str(cb.from_formula("sold ~ sigma", frame, "bernoulli"))


def test_timestamps_are_not_taken_for_a_constant(frame, values_of):
    shifted = frame.assign(x=frame.x + 1.7e9)
    near, far = (values_of(cb.from_formula("y ~ x", d), np.ones(3))[0] for d in (frame, shifted))
    assert far["x"] == pytest.approx(near["x"], rel=1e-5)
