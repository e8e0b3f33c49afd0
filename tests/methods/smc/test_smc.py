import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special

import credibly as cb
from credibly.fitting.solver import solver_for
from credibly.methods.smc import method, moves, survey

SIZE = 10
_ray = np.random.default_rng(3).normal(size=(2, SIZE))
RAYS = _ray / np.linalg.norm(_ray, axis=1, keepdims=True)


def mixture(means, sds, weights, jittable=True):
    means, sds = np.array(means), np.array(sds, float)
    constants = np.log(weights) - means.shape[1] * np.log(sds * np.sqrt(2 * np.pi))
    summed = jax.nn.logsumexp if jittable else np.logaddexp.reduce
    return cb.from_density(
        lambda p: summed(constants - ((p["x"] - means) ** 2).sum(axis=1) / sds**2 / 2),
        {"x": np.zeros(means.shape[1])},
        jittable=jittable,
    )


def shares(post, means):
    distances = ((post.draws["x"][..., None, :] - np.array(means)) ** 2).sum(axis=-1)
    return (
        np.bincount(distances.argmin(axis=-1).ravel(), minlength=len(means))
        / distances[..., 0].size
    )


@pytest.fixture
def no_survey(monkeypatch):
    """Looks no further than the first mode."""
    monkeypatch.setattr(survey, "_allowance", lambda target: 0)


def log_gammas(size, jittable=True):
    """Skewed, and normalised."""
    exp = jnp.exp if jittable else np.exp
    init = {"x": np.zeros(size)}
    return cb.from_density(lambda p: (p["x"] - exp(p["x"])).sum(), init, jittable=jittable)


LOG_GAMMA = special.digamma(1), special.polygamma(1, 1) ** 0.5


@pytest.mark.parametrize(
    ("means", "sds", "weights", "jittable"),
    [
        ([0 * RAYS[0], 20 * RAYS[0]], [1, 0.5], [0.3, 0.7], True),
        pytest.param(
            [-10 * RAYS[0], 10 * RAYS[0], 25 * RAYS[1]],
            [1, 1, 2],
            [0.2, 0.7, 0.1],
            True,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            [5e4 + 0 * RAYS[0], 5e4 + 2e5 * RAYS[0]],
            [1e4, 1e4],
            [0.3, 0.7],
            True,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            [0 * RAYS[0], 20 * RAYS[0]], [1, 1], [0.3, 0.7], False, marks=pytest.mark.slow
        ),
    ],
)
def test_distant_modes_get_their_weights(means, sds, weights, jittable):
    post = cb.fit(mixture(means, sds, weights, jittable), "smc")
    assert post.verdict.level == "good"
    np.testing.assert_allclose(shares(post, means), weights, atol=0.04)
    assert abs(post.log_evidence) < 4.5 * post.log_evidence_error < 0.1


def test_a_mode_too_narrow_to_find_is_visited_once_if_it_is_known(rng, no_survey):
    means = [0 * RAYS[0], 20 * RAYS[0]]
    elsewhere = (*(means[1] + 0.01 * rng.normal(size=(3, SIZE))), rng.normal(size=SIZE))
    with solver_for(mixture(means, [1, 0.01], [0.3, 0.7]), 0, True, False, None) as solver:
        result = solver.solve(cb.SMC(), elsewhere=elsewhere)
    np.testing.assert_allclose(result.record["mode_weights"], [0.3, 0.7], atol=0.04)


def test_a_mode_that_the_survey_misses_is_added_or_else_reported(no_survey):
    model = mixture(means := [-10 * RAYS[0], 10 * RAYS[0]], [1, 1], [0.3, 0.7])
    with pytest.warns(cb.CrediblyWarning, match="never visit"):
        assert cb.fit(model, "smc", max_evaluations=1).verdict.level == "bad"
    post = cb.fit(model, "smc")
    assert post._result.record["rounds"] > 1
    np.testing.assert_allclose(shares(post, means), [0.3, 0.7], atol=0.04)


@pytest.mark.parametrize(
    ("size", "jittable"), [(12, True), pytest.param(5, False, marks=pytest.mark.slow)]
)
def test_a_skewed_posterior_is_right(size, jittable, assert_moments, no_survey):
    post = cb.fit(log_gammas(size, jittable), "smc")
    assert post.verdict.level == "good"
    assert_moments(post.draws["x"], *LOG_GAMMA)
    assert abs(post.log_evidence) < 4.5 * post.log_evidence_error < 0.25


def test_those_moments_would_catch_a_dropped_hastings_ratio(monkeypatch, assert_moments, no_survey):
    jump = moves.Moves._jump
    monkeypatch.setattr(moves.Moves, "_jump", lambda self, cloud: (jump(self, cloud)[0], 0.0))
    with pytest.raises(AssertionError, match="is off by"):
        assert_moments(cb.fit(log_gammas(2), "smc", check=False).draws["x"], *LOG_GAMMA)


