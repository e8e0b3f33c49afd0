import tracemalloc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

import credibly as cb
from credibly.methods.numerics import numerics
from credibly.methods.spread import team
from credibly.methods.tall import table
from credibly.methods.tall.estimator import Estimator
from credibly.methods.tall.program import BatchProgram
from credibly.modeling.protocols import total

METHODS = ["sgld", "sghmc", "subsampling"]
ROWS, SHAPE, RATE = 20_000, 2.0, 1.0


def counts_likelihood(params, data):
    rate = jnp.where(data["is_rare"], params["rate"][1], params["rate"][0])
    return data["y"] * jnp.log(rate) - rate


def counts(rows=ROWS, rare=5, seed=0):
    """Two Poisson rates, one of which only `rare` rows inform; and their exact means and sds."""
    rng = np.random.default_rng(seed)
    y, is_rare = rng.poisson(2.0, rows), rng.permutation(rows) < rare
    prior = {"rate": dist.Gamma(np.full(2, SHAPE), RATE)}
    shape = SHAPE + np.array([y[~is_rare].sum(), y[is_rare].sum()])
    rate = RATE + np.array([rows - rare, rare])
    model = cb.from_likelihood(counts_likelihood, prior, {"y": y, "is_rare": is_rare})
    return model, shape / rate, np.sqrt(shape) / rate


def of_mean(log_likelihood, y):
    return cb.from_likelihood(log_likelihood, {"mu": dist.Normal(0, 5)}, {"y": y})


def error_of(draws, mean, sd):
    found = (draws.mean(axis=(0, 1)) - mean) / sd, np.log(draws.std(axis=(0, 1)) / sd)
    return np.abs(found).max()


def fit_quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=cb.CrediblyWarning):
        return cb.fit(*arguments, **options)


@pytest.mark.parametrize("method", METHODS)
def test_a_conjugate_posterior_with_rare_rows(method, assert_moments):
    model, mean, sd = counts()
    post = cb.fit(model, method)
    assert post.verdict.level == "good"
    assert_moments(post.draws["rate"], mean, sd)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("batch_size", [16, 256])
def test_the_batch_size_does_not_scale_the_posterior(method, batch_size, assert_moments):
    model, mean, sd = counts(rare=200)
    post = cb.fit(model, method, batch_size=batch_size, draws=2000, check=False)
    assert_moments(post.draws["rate"], mean, sd)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_skewed_posterior_against_quadrature(method, rng):
    y, is_rare = rng.integers(2, size=ROWS), np.arange(ROWS) < 4
    y[is_rare] = 1  # so only the prior bounds the effect from above

    def log_likelihood(params, data):
        return -jnp.logaddexp(0, (1 - 2 * data["y"]) * params["effect"] * data["is_rare"])

    data = {"y": y, "is_rare": is_rare}
    post = cb.fit(cb.from_likelihood(log_likelihood, {"effect": dist.Normal(0, 4)}, data), method)
    grid = np.linspace(-10, 30, 4001)
    weights = softmax(-4 * np.logaddexp(0, -grid) - grid**2 / 32)
    mean = weights @ grid
    assert post.verdict.level == "good"
    assert error_of(post.draws["effect"], mean, np.sqrt(weights @ (grid - mean) ** 2)) < 0.12


@pytest.mark.slow
def test_a_step_size_that_inflates_a_variance_is_caught():
    model, mean, sd = counts(rare=0)
    post = fit_quietly(model, "sghmc", step_size=1.5, seed=1)
    tuned = cb.fit(model, "sghmc", seed=1)
    assert error_of(tuned.draws["rate"], mean, sd) < 0.12
    assert error_of(post.draws["rate"], mean, sd) > 0.3
    assert post.verdict.level != "good"
    assert "step_size" in str(post.verdict)


