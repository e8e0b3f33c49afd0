"""Smooth bases, against formulaic's and against truncated powers."""

import formulaic
import numpy as np
import pytest

from credibly.modeling.formula.splines import natural_spline


@pytest.mark.parametrize("term", ["bs(x, df=6)", "bs(x, df=4, degree=2)", "poly(x, 3)"])
def test_the_columns_are_those_of_formulaic(term, frame, design_of):
    expected = formulaic.model_matrix(term, frame)
    np.testing.assert_allclose(design_of(f"y ~ {term}", frame), expected, atol=1e-12)


def test_a_natural_spline_spans_the_textbook_basis_beyond_its_knots_too(rng):
    """Hastie, Tibshirani and Friedman (2009), equations 5.4 and 5.5."""
    x, at = rng.normal(size=50), np.linspace(-6, 6, 200)
    knots = np.quantile(x, np.linspace(0, 1, 5))
    cubes = np.maximum(at[:, None] - knots, 0) ** 3
    d = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    textbook = np.column_stack([np.ones(200), at, d[:, :-1] - d[:, -1:]])
    ours = np.column_stack([np.ones(200), natural_spline(x, 4)(at)])
    np.testing.assert_allclose(ours @ np.linalg.lstsq(ours, textbook)[0], textbook, atol=1e-9)


def test_ties_do_not_put_two_knots_in_one_place(design_of):
    x = np.concatenate([np.zeros(40), np.arange(1, 11)])
    design = design_of("y ~ bs(x, df=6)", {"y": np.arange(50), "x": x})
    assert np.linalg.matrix_rank(design) == 7
