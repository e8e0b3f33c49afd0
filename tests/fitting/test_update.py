from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import credibly as cb
from credibly.modeling.appending import appended
from credibly.modeling.formula.model import FormulaFit
from credibly.modeling.protocols import total
from credibly.report.reproduce import in_python

_rng = np.random.default_rng(0)
X = _rng.normal(size=(90, 2))
Y = X @ [1.0, -2.0] + _rng.normal(size=90)


def rows(start, end):
    return {"x": X[start:end].copy(), "y": Y[start:end].copy()}


def by_likelihood(data):
    return cb.from_likelihood(
        lambda p, d: dist.Normal(d["x"] @ p["b"]).log_prob(d["y"]),
        {"b": dist.Normal(np.zeros(2), 3.0)},
        data,
    )


def program(x, n, y=None):
    b = numpyro.sample("b", dist.Normal(jnp.zeros(2), 3.0).to_event(1))
    with numpyro.plate("row", n):
        numpyro.sample("y", dist.Normal(x @ b), obs=y)


@pytest.fixture
def assert_exact(assert_moments):
    def check(post, end, evidence=True):
        x, y = X[:end], Y[:end]
        covariance = np.linalg.inv(x.T @ x + np.eye(2) / 9)
        assert post.verdict.level == "good"
        assert_moments(post.draws["b"], covariance @ x.T @ y, np.sqrt(np.diag(covariance)))
        if evidence:
            exact = stats.multivariate_normal(cov=np.eye(end) + 9 * x @ x.T).logpdf(y)
            assert abs(post.log_evidence - exact) < 4.5 * post.log_evidence_error < 0.4

    return check


@pytest.fixture(scope="module")
def first():
    return cb.fit(by_likelihood(rows(0, 10)), "smc")


def test_chained_updates_move_the_draws_and_carry_the_evidence(first, assert_exact, monkeypatch):
    monkeypatch.delattr("credibly.methods.smc.method.survey")  # so it cannot start again
    before, new = first.draws["b"].copy(), rows(10, 11)
    second = first.update(new)
    third = second.update(rows(11, 90))
    assert_exact(second, 11)
    assert_exact(third, 90)
    assert second._result.record["rounds"] == 1
    assert third.log_evidence_error > first.log_evidence_error
    np.testing.assert_array_equal(first.draws["b"], before)
    np.testing.assert_array_equal(new["y"], Y[10:11])
    np.testing.assert_array_equal(first.update(new).draws["b"], second.draws["b"])


@pytest.mark.parametrize("method", ["laplace", "map", pytest.param("nuts", marks=pytest.mark.slow)])
def test_other_methods_can_be_updated(method, assert_exact):
    post = cb.fit(by_likelihood(rows(0, 10)), method, check=False).update(rows(10, 11))
    assert_exact(post, 11, evidence=method != "nuts")
    assert ("afresh" in str(post.verdict)) == (method == "map")


@pytest.mark.slow
def test_a_numpyro_model_takes_the_arguments_that_grow(assert_exact):
    post = cb.fit(cb.from_numpyro(program, X[:10], 10, y=Y[:10]), "smc")
    later = post.update(rows(10, 40) | {"n": 40})
    assert_exact(later, 40)
    assert later.predict().shape[2] == 40
    for wrong, message in [
        (rows(10, 40), "new total"),
        ({"x": X[10:40], "n": 40}, "every argument"),
        ({"xs": X[10:40]}, "Did you mean 'x'"),
        ({}, "add no observation"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            post.update(wrong)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"x": X[:2]}, "lacks 'y'"),
        ({"x": X[:2], "y": Y[:2], "w": Y[:2]}, "Unknown column"),
        ({"x": X[:2], "y": Y[:3]}, "same number of rows"),
        ({"x": X[0], "y": Y[:1]}, "first axis is the row"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X[:1], "y": [np.nan]}, "row 10"),
        ([1.0], "must be a dict"),
    ],
)
def test_wrong_rows_are_named(first, new, message):
    with pytest.raises(cb.InputError, match=message):
        first.update(new)


def test_a_density_has_no_rows():
    post = cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}), "map", check=False)
    with pytest.raises(cb.InputError, match="rows to add to"):
        post.update({"y": [1.0]})


@pytest.mark.slow
def test_a_file_needs_a_model_of_all_its_rows(first, assert_exact, tmp_path):
    first.update(rows(10, 11)).save(path := tmp_path / "post.nc")
    with pytest.raises(cb.InputError, match=r"cb\.load\(path, model\)"):
        cb.load(path).update(rows(11, 90))
    with pytest.raises(cb.InputError, match="11 rows, and the model has 10"):
        cb.load(path, by_likelihood(rows(0, 10))).update(rows(11, 90))
    assert_exact(cb.load(path, by_likelihood(rows(0, 11))).update(rows(11, 90)), 90)