@pytest.mark.parametrize("method", ["sgld", "sghmc"])
def test_an_unstable_step_size_gives_finite_draws_and_says_so(method, monkeypatch):
    monkeypatch.setattr("credibly.methods.tall.langevin._UNSTABLE", np.inf)
    post = fit_quietly(counts(rare=200)[0], method, step_size=3.0)
    assert post.verdict.level != "good"
    assert "blew up" in str(post.verdict)
    assert np.isfinite(post.draws["rate"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_chains_that_agree_and_are_biased_by_a_small_batch_are_caught(method, rng):
    y = rng.laplace(size=ROWS)
    model = of_mean(lambda p, d: -jnp.abs(d["y"] - p["mu"]), y)
    grid = np.median(y) + np.linspace(-0.06, 0.06, 601)
    weights = softmax([-np.abs(y - mu).sum() - mu**2 / 50 for mu in grid])
    truth = weights @ grid, np.sqrt(weights @ (grid - weights @ grid) ** 2)
    options = {} if method == "subsampling" else {"step_size": 1.0}
    post = fit_quietly(model, method, batch_size=2, **options)
    assert error_of(post.draws["mu"], *truth) > 0.3
    assert post.verdict.level != "good"
    assert "batch_size" in str(post.verdict)
    tuned = cb.fit(model, method)
    assert error_of(tuned.draws["mu"], *truth) < 0.12


def test_a_kernel_that_mixes_well_on_the_wrong_spread_is_bad(monkeypatch):
    step = cb.SGLD._step

    def too_noisy(estimate, state, noise, step_size):
        return step(estimate, state, noise._replace(normals=1.6 * noise.normals), step_size)

    monkeypatch.setattr(cb.SGLD, "_step", staticmethod(too_noisy))
    verdict = fit_quietly(counts(rare=200)[0], "sgld").verdict
    assert verdict.level == "bad"
    assert "The spread of rate[" in verdict.reasons[0]
    assert verdict.error == pytest.approx(np.log(1.6), abs=0.12)


@pytest.mark.parametrize("square", [4.0, 0.08])
def test_another_mode_is_found_whether_far_or_near(square, rng):
    model = of_mean(lambda p, d: -((d["y"] - p["mu"] ** 2) ** 2) / 2, rng.normal(square, 1, ROWS))
    verdict = fit_quietly(model, "subsampling").verdict
    assert verdict.level == "bad"
    assert "never visit" in verdict.reasons[0]


def test_a_step_costs_the_same_however_many_rows(monkeypatch):
    read, costs, take, run = [], [], table.Table.take, BatchProgram.run

    def counted(program, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(table.Table, "take", lambda t, r: read.append(r.size) or take(t, r))
            pieces = list(run(program, *arguments))
        costs.append((program.work, sum(read), sum(piece.evaluations for piece in pieces)))
        read.clear()
        return pieces

    monkeypatch.setattr(BatchProgram, "run", counted)
    for rows in (ROWS, 10 * ROWS):
        cb.fit(counts(rows, rare=200)[0], "sgld", chains=1, draws=250, check=False)
    assert costs[: len(costs) // 2] == costs[len(costs) // 2 :]
    assert costs[-1][1] <= 2 * 32 * costs[-1][2]


@pytest.mark.parametrize("method", METHODS)
def test_threads_and_a_checkpoint_leave_the_draws_alone(method, monkeypatch, tmp_path):
    model, options = counts()[0], {"check": False, "chains": 2}
    whole = cb.fit(model, method, draws=600, **options)
    for module in (team, table):
        monkeypatch.setattr(module, "cores", lambda: 1)
    cb.fit(model, method, draws=300, checkpoint=tmp_path / "run", **options)
    resumed = cb.fit(model, method, draws=600, checkpoint=tmp_path / "run", **options)
    np.testing.assert_array_equal(resumed.draws["rate"], whole.draws["rate"])


def test_a_checkpoint_of_other_rows_is_refused(tmp_path):
    options = {"check": False, "draws": 250, "checkpoint": tmp_path / "run"}
    cb.fit(counts()[0], "sgld", **options)
    with pytest.raises(cb.InputError, match="other data"):
        cb.fit(counts(seed=1)[0], "sgld", **options)


@pytest.mark.slow
@pytest.mark.parametrize("order", "CF")
def test_mapped_files_are_never_copied(order, tmp_path, rng, monkeypatch, assert_moments):
    x = rng.standard_normal((800_000, 24), np.float32)
    y = np.round(4 * (x[:, 0] + rng.normal(size=len(x)))).astype(np.int16)
    np.save(tmp_path / "x.npy", np.asarray(x, order=order))
    np.save(tmp_path / "y.npy", y)
    data = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in "xy"}

    def log_likelihood(params, data):
        return -((data["y"] - params["b"] * data["x"][:, 0]) ** 2) / 32

    for module in (team, table):  # each thread has a buffer
        monkeypatch.setattr(module, "cores", lambda: 1)
    cb.fit(counts()[0], "sghmc")  # imports are no copies
    tracemalloc.start()
    post = cb.fit(cb.from_likelihood(log_likelihood, {"b": dist.Normal(0, 10)}, data), "sghmc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    column = x[:, 0].astype(float)
    precision = column @ column / 16 + 0.01
    assert_moments(post.draws["b"], column @ y / 16 / precision, precision**-0.5)


def table_for(family, rng, rows):
    x, g, k = rng.normal(size=rows), rng.integers(40, size=rows), rng.choice(list("abc"), rows)
    positive = np.exp(0.3 * x + 0.5 * rng.normal(size=40)[g] + rng.normal(size=rows))
    kinds = {"poisson": rng.poisson(2, rows), "categorical": rng.choice(list("uvw"), rows)}
    return {"x": x, "g": g, "k": k, "y": kinds.get(family, positive)}


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + (x | g)", "lognormal"),  # rotated rows
        ("y ~ k", "poisson"),  # merged rows
        ("y ~ x + (1 | g)", "gamma"),
        ("y ~ x", "categorical"),
    ],
)
def test_the_rows_of_a_formula_sum_to_its_density(formula, family, rng, compile_quickly):
    model = cb.from_formula(formula, table_for(family, rng, 400), family)

    def both(at):
        rows = model.evaluate_batch(at, model.columns()).sum()
        return total(model.evaluate(at).terms), total(model.evaluate_prior(at).terms) + rows

    position = rng.normal(size=model.layout.size)
    with jax.enable_x64():
        whole, parts = jax.device_get(compile_quickly(both, position)(position))
    assert parts == pytest.approx(whole, rel=1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "family", "method"),
    [("y ~ x + (1 | g)", "lognormal", "sghmc"), ("y ~ x + k", "gamma", "subsampling")],
)
def test_a_formula_agrees_with_nuts(formula, family, method, rng):
    model = cb.from_formula(formula, table_for(family, rng, 10_000), family)
    post, exact = cb.fit(model, method), cb.fit(model, "nuts", check=False)
    assert post.verdict.level == "good"
    for name, draws in exact.draws.items():
        assert error_of(post.draws[name], draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))) < 0.15


