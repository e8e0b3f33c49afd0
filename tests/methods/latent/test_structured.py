"""INLA on times and maps, and its place in `"auto"`."""

import numpy as np
import pytest
from scipy import stats

import credibly as cb
from credibly.fitting import escalation

ROADS = {"from": [0, 1, 2, 4], "to": [1, 2, 3, 5]}


@pytest.fixture(scope="module")
def towns():
    """Two parts of a map, and an island."""
    rng, town = np.random.default_rng(0), np.repeat(range(7), 3)
    return {"town": town, "y": rng.normal(np.sin(town), 0.5)}


def test_a_constrained_field_is_exact_and_its_check_knows_it(towns):
    """The scales are all but fixed, which leaves a normal posterior."""
    priors = {"icar(town)_sigma": "LogNormal(0, 0.001)", "sigma": "LogNormal(-0.5, 0.001)"}
    priors["Intercept"] = "Normal(0, 2)"
    model = cb.from_formula("y ~ icar(town, roads)", towns, priors=priors, graphs={"roads": ROADS})
    post = cb.fit(model)

    prior = np.eye(7)
    for part in (slice(0, 4), slice(4, 6)):
        steps = np.diff(np.eye(part.stop - part.start), axis=0)
        covariance = np.linalg.pinv(steps.T @ steps)
        prior[part, part] = covariance / stats.gmean(np.diag(covariance))
    design = np.eye(7)[towns["town"]]
    marginal = design @ prior @ design.T + 4 + np.exp(-1) * np.eye(21)
    gain = np.linalg.solve(marginal, design @ prior).T
    sds = np.sqrt(np.diag(prior - gain @ design @ prior))
    draws, noise = post.draws["icar(town)"][0], 4.5 / np.sqrt(4000)
    np.testing.assert_allclose((draws.mean(axis=0) - gain @ towns["y"]) / sds, 0, atol=noise)
    np.testing.assert_allclose(draws.std(axis=0), sds, rtol=noise)
    np.testing.assert_allclose(draws[:, :4].sum(axis=1), 0, atol=1e-10)
    evidence = stats.multivariate_normal(None, marginal).logpdf(towns["y"])
    assert post.log_evidence == pytest.approx(evidence, abs=0.01)
    assert (post.route, post.verdict.level) == (("inla",), "good")


def test_a_file_refuses_a_model_with_other_edges(towns, tmp_path):
    def model(roads):
        return cb.from_formula("y ~ icar(town, roads)", towns, graphs={"roads": roads})

    cb.fit(model(ROADS), "inla", draws=10, check=False).save(tmp_path / "map.nc")
    assert cb.load(tmp_path / "map.nc", model(ROADS)).method == "inla"
    with pytest.raises(cb.InputError, match="its graphs"):
        cb.load(tmp_path / "map.nc", model(ROADS | {"to": [1, 3, 3, 5]}))


@pytest.mark.parametrize(
    ("formula", "family", "rows", "pays"),
    [
        ("y ~ rw1(g)", "poisson", 50, True),
        ("y ~ rw1(g)", "student", 50, False),
        ("y ~ (1 | g)", "poisson", 50, False),
        ("y ~ (1 | g)", "poisson", 20_000, True),
        ("y ~ g", "poisson", 20_000, False),
    ],
)
def test_auto_tries_inla_for_neighbours_and_for_many_grouped_rows(formula, family, rows, pays, rng):
    model = cb.from_formula(formula, {"y": rng.poisson(3, rows), "g": np.arange(rows) % 9}, family)
    assert escalation._structure_pays(model) == pays


@pytest.mark.slow
def test_auto_goes_on_to_ep_where_inla_is_biased(monkeypatch):
    monkeypatch.setattr(escalation, "_ROWS_TO_TRY_INLA", 0)
    data = {"y": np.repeat([0, 1, 2, 3, 4], [150, 40, 30, 40, 140]), "n": 4, "g": range(400)}
    post = cb.fit(cb.from_formula("p(y, n) ~ (1 | g)", data, "binomial"))
    assert (post.route, post.verdict.level) == (("inla", "ep"), "good")


def test_a_stored_formula_is_refined_without_its_model(towns, tmp_path):
    model = cb.from_formula("y ~ icar(town, roads)", towns, graphs={"roads": ROADS})
    cb.fit(model, "inla", draws=10, check=False).save(tmp_path / "map.nc")
    better = cb.load(tmp_path / "map.nc").refine()
    assert (better.method, better.verdict.level) == ("inla", "good")