@pytest.mark.slow
def test_new_rows_can_settle_which_mode_is_right():
    def log_likelihood(p, d):
        return dist.Normal(jnp.where(d["signed"], p["m"], jnp.abs(p["m"]))).log_prob(d["y"])

    data = pd.DataFrame({"y": np.full(25, 4.0), "signed": False})
    post = cb.fit(cb.from_likelihood(log_likelihood, {"m": dist.Normal(0, 5)}, data), "smc")
    later = post.update(pd.DataFrame({"y": [0.1], "signed": [True]}))
    grid = np.linspace(-8, 8, 4001)
    mass = np.exp(-(25 * (4 - abs(grid)) ** 2 + (0.1 - grid) ** 2 + grid**2 / 25) / 2)
    assert (later.draws["m"] > 0).mean() == pytest.approx(
        mass[grid > 0].sum() / mass.sum(), abs=0.05
    )


@pytest.mark.slow
def test_new_rows_can_revive_a_mode_that_had_no_draws():
    def log_likelihood(p, d):
        return dist.Normal(jnp.where(d["signed"], p["t"], p["t"] ** 2)).log_prob(d["y"])

    data = pd.DataFrame({"y": [4.0] * 20 + [2.6, -1.25, -1.25], "signed": np.arange(23) >= 20})
    post = cb.fit(cb.from_likelihood(log_likelihood, {"t": dist.Normal(0, 2)}, data[:21]), "smc")
    later, grid = post.update(data[21:]), np.linspace(-4, 4, 8001)
    means = np.where(data.signed, grid[:, None], grid[:, None] ** 2)
    mass = stats.norm.pdf(data.y, means).prod(axis=1) * stats.norm.pdf(grid, 0, 2) / 1000
    assert abs(later.log_evidence - np.log(mass.sum())) < 4.5 * later.log_evidence_error < 0.25
    share = mass[grid < 0].sum() / mass.sum()
    assert (later.draws["t"] < 0).mean() == pytest.approx(share, abs=4 * 0.0125)


@pytest.mark.parametrize("flaw", ["doubtful", "imprecise"])
def test_an_unsure_evidence_is_not_carried_on(first, flaw, assert_exact):
    result, verdict = first._result, first.verdict
    result = replace(result, log_evidence=result.log_evidence + 1)
    if flaw == "doubtful":
        verdict = replace(verdict, level=flaw)
    else:
        result = result.noting(evidence_ratios=[0.5, 1.5] * 8)
    assert_exact(cb.Posterior(result, verdict, first._model).update(rows(10, 11)), 11)


def test_a_column_of_truth_values_stays_one():
    model = cb.from_likelihood(
        lambda p, d: p["a"] * ~d["y"], {"a": dist.Normal()}, {"y": np.array([True, False])}
    )
    grown = appended(model, {"y": [0, 1]}).after._data["y"]
    np.testing.assert_array_equal(~grown, [False, True, True, False])
    with pytest.raises(cb.InputError, match="true or false"):
        appended(model, {"y": [2]})


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(1)
    x, group = rng.normal(size=120), np.tile(np.arange(6), 20)
    group[80:100:2], group[100::2] = 7, 6  # two groups come late, and not in their order
    eta = 0.5 * x + rng.normal(size=8)[group]
    return pd.DataFrame(
        {
            "x": x,
            "w": rng.normal(size=120),
            "g": [f"g{n}" for n in group],
            "colour": rng.choice(["red", "blue"], 120),
            "y": eta + rng.normal(size=120),
            "count": rng.binomial(9, 1 / (1 + np.exp(-eta))),
            "trials": 9,
            "grade": pd.Categorical.from_codes(
                rng.integers(3, size=120), ["lo", "mid", "hi"], True
            ),
        }
    )