@pytest.fixture(scope="module")
def estimator():
    with numerics():
        return Estimator(counts()[0], np.random.default_rng(0))


@settings(max_examples=20)
@given(seed=st.integers(0, 2**32), size=st.integers(2, 200), period=st.integers(2, 50))
def test_weighted_batches_estimate_any_sum_without_bias(estimator, seed, size, period):
    rng, values = np.random.default_rng(seed), 1.0 + np.arange(ROWS) % period
    values[estimator.heavy[:5]] = 1e4
    rows, weights = estimator.batches(rng, 40_000 // size, size)
    sums = (weights * values[rows]).sum(axis=1)
    assert abs(sums.mean() - values.sum()) < 4.5 * sums.std() / np.sqrt(len(sums))


def with_nan(y):
    return np.where(np.arange(len(y)) == 12_345, np.nan, y)


@pytest.mark.parametrize(
    ("log_likelihood", "prepare", "message"),
    [
        (lambda p, d: -((d["y"] - d["y"].mean() - p["mu"]) ** 2), np.array, "other rows"),
        (lambda p, d: -((d["y"] - jnp.roll(d["y"], 1) - p["mu"]) ** 2), np.array, "other rows"),
        (lambda p, d: -((d["y"] - p["mu"]) ** 2) / len(d["y"]), np.array, "other rows"),
        (lambda p, d: -((d["y"] - np.ones(ROWS) * p["mu"]) ** 2), np.array, "each row in data"),
        (lambda p, d: -((np.sin(d["y"]) - p["mu"]) ** 2), np.array, "jax.numpy on them"),
        (lambda p, d: -(jnp.full(3, p["mu"])[d["y"]] ** 2), lambda y: (y > 3) * 3, "out of range"),
        (lambda p, d: -((d["y"] - p["mu"]) ** 2), with_nan, "row 12345"),
        (lambda p, d: -((d["y"] - p["mu"]) ** 2), lambda y: y[:0], "no rows"),
    ],
)
def test_rows_that_batches_cannot_serve_are_refused(log_likelihood, prepare, message, rng):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(of_mean(log_likelihood, prepare(rng.normal(size=ROWS))), "sgld")


def test_a_likelihood_may_skip_missing_values(rng, assert_moments):
    def log_likelihood(params, data):
        is_missing = jnp.isnan(data["y"])
        return ~is_missing * -((jnp.where(is_missing, 0, data["y"]) - params["mu"]) ** 2) / 2

    y = np.where(rng.random(100) < 0.5, np.nan, rng.normal(size=100))
    post = cb.fit(of_mean(log_likelihood, y), "sgld", check=False)
    precision = np.isfinite(y).sum() + 1 / 25
    assert_moments(post.draws["mu"], np.nansum(y) / precision, precision**-0.5)


def test_a_wrong_option_or_model_is_named():
    with pytest.raises(cb.InputError, match="batch_size must be"):
        cb.Subsampling(batch_size=0)
    for step_size in (-1.0, 2.0):
        with pytest.raises(cb.InputError, match="step_size must be"):
            cb.SGHMC(step_size=step_size)
    with pytest.raises(cb.InputError, match=r"These can: .*'nuts'"):
        cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}), "sgld")
