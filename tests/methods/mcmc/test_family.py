"""Each sampler from cold on known answers, and what each refuses."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import constraints
from scipy import stats

import credibly as cb
from credibly.methods.spread import team

SAMPLERS = ["hmc", "mala", "ula", "metropolis", "gibbs", "chees"]
ROOT = np.array([[1e-2, 0, 0], [99.0, 14.0, 0], [0.5, -0.5, 0.3]])
MEAN = np.array([3.0, -400.0, 1.0])


@pytest.fixture(scope="module")
def ridge():
    """A badly scaled, correlated normal, beside a gamma variable of shape 5."""
    inverse = np.linalg.inv(ROOT)

    def log_density(p):
        return -jnp.sum((inverse @ (p["x"] - MEAN)) ** 2) / 2 + 4 * jnp.log(p["s"]) - p["s"]

    return cb.from_density(log_density, {"x": np.zeros(3), "s": 1.0}, {"s": constraints.positive})


@pytest.mark.parametrize("method", SAMPLERS)
def test_with_no_option_it_is_right_and_good(ridge, method, assert_moments):
    posterior = cb.fit(ridge, method)
    assert (posterior.method, posterior.verdict.level) == (method, "good")
    assert_moments(posterior.draws["x"], MEAN, np.linalg.norm(ROOT, axis=1))
    assert_moments(posterior.draws["s"], 5, 5**0.5)


@pytest.mark.parametrize("method", SAMPLERS)
def test_a_resumed_run_on_other_threads_equals_an_unbroken_one(
    ridge, method, tmp_path, monkeypatch
):
    options = {"check": False, "chains": 2, "draws": 300}
    unbroken = cb.fit(ridge, method, **options)
    monkeypatch.setattr(team, "cores", lambda: 1)
    cb.fit(ridge, method, checkpoint=tmp_path / "run", **options | {"draws": 260})
    resumed = cb.fit(ridge, method, checkpoint=tmp_path / "run", **options)
    assert resumed.draws["x"].shape == (2, 300, 3)
    np.testing.assert_array_equal(resumed.draws["x"], unbroken.draws["x"])
    resumed.save(tmp_path / "post.nc")
    assert cb.load(tmp_path / "post.nc").summary().equals(unbroken.summary())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::credibly.CrediblyWarning")
@pytest.mark.parametrize("method", SAMPLERS)
def test_a_missed_mode_is_never_good(method):
    def log_density(p):
        return jax.nn.logsumexp(-jnp.sum((p["x"] - np.array([[0, 0], [8, 0]])) ** 2, axis=1) * 5)

    assert cb.fit(cb.from_density(log_density, {"x": np.zeros(2)}), method).verdict.level == "bad"


def test_hmc_takes_exactly_the_steps_given(ridge):
    posterior = cb.fit(ridge, "hmc", steps=7, draws=20, check=False)
    assert (posterior.to_datatree()["sample_stats"]["n_steps"] == 7).all()


@pytest.mark.filterwarnings("ignore::credibly.CrediblyWarning")
@pytest.mark.parametrize(("step_size", "level"), [(0.2, "good"), (4.0, "bad"), (6.0, "bad")])
def test_ula_has_its_known_bias_and_the_verdict_sees_it(step_size, level, assert_moments):
    variances = np.array([4.0, 9.0])
    model = cb.from_density(lambda p: -jnp.sum(p["x"] ** 2 / variances) / 2, {"x": np.zeros(2)})
    posterior = cb.fit(model, "ula", step_size=step_size, draws=4000)
    widening = 1 / np.sqrt(1 - step_size / (2 * variances))
    assert_moments(posterior.draws["x"], 0, np.sqrt(variances) * widening)
    assert posterior.verdict.level == level
    if level == "bad":
        assert "spread of x[0] is too large" in posterior.verdict.reasons[0]
        assert posterior.verdict.error == pytest.approx(np.log(widening[0]), abs=0.1)
        assert posterior.refine().verdict.level == "good"


def test_ula_that_blows_up_says_so():
    model = cb.from_density(lambda p: -(p["x"] ** 2) / 2, {"x": 0.0})
    with pytest.warns(cb.CrediblyWarning, match="blew up.*lower step_size"):
        cb.fit(model, "ula", step_size=2.5)


def gamma_in_numpy(p):
    return 2 * np.log(p["s"]) - p["s"]


def opaque(log_density=gamma_in_numpy):
    return cb.from_density(log_density, {"s": 1.0}, {"s": constraints.positive}, jittable=False)


def with_a_while_loop():
    def log_density(p):
        halved = jax.lax.while_loop(lambda x: x > 1, lambda x: x / 2, p["s"])
        return 2 * jnp.log(p["s"]) - p["s"] + 0 * halved

    return cb.from_density(log_density, {"s": 1.0}, {"s": constraints.positive})


@pytest.mark.parametrize("build", [opaque, with_a_while_loop])
def test_metropolis_needs_no_gradient_and_the_others_name_it(build, assert_moments):
    posterior = cb.fit(build(), chains=2)
    assert (posterior.method, posterior.verdict.level) == ("metropolis", "good")
    assert_moments(posterior.draws["s"], 3, 3**0.5)
    for method in ("nuts", "hmc", "mala", "ula", "chees"):
        with pytest.raises(cb.InputError, match=r"no gradient. These can: 'metropolis', 'gibbs'"):
            cb.fit(build(), method)


def test_an_exception_in_the_users_code_reaches_the_user():
    def log_density(p):
        calls.append(p)
        return gamma_in_numpy(p) if len(calls) < 100 else {}["typo"]

    calls = []
    with pytest.raises(KeyError, match="typo"):
        cb.fit(opaque(log_density), "metropolis")


def test_code_that_fails_only_where_scouts_go_is_no_error():
    def log_density(p):
        return -(p["x"] ** 2) / 2 if abs(p["x"]) < 25 else 1 / 0

    model = cb.from_density(log_density, {"x": 0.0}, jittable=False)
    assert cb.fit(model, "metropolis", chains=2).verdict.level == "good"


def test_an_independent_proposal_with_its_ratio(assert_moments):
    def proposal(params, rng):
        new = rng.exponential(3)
        return {"s": new}, (new - params["s"]) / 3

    posterior = cb.fit(opaque(), "metropolis", proposal=proposal, chains=2)
    assert posterior.verdict.level == "good"
    assert stats.kstest(posterior.draws["s"][:, ::3].ravel(), "gamma", (3,)).pvalue > 1e-3
    assert_moments(posterior.draws["s"], 3, 3**0.5)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"s": 1.0}, "a dict of proposed values and one number"),
        (({"z": 1.0}, 0), "Unknown parameter in a draw or proposal 'z'"),
        (({"s": [1.0, 2.0]}, 0), r"shape \(\), not shape \(2,\)"),
        (({"s": np.nan}, 0), "NaN for 's'"),
        (({"s": 1.0}, np.nan), "one number"),
    ],
)
def test_a_wrong_proposal_is_named(answer, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(opaque(), "metropolis", proposal=lambda params, rng: answer)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("hmc", {"steps": 0}, "steps must be"),
        ("ula", {"step_size": -1}, "step_size must be"),
        ("metropolis", {"proposal": 3}, "proposal must be a function"),
        ("chees", {"precision": "float16"}, "Did you mean"),
        ("chees", {"chains": 1}, "chains must be"),
    ],
)
def test_a_wrong_option_is_named(ridge, method, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(ridge, method, **options)
