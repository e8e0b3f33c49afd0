"""ABC against posteriors known in closed form or by quadrature."""

import copy
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import credibly as cb
from credibly.errors import InputError
from credibly.methods.simulation import pool
from credibly.methods.simulation.method import method_of

pytestmark = pytest.mark.filterwarnings("ignore:The verdict is")
NORMAL = {"a": dist.Normal(0.0, 2.0)}
GRID = np.linspace(-8, 8, 8001)


def noisy(p, rng):
    return p["a"] + rng.normal(size=len(p["a"]))


def on_grid(log_likelihood, sd=2.0):
    weights = np.exp(log_likelihood(GRID)) * stats.norm.pdf(GRID, 0, sd)
    mean = np.average(GRID, weights=weights)
    return mean, np.sqrt(np.average((GRID - mean) ** 2, weights=weights))


def error(draws, mean, sd):
    shift, ratio = (draws.mean(axis=(0, 1)) - mean) / sd, draws.std(axis=(0, 1)) / sd
    return np.abs([shift, np.log(ratio)]).max()


def assert_near(post, name, mean, sd):
    """Within 4 Monte Carlo errors of the effective simulations, which must be enough to matter."""
    limit = 4 / np.sqrt(min(post._result.record["effective"], 1600))
    assert error(post.draws[name], mean, sd) < limit <= 0.25


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("algorithm", ["smc", "rejection", "mcmc"])
def test_a_normal_mean(fit_batched, algorithm, adjust):
    post = fit_batched(noisy, NORMAL, 3.0, algorithm=algorithm, adjust=adjust, simulations=12_000)
    assert_near(post, "a", 2.4, 0.8**0.5)
    assert post.draws["a"].shape == (1, 4000)
    assert post.verdict.level == "good"


def test_without_its_weights_it_would_be_wrong(fit_batched, monkeypatch):
    monkeypatch.setattr(pool.Rounds, "_log_weights", lambda _, at: np.zeros(len(at)))
    with pytest.raises(AssertionError):
        assert_near(fit_batched(noisy, NORMAL, 3.0), "a", 2.4, 0.8**0.5)


@pytest.mark.parametrize("budget", [10, 137, 500])
@pytest.mark.parametrize("algorithm", ["smc", "rejection", "mcmc"])
def test_the_budget_is_spent_and_never_exceeded(fit_batched, algorithm, budget):
    sizes = []

    def counted(p, rng):
        sizes.append(len(p["a"]))
        return noisy(p, rng)

    post = fit_batched(counted, NORMAL, 1.0, algorithm=algorithm, simulations=budget)
    assert sum(sizes) == post._result.record["simulations"] == budget
    assert np.isfinite(post.draws["a"]).all()
    assert budget > 100 or post.verdict.level != "good"


def test_a_prior_a_million_times_wider_than_the_posterior(fit_batched):
    post = fit_batched(noisy, {"a": dist.Normal(0.0, 1e6)}, 3.0, simulations=2000)
    assert_near(post, "a", 3, 1)


def test_a_crowd_of_empty_simulations_does_not_drown_the_rest(fit_batched):
    def simulate(p, rng):
        return rng.poisson(np.exp(np.minimum(p["a"], 20)))

    post = fit_batched(simulate, {"a": dist.Normal(-60.0, 40.0)}, 30)
    assert_near(post, "a", *on_grid(lambda a: 30 * a - np.exp(a) - 70 - 60 * a / 1600, 40))


