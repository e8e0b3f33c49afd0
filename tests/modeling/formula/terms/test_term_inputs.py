"""What users write: formulas, graphs, times and priors."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import credibly as cb


def structure_of(term, data, **options):
    return cb.from_formula(f"y ~ {term}", data, **options).specification.rows.structures[0]


def with_response(**columns):
    return {**columns, "y": np.sin(np.arange(len(next(iter(columns.values())))))}


def test_names_axes_and_priors(rows, graphs):
    formula = "y ~ rw2(t, cyclic=True) + ar1(u) + bym2(r, graph=map) + gp(x, log(z), k=7)"
    priors = {"gp(x,log(z))_lengthscale": "Gamma(2, 2)", "bym2(r)_phi": "Beta(2, 2)"}
    model = cb.from_formula(formula, rows, priors=priors, graphs=graphs)
    words = model.specification.priors.words
    assert words["rw2(t)_sigma"] == f"Exponential(rate={1 / rows.y.std():.4g})"
    assert words["ar1(u)_rho"].startswith("PC")
    assert [name for name in words if "as given" in words[name]] == [
        "bym2(r)_phi",
        "gp(x,log(z))_lengthscale[x]",
        "gp(x,log(z))_lengthscale[log(z)]",
    ]
    assert model.axes.coords[model.axes.dims["rw2(t)"][0]] == [0, 1, 2, 4, 5, 8, 9, 10, 12]
    assert model.axes.coords[model.axes.dims["bym2(r)"][0]] == [*"01234567"]
    assert "a period of 13" in str(model)


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("rw1(t, cyclic=TRUE)", {}, "Write rw1(t), rw1(t, cyclic=True)"),
        ("rw2(t, x)", {}, "Cannot read rw2(t,x)"),
        ("rw2(t, period=0)", {}, "Cannot read"),
        ("ar1(t, cyclic=True)", {}, "Write ar1(t)."),
        ("icar(r)", {}, "Write icar(region, graph)"),
        ("icar(r, mop)", {}, "'map'"),
        ("icar(r, map)", {"graphs": None}, "--graph map=FILE"),
        ("icar(r, map)", {"graphs": {"from": [1], "to": [2]}}, "needs a name"),
        ("icar(r, map)", {"graphs": {"map": {"a": [1], "to": [2]}}}, "In the graph 'map'"),
        ("icar(r, map)", {"graphs": {"map": {"from": [1], "to": [1]}}}, "No row joins"),
        ("icar(r, map)", {"graphs": {"map": {"from": [1, 2], "to": [2, None]}}}, "no partner"),
        ("icar(g, map)", {}, "No region of 'g' is in the graph"),
        ("x:rw1(t)", {}, "a term by itself"),
        ("(rw1(t) | g)", {}, "a term by itself"),
        ("0 + rw1(t)", {}, "needs an intercept"),
        ("rw1(y)", {}, "both sides"),
        ("rw1(g)", {}, "needs numbers"),
        ("rw2(I(t > 3))", {}, "at least 4 distinct times"),
        ("rw1(t) + rw1(t, cyclic=True)", {}, "twice"),
        ("gp(x, k=2000)", {}, "the limits are 7 and 1,000"),
        ("gp(x, z, t, u)", {}, "at most three"),
        ("gp(I(0 * x))", {}, "is constant"),
        ("ar1(t)", {"priors": {"ar1(t)_rho": "Normal(0, 1)"}}, "between -1 and 1"),
        ("ar1(u)", {"priors": {"ar1(u)_rho": "Uniform(-1, 1)"}}, "between 0 and 1"),
        ("ar1(t)", {"priors": {"ar1(t)_sigma": "Normal(0, 1)"}}, "is positive"),
        ("ar1(t)", {"priors": {"ar1(t)": "Normal(0, 1)"}}, "Set 'ar1(t)_sigma'"),
        ("ar1(t)", {"family": "categorical"}, "Use ordinal"),
    ],
)
def test_bad_input_is_named(term, options, message, rows, graphs):
    with pytest.raises(cb.InputError, match=re.escape(message)):
        cb.from_formula(f"y ~ {term}", rows, **{"graphs": graphs} | options)


@pytest.mark.parametrize("times", [np.arange(12_000), [0, 1e-9, 1, 2, 3]])
def test_a_walk_beyond_float64_is_refused(times):
    with pytest.raises(cb.InputError, match="float64"):
        structure_of("rw2(t)", with_response(t=times))


@pytest.mark.parametrize(
    ("times", "step", "is_regular", "count"),
    [
        ([10, 14, 20, 24], 2, True, 4),
        ([0.1, 0.2, 0.1 + 0.2, 0.3, 0.6], 0.1, True, 4),
        (np.round(2000 + np.arange(25) / 12, 3), 1 / 12, True, 25),
        (1_700_000_000_000_000 + np.arange(4), 1, True, 4),
        ([0, 3601, 7300, 9000], 3601, False, 4),
    ],
)
def test_the_step_is_found(times, step, is_regular, count):
    found = structure_of("rw1(t, cyclic=True)", with_response(t=times))
    assert (found.step, found.is_regular) == (pytest.approx(step), is_regular)
    assert (found.period, len(found.labels)) == (pytest.approx(np.ptp(times) + step), count)


def test_a_period_wraps_the_times():
    assert structure_of("rw1(t, period=4)", with_response(t=range(1, 14))).labels == [1, 2, 3, 4]


def test_a_slope_in_the_formula_replaces_that_of_the_walk(rows):
    assert structure_of("rw2(t)", rows).columns.shape == (9, 1)
    assert structure_of("t + rw2(t)", rows).columns.shape == (9, 0)


def test_labels_match_however_a_number_is_spelt(tmp_path):
    (path := tmp_path / "edges.csv").write_text("To,FROM,km\n1.0,02,5\n2,1,5\n 1e+01 ,2,7\n4,,\n")
    for regions in ([1, 2, 10], [1.0, 2.0, 10.0], ["01", "2", "10.0"], pd.Categorical([1, 2, 10])):
        found = structure_of("icar(r, g)", with_response(r=regions), graphs={"g": path})
        assert (found.labels, found.facts[:21]) == (["1", "2", "4", "10"], "4 regions and 2 edges")


def test_an_island_is_cautioned_only_if_it_looks_like_a_slip():
    graphs = {"g": {"from": ["Fife", "Perth"], "to": ["Perth", "Angus"]}}
    structure_of("icar(r, g)", with_response(r=["Fife", "Perth", "Angus", "Skye"]), graphs=graphs)
    with pytest.warns(cb.CrediblyWarning, match="'angus'.*'Angus' have no data"):
        structure_of("icar(r, g)", with_response(r=["Fife", "Perth", "angus"]), graphs=graphs)
    graphs["g"]["from"][1] = "PERTH."
    with pytest.warns(cb.CrediblyWarning, match="look like slips: 'PERTH.'"):
        structure_of("icar(r, g)", with_response(r=["Fife", "Perth", "Angus"]), graphs=graphs)


@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), max_size=14))
def test_any_graph_is_scaled_part_by_part(dense, pairs):
    """With loops, repeats and edges in both directions."""
    pairs = [(0, 1), *pairs]
    edges = dict(
        zip(
            ("from", "to"),
            zip(*pairs, *zip(*[range(9)] * 2, strict=True), strict=True),
            strict=True,
        )
    )
    found = structure_of("icar(r, g)", with_response(r=range(9)), graphs={"g": edges})
    reach = np.eye(9)
    reach[edges["from"], edges["to"]] = reach[edges["to"], edges["from"]] = 1
    parts = {tuple(np.flatnonzero(row)) for row in np.linalg.matrix_power(reach, 9)}
    precision = np.linalg.pinv(dense.intrinsic(edges, parts), 1e-10)
    np.testing.assert_allclose(found.matrices[0].toarray(), precision, atol=1e-9)
    values = np.linalg.eigvalsh(precision)
    assert found.log_determinant == pytest.approx(np.log(values[values > 1e-9]).sum())