@pytest.mark.slow
def test_the_standard_error_of_the_evidence_is_calibrated(no_survey):
    model = log_gammas(12)
    fits = [cb.fit(model, "smc", seed=seed, check=False) for seed in range(24)]
    assert all(len(post._result.record["powers"]) > 1 for post in fits)
    scores = np.array([post.log_evidence / post.log_evidence_error for post in fits])
    assert abs(scores.mean()) < 0.72  # 3.3 standard errors of Student's t with 15 degrees
    assert 0.6 < scores.std() < 1.6


@pytest.mark.slow
def test_a_hard_limit_that_rules_out_most_particles_leaves_the_evidence_right(assert_moments):
    model = cb.from_density(
        lambda p: jnp.where((p["x"] > 0).all(), -p["x"].sum(), jnp.nan), {"x": np.ones(2)}
    )
    post = cb.fit(model, "smc")
    assert_moments(post.draws["x"], 1.0, 1.0)
    assert abs(post.log_evidence) < 4.5 * post.log_evidence_error < 0.25


def funnel(p):
    return -(p["v"] ** 2) / 18 - (p["x"] ** 2).sum() * jnp.exp(-p["v"]) / 2 - 4.5 * p["v"]


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: log_gammas(40), {"max_evaluations": 1}, "weights collapsed"),
        (lambda: log_gammas(2), {"draws": 10}, "Draw more"),
        (lambda: log_gammas(2), {"draws": 3}, "too few"),
        (
            lambda: cb.from_density(lambda p: -jax.nn.softplus(p["x"]), {"x": 0.0}),
            {"max_evaluations": 100_000},
            "improper",
        ),
        (
            lambda: cb.from_density(funnel, {"v": 0.0, "x": np.zeros(9)}),
            {"max_evaluations": 100_000},
            "too slow",
        ),
    ],
)
def test_a_poor_run_is_not_called_good(model, options, message, no_survey):
    with pytest.warns(cb.CrediblyWarning, match=message):
        assert cb.fit(model(), "smc", **options).verdict.level != "good"


def test_the_seed_fixes_the_draws_however_many_threads_run(monkeypatch, no_survey):
    model = log_gammas(2)
    monkeypatch.setattr("credibly.methods.evaluator._WORK_FOR_THREADS", 0)
    found = []
    for cores, seed in ((1, 0), (3, 0), (1, 1)):
        monkeypatch.setattr("credibly.methods.spread.team.cores", lambda cores=cores: cores)
        found.append(cb.fit(model, "smc", seed=seed, chains=16, draws=100, check=False).draws["x"])
    assert found[0].shape == (16, 100, 2)
    np.testing.assert_array_equal(found[0], found[1])
    assert (found[0] != found[2]).all()


def test_an_interrupted_run_returns_its_last_round(monkeypatch, no_survey):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(method.Rounds, "_search", interrupt)
    with pytest.warns(cb.CrediblyWarning, match="interrupted"):
        assert cb.fit(log_gammas(2), "smc").verdict.level == "doubtful"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chains": 1}, "chains must"),
        ({"draws": 0}, "draws must"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(log_gammas(2), "smc", **options)


@pytest.mark.slow
def test_the_result_serves_all_that_a_posterior_offers(tmp_path, rng, pyplot):
    model = cb.from_likelihood(
        lambda p, d: dist.Normal(p["m"]).log_prob(d["y"]),
        {"m": dist.Normal()},
        {"y": rng.normal(size=30)},
    )
    post = cb.fit(model, "smc")
    post.save(tmp_path / "post.nc")
    loaded = cb.load(tmp_path / "post.nc", model)
    assert loaded.log_evidence_error == post.log_evidence_error > 0
    assert f"standard error of {post.log_evidence_error:.2g}" in repr(loaded)
    assert post.summary()["ess_bulk"].min() > 1000
    assert len(post.compress(5, "stein_thinning").weights) == 5
    assert len(cb.compare({"a": post, "b": loaded})) == 2
    post.report(tmp_path / "page.html")
    assert "Log evidence" in (tmp_path / "page.html").read_text()


def test_refining_keeps_every_mode():
    with pytest.warns(cb.CrediblyWarning):
        rough = cb.fit(mixture([[0.0], [30.0]], [1, 1], [0.3, 0.7]), "smc", draws=10)
    post = rough.refine()
    assert post.verdict.level == "good"
    np.testing.assert_allclose(shares(post, [[0.0], [30.0]]), [0.3, 0.7], atol=0.04)