def test_modes_keep_their_weights_and_the_gap_between_them(fit_batched):
    def simulate(p, rng):
        return np.abs(p["a"] - 1) + 0.1 * rng.normal(size=len(p["a"]))

    post = fit_batched(simulate, NORMAL, 2.0)
    assert_near(post, "a", *on_grid(lambda a: stats.norm.logpdf(2, np.abs(a - 1), 0.1)))
    assert np.abs(post.draws["a"] - 1).min() > 1.4
    assert post.draws["a"][post.draws["a"] < 1].std() == pytest.approx(0.1, rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_a_small_budget_keeps_a_light_mode(fit_batched, seed):
    def simulate(p, rng):
        return np.abs(p["a"] - 2) + 0.1 * rng.normal(size=len(p["a"]))

    post = fit_batched(simulate, NORMAL, 2.0, simulations=1500, seed=seed)
    assert 0.04 < (post.draws["a"] > 2).mean() < 0.22  # it is 0.12


def test_useless_constant_collinear_and_heavy_summaries_do_no_harm(fit_batched):
    def simulate(p, rng):
        x, count = noisy(p, rng), len(p["a"])
        noise = 1e6 * rng.normal(size=(count, 10)), rng.standard_cauchy((count, 10))
        return np.column_stack([x, 1 - 2 * x, np.ones(count), *noise, rng.poisson(1, count)])

    post = fit_batched(simulate, NORMAL, [3, -5, 1, *[0.5] * 20, 1])
    assert_near(post, "a", 2.4, 0.8**0.5)
    assert post.verdict.level == "good"


def test_a_summary_that_matters_only_beside_another(fit_batched):
    def simulate(p, rng):
        shared = 1000 * rng.normal(size=len(p["a"]))
        return np.column_stack([noisy(p, rng) + shared, shared, rng.normal(size=(len(shared), 14))])

    assert_near(fit_batched(simulate, NORMAL, [103, 100, *[0] * 14]), "a", 2.4, 0.8**0.5)


def test_an_integer_beside_a_probability(fit_batched):
    prior = {"n": dist.DiscreteUniform(5, 20), "p": dist.Beta(1.0, 1.0)}
    post = fit_batched(lambda p, rng: rng.binomial(p["n"], p["p"]), prior, 8)
    n = np.arange(8, 21)
    mean = np.average(n, weights=1 / (n + 1))
    assert_near(post, "n", mean, np.average((n - mean) ** 2, weights=1 / (n + 1)) ** 0.5)
    assert post.draws["n"].dtype.kind == "i"


@pytest.mark.slow
def test_a_simplex_stays_one(fit_batched):
    prior, counts = {"w": dist.Dirichlet(np.ones(3))}, np.array([20, 8, 2])
    post = fit_batched(
        lambda p, rng: rng.multinomial(30, p["w"]), prior, counts, simulations=20_000
    )
    true = stats.dirichlet(1 + counts)
    assert_near(post, "w", true.mean(), true.var() ** 0.5)
    np.testing.assert_allclose(post.draws["w"].sum(axis=-1), 1)


@pytest.mark.parametrize(
    ("options", "level"),
    [
        ({"distance": "wasserstein"}, "good"),
        ({"distance": "energy"}, "good"),
        ({"learn_summaries": True}, "good"),
        ({}, "good"),
    ],
)
def test_raw_data_tell_of_a_scale(fit_batched, rng, options, level):
    def simulate(p, rng):
        return np.exp(p["a"])[:, None] * rng.normal(size=(len(p["a"]), 40))

    data = 2 * rng.normal(size=40)
    post = fit_batched(simulate, NORMAL, data, raw=True, **options)
    true = on_grid(lambda a: -40 * a - data @ data / 2 * np.exp(-2 * a))
    assert error(post.draws["a"], *true) < 0.2
    assert post.verdict.level == level
    assert "given the summaries" in str(post.verdict)


@pytest.mark.slow
@pytest.mark.parametrize("distance", ["wasserstein", "energy"])
def test_a_distance_sees_a_correlation_between_columns(fit_batched, rng, distance):
    def simulate(p, rng):
        x, noise = rng.normal(size=(2, len(p["a"]), 30))
        return np.stack([x, 100 * (p["a"][:, None] * x + noise)], axis=-1)

    data = simulate({"a": np.array([0.5])}, rng)[0]
    x, y = data[:, 0], data[:, 1] / 100
    post = fit_batched(simulate, NORMAL, data, raw=True, distance=distance, simulations=10_000)
    assert error(post.draws["a"], x @ y / (x @ x + 0.25), (x @ x + 0.25) ** -0.5) < 0.25


def test_ctrl_c_returns_the_simulations_so_far(fit_batched):
    sizes = []

    def simulate(p, rng):
        if sum(sizes) > 1000:
            raise KeyboardInterrupt
        sizes.append(len(p["a"]))
        return noisy(p, rng)

    with pytest.warns(cb.CrediblyWarning, match="interrupted"):
        post = fit_batched(simulate, NORMAL, 3.0, simulations=100_000)
    assert_near(post, "a", 2.4, 0.8**0.5)


def test_a_real_simulator_repeats_resumes_and_is_stored(tmp_path):
    calls = []

    def simulate(p, rng):
        calls.append(1)
        return rng.normal(p["a"], 1)

    model = cb.from_simulator(simulate, NORMAL, 3.0)
    with ThreadPoolExecutor(1) as executor:
        options = {"simulations": 600, "executor": executor, "draws": 900}
        first = cb.fit(model, checkpoint=tmp_path / "run", **options)
        resumed = cb.fit(model, checkpoint=tmp_path / "run", **options)
        assert len(calls) < 620
        other = cb.fit(model, cb.ABC(**options), seed=1)
        assert method_of(other._result) == cb.ABC(**options)
        assert method_of(copy.deepcopy(other._result)).executor is None
    assert method_of(other._result).executor is None
    np.testing.assert_array_equal(first.draws["a"], resumed.draws["a"])
    assert first.draws["a"].shape == (1, 900)
    assert not np.array_equal(first.draws["a"], other.draws["a"])
    json.dumps(first._result.record)
    first.save(tmp_path / "post.nc")
    assert repr(cb.load(tmp_path / "post.nc", model)) == repr(first)


@pytest.mark.parametrize(
    "prior",
    [dist.ImproperUniform(dist.constraints.real, (), ()), dist.Normal().mask(False).expand([2])],
)
def test_an_improper_prior_is_refused(fit_batched, prior):
    with pytest.raises(InputError, match="prior of 'a' is improper"):
        fit_batched(noisy, {"a": prior}, 0.0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"algorithm": "smcc"}, "Did you mean 'smc'"),
        ({"simulations": 0}, "simulations must be"),
        ({"distance": "energi"}, "Did you mean 'energy'"),
        ({"distance": "energy"}, "Give no summary"),
        ({"timeout": -1}, "timeout must be"),
        ({"timeout": 0}, "timeout must be a positive number"),
        ({"executor": 4}, "executor must be"),
        ({"executor": ThreadPoolExecutor}, "executor must be"),
        ({"adjust": "linear"}, "adjust must be"),
        ({"learn_summaries": 2}, "learn_summaries must be"),
        ({"simulations": 10**8}, "GB"),
    ],
)
def test_bad_options_are_named(fit_batched, options, words):
    with pytest.raises(InputError, match=words):
        fit_batched(noisy, NORMAL, np.zeros(20), **options)