@pytest.fixture
def evaluate(compile_quickly, x64):
    def at_all(model, positions):
        def at_one(position):
            terms, values = model.evaluate(position)
            return total(terms), values

        return jax.device_get(compile_quickly(jax.vmap(at_one), positions)(positions))

    return at_all


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ scale(x) + colour + offset(w) + (1 | g)", "gaussian"),
        pytest.param("p(count, trials) ~ x + (1 | g)", "binomial", marks=pytest.mark.slow),
        pytest.param("grade ~ x + (1 | g)", "ordinal", marks=pytest.mark.slow),
        pytest.param("grade ~ x + (x | g)", "categorical", marks=pytest.mark.slow),
    ],
)
def test_added_rows_multiply_the_density_by_their_likelihood(table, formula, family, rng, evaluate):
    middle = appended(cb.from_formula(formula, table[:80], family), table[80:100]).after
    growth, at = appended(middle, table[100:]), rng.normal(size=(3, middle.layout.size)) / 2
    carried = growth.carry(at, rng)
    (old, was), (before, _) = evaluate(middle, at), evaluate(growth.before, carried)
    after, now = evaluate(growth.after, carried)
    rows = growth.after.log_likelihood(now, np.arange(100, 120))
    np.testing.assert_allclose(after - before, rows.sum(axis=1))
    priors = [stats.norm.logpdf(x).sum(axis=1) for x in (carried, at)]
    np.testing.assert_allclose(before - old, np.subtract(*priors))
    assert growth.after.axes.coords["g"][-2:] == ["g6", "g7"]
    np.testing.assert_allclose(now["1|g"][:, [0, 1, 2, 3, 4, 5, 7]], was["1|g"])


@pytest.mark.slow
def test_a_new_group_has_the_covariance_of_the_groups(table, rng, evaluate):
    model = appended(cb.from_formula("y ~ x + (x + w | g)", table[:80]), table[80:100]).after
    at = np.tile(rng.normal(size=model.layout.size), (3, 1))
    at[:, -3:] = np.eye(3)
    values = evaluate(model, at)[1]
    root = np.array([values[f"{n}|g"][:, -1] / values[f"{n}|g_sigma"] for n in "1xw"])
    np.testing.assert_allclose(np.diag(root @ root.T), 1)
    np.testing.assert_allclose((root @ root.T)[np.tril_indices(3, -1)], values["g_corr"][0])


def test_predictions_tell_an_added_group_from_an_unseen_one(table, rng):
    model = appended(cb.from_formula("y ~ 1 + (1 | g)", table[:80]), table[80:100]).after
    draws = {"Intercept": np.zeros(1), "sigma": np.ones(1), "1|g_sigma": np.zeros(1)}
    draws["1|g"] = np.arange(1.0, 8)[None]
    for fit in (model, FormulaFit.from_recipe(model.recipe)):
        found = fit.predict(draws, {"g": ["g6", "g7", "g0"]}, True, rng)
        np.testing.assert_array_equal(found, [[0, 7, 1]])


def test_a_new_level_or_a_missing_column_is_refused(table):
    model = cb.from_formula("grade ~ x + colour", table[:80], "ordinal")
    for new, message in [
        (table[80:].assign(colour="green"), "row 80.*'green'"),
        (table[80:].assign(grade="top"), "new level of 'grade'.*'top'"),
        (table[80:].assign(x="many"), "'x'"),
        (table[80:].drop(columns="x"), "Unknown column 'x'"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            appended(model, new)


@pytest.mark.slow
def test_a_regression_keeps_its_priors_through_updates_and_files(table, tmp_path, assert_moments):
    table[:80].to_csv(tmp_path / "old.csv")
    table[100:].to_csv(tmp_path / "new.csv")
    priors = {"Intercept": "Normal(0, 2)", "x": "Normal(0, 2)", "sigma": "HalfNormal(2)"}
    given = {"family": "gaussian", "priors": priors | {"1|g_sigma": "HalfNormal(2)"}}
    post = cb.fit(cb.from_formula("y ~ x + (1 | g)", tmp_path / "old.csv", **given), "smc")
    post = post.update(table[80:100])
    post.save(tmp_path / "post.nc")
    whole = cb.fit(cb.from_formula("y ~ x + (1 | g)", table, **given), "smc", draws=512)
    for start in (post, cb.load(tmp_path / "post.nc")):
        later = start.update(tmp_path / "new.csv")
        error = np.hypot(later.log_evidence_error, whole.log_evidence_error)
        assert abs(later.log_evidence - whole.log_evidence) < 4.5 * error
        for name, draws in whole.draws.items():
            assert_moments(later.draws[name], draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)))

    model, later = cb.from_formula("y ~ scale(x)", table[:20]), table.assign(y=table.y + 3)[20:]
    cb.fit(model, "smc").update(later).save(tmp_path / "post.nc")
    for given in (None, cb.from_formula("y ~ scale(x)", pd.concat([table[:20], later]))):
        loaded = cb.load(tmp_path / "post.nc", given)
        assert loaded._fit.specification.priors.words == model.specification.priors.words
        at_first_mean = loaded.predict({"x": [table.x[:20].mean()]}, kind="mean")
        np.testing.assert_allclose(at_first_mean[..., 0], loaded.draws["Intercept"])
    assert in_python(loaded._result, None).endswith(".update(rows_1, seed=0)")
