"""PSIS-LOO, against leaving each row out exactly."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import credibly as cb
from credibly.trust import loo

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=60), "z": RNG.normal(size=60)}
DATA["y"] = RNG.normal(1 + DATA["x"])
FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def fitted(predictors, data=DATA):
    priors = dict.fromkeys(["Intercept", *predictors], FLAT) | {"sigma": dist.LogUniform(0.01, 100)}
    formula = " + ".join(["y ~ 1", *predictors])
    return cb.fit(cb.from_formula(formula, data, priors=priors), draws=2000)


def left_out(predictors):
    """Under these priors, each row's predictive given the others is Student's."""
    design, y = np.column_stack([np.ones(60), *(DATA[name] for name in predictors)]), DATA["y"]
    densities = []
    for row, others in enumerate(~np.eye(60, dtype=bool)):
        estimate, (squares,), rank, _ = np.linalg.lstsq(design[others], y[others])
        leverage = design[row] @ np.linalg.solve(design[others].T @ design[others], design[row])
        scale = np.sqrt(squares / (59 - rank) * (1 + leverage))
        densities.append(stats.t.logpdf(y[row], 59 - rank, design[row] @ estimate, scale))
    return np.array(densities)


@pytest.fixture(scope="module")
def fits():
    return {"none": fitted([]), "x": fitted(["x"])}


def test_the_scores_are_those_of_exact_cross_validation(fits):
    table, best, worst = cb.compare(fits), left_out(["x"]), left_out([])
    assert list(table.index) == ["x", "none"]
    # The log likelihood has an sd of about 1.3, and the draws an ESS of about 4,000.
    tolerance = 4.5 * 1.3 / np.sqrt(4000) * 2
    gaps = best - worst
    for column, expected in {
        "elpd": [best.sum(), worst.sum()],
        "se": np.sqrt(60) * np.std([best, worst], axis=1, ddof=1),
        "elpd_diff": [0, gaps.sum()],
        "dse": [0, np.sqrt(60) * gaps.std(ddof=1)],
    }.items():
        np.testing.assert_allclose(table[column], expected, atol=tolerance)
    np.testing.assert_allclose(table["p_loo"], [3, 2], atol=0.8)
    assert list(table["high_k"]) == [0, 0]


def test_chunks_change_nothing(fits, monkeypatch):
    whole = cb.compare(fits)
    monkeypatch.setattr(loo, "_CHUNK_NUMBERS", 50_000)
    np.testing.assert_allclose(cb.compare(fits), whole)


def test_a_row_that_sways_the_fit_is_named():
    data = DATA | {"x": np.where(np.arange(60) == 7, 40, DATA["x"])}
    with pytest.warns(cb.CrediblyWarning, match="Pareto k is high in row 7"):
        assert cb.compare({"x": fitted(["x"], data)})["high_k"].item() == 1


def test_a_numpyro_model_and_a_likelihood_score_as_their_formula_does(fits):
    prior = {"a": dist.Normal(0, 100), "b": dist.Normal(0, 100), "s": dist.LogUniform(0.01, 100)}

    def noise(p, data):
        return dist.Normal(p["a"] + p["b"] * data["x"], p["s"])

    def program():
        p = {name: numpyro.sample(name, d) for name, d in prior.items()}
        numpyro.sample("y", noise(p, DATA), obs=DATA["y"])

    table = cb.compare({"x": fits["x"], "same": cb.fit(cb.from_numpyro(program), draws=2000)})
    assert table["elpd_diff"].max() < 0.25
    model = cb.from_likelihood(lambda p, data: noise(p, data).log_prob(data["y"]), prior, DATA)
    score = cb.compare({"same": cb.fit(model, draws=2000)})["elpd"].item()
    assert score == pytest.approx(left_out(["x"]).sum(), abs=0.2)


@pytest.mark.parametrize(
    ("change", "message"),
    [(np.exp, "different data: y is .* in row 0"), (lambda x: x[1:], "60 rows and 59")],
)
def test_fits_of_different_data_are_refused(change, message, fits):
    other = fitted([], {"y": change(DATA["y"])})
    with pytest.raises(cb.InputError, match=message):
        cb.compare({"x": fits["x"], "other": other})


def test_wrong_arguments(fits):
    density = cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}))
    for argument, message in [
        (list(fits.values()), "takes a dict"),
        ({"a": "a.nc"}, "Give what fit or load returns"),
        ({"a": density}, "no likelihood for each row"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.compare(argument)


def test_a_loss_is_not_scored_as_a_likelihood():
    model = cb.from_loss(lambda p, data: (data["y"] - p["m"]) ** 2, {"m": dist.Normal()}, DATA)
    with pytest.raises(cb.InputError, match="a loss and no likelihood"):
        cb.compare({"loss": cb.fit(model, "laplace", check=False)})


def test_a_tail_of_tied_weights_keeps_them_raw_and_is_flagged(rng):
    """As where a row's label is nearly always the same."""
    log_likelihood = np.where(np.arange(4000) < 40, rng.normal(-5, 1, 4000), -1.0)
    with np.errstate(all="ignore"):
        left_out, _, shapes = loo._of_chunk(log_likelihood[None], 1.0)
    assert left_out == pytest.approx(-np.log(np.exp(-log_likelihood).mean()))
    assert shapes == np.inf
