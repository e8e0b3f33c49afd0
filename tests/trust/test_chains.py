"""The verdict on posteriors whose truth is known: never good when the draws are wrong."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.experimental.ode import odeint
from jax.scipy.stats import norm
from scipy import stats

import credibly as cb
from credibly.methods.mcmc import funnel
from credibly.results.result import Result
from credibly.trust.chains import Examination

pytestmark = pytest.mark.filterwarnings("ignore::credibly.CrediblyWarning")

# Rubin (1981).
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def error_of(draws, mean, sd):
    errors = [(draws.mean((0, 1)) - mean) / sd, np.log(draws.std((0, 1)) / sd)]
    return np.abs(errors).max()


def reasons(posterior):
    return " ".join(posterior.verdict.reasons)


def schools(centred):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    numpyro.deterministic("log_tau", jnp.log(tau))
    with numpyro.plate("school", 8):
        if centred:
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
        else:
            theta = mu + tau * numpyro.sample("z", dist.Normal(0, 1))
        numpyro.sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)


@pytest.fixture(scope="module")
def log_tau():
    """Its mean and sd by quadrature, with the normal effects integrated out."""
    grid = np.linspace(-14, 6, 1001)
    weights = [
        stats.multivariate_normal.pdf(EFFECTS, cov=25 + np.diag(tau**2 + ERRORS**2))
        * stats.cauchy.pdf(tau, scale=5)
        * tau
        for tau in np.exp(grid)
    ]
    mean = np.average(grid, weights=weights)
    return mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"draws": 1000}, {"draws": 4000, "target_accept": 0.99}])
@pytest.mark.parametrize("seed", range(3))
def test_the_centred_eight_schools_are_right_and_good(log_tau, assert_moments, seed, options):
    posterior = cb.fit(cb.from_numpyro(schools, centred=True), seed=seed, **options)
    assert posterior.verdict.level == "good"
    assert_moments(posterior.draws["log_tau"], *log_tau)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mala", "metropolis", "gibbs", "chees"])
def test_samplers_that_leave_them_centred_are_good_only_if_right(log_tau, method):
    posterior = cb.fit(cb.from_numpyro(schools, centred=True), method, max_evaluations=500_000)
    assert (
        posterior.verdict.level != "good" or error_of(posterior.draws["log_tau"], *log_tau) < 0.25
    )


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
def test_the_non_centred_eight_schools_are_good(log_tau, assert_moments, seed):
    posterior = cb.fit(cb.from_numpyro(schools, centred=False), seed=seed, draws=4000)
    assert posterior.verdict.level == "good"
    assert_moments(posterior.draws["log_tau"], *log_tau)


@pytest.mark.parametrize("seed", range(4))
def test_neals_funnel_is_not_good_if_it_stays_centred(seed, monkeypatch):
    monkeypatch.setattr(funnel, "_MOST_CHANGES", 0)

    def log_density(p):
        return norm.logpdf(p["v"], 0, 3) + norm.logpdf(p["x"], 0, jnp.exp(p["v"] / 2)).sum()

    model = cb.from_density(log_density, {"v": 0.0, "x": np.zeros(9)})
    assert cb.fit(model, seed=seed, draws=1000).verdict.level in ("doubtful", "bad")


IMPROPER = {
    "flat": lambda a, b: -(a**2) + 0 * b,
    "a ridge": lambda a, b: -((a + b - 1) ** 2),
    "separation": lambda a, b: -jnp.logaddexp(0, -np.array([1, 2, 3]) * a).sum() - b**2,
    "a scale that runs to zero": lambda a, b: -(b**2) - jnp.log1p(jnp.exp(a)),
    "a tail like 1/x": lambda a, b: -jnp.log1p(a**2) / 2 - b**2,
    "unbounded": lambda a, b: a - b**2,
}


@pytest.mark.parametrize("options", [pytest.param({}, marks=pytest.mark.slow), {"draws": 500}])
@pytest.mark.parametrize("name", IMPROPER)
def test_an_improper_posterior_is_never_good(name, options):
    model = cb.from_density(lambda p: IMPROPER[name](**p), {"a": 0.0, "b": 0.0})
    for seed in range(3):
        assert cb.fit(model, "nuts", seed=seed, **options).verdict.level in ("doubtful", "bad")


def two_modes(weight, far, width=0.3):
    def log_density(p):
        near = jnp.log1p(-weight) + norm.logpdf(p["x"], 0, 0.3).sum()
        return jnp.logaddexp(near, jnp.log(weight) + norm.logpdf(p["x"], far, width).sum())

    return cb.from_density(log_density, {"x": np.zeros(len(far))})


@pytest.mark.parametrize("seed", range(3))
def test_chains_in_different_modes_are_bad(seed):
    model = cb.from_density(lambda p: -50 * (p["x"] ** 2 - 4) ** 2, {"x": 0.0})
    posterior = cb.fit(model, seed=seed, draws=1000)
    assert posterior.verdict.level == "bad"
    assert " x " in reasons(posterior)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("weight", "width"), [(0.5, 0.3), (0.1, 0.2), (0.9, 0.6)])
@pytest.mark.slow
def test_a_mode_that_no_chain_visits_is_found_and_weighed(weight, width, seed):
    posterior = cb.fit(two_modes(weight, np.array([9.0, 0, 0]), width), "nuts", seed=seed)
    assert posterior.draws["x"].max() < 4
    assert posterior.verdict.level == "bad"
    assert "where x[0] is near" in reasons(posterior)
    (mode,) = posterior._result.missed_modes
    assert mode.log_odds == pytest.approx(np.log(weight / (1 - weight)), abs=0.7)


@pytest.mark.parametrize(
    ("size", "far", "width"), [(20, 0.0, 0.003), (60, 4.0, 1.5)], ids=["a spike", "a wide mode"]
)
def test_a_mode_of_another_width_is_not_passed_over(size, far, width):
    for seed in range(2):
        posterior = cb.fit(two_modes(0.5, np.full(size, far), width), seed=seed, draws=500)
        assert posterior.verdict.level == "bad"


def test_an_improper_scale_is_found_though_no_chain_goes_there():
    def log_density(p):  # flat in log(tau), with effects that keep tau far from 0
        return norm.logpdf(10 * EFFECTS, 0, jnp.sqrt(jnp.exp(2 * p["log_tau"]) + ERRORS**2)).sum()

    posterior = cb.fit(cb.from_density(log_density, {"log_tau": 5.0}))
    assert posterior.draws["log_tau"].min() > 3
    assert posterior.verdict.level == "doubtful"
    assert "stops falling along log_tau" in reasons(posterior)


def test_the_search_keeps_away_from_where_a_solver_would_stall():
    times = np.linspace(0, 4, 9)

    def log_density(p):
        path = odeint(lambda y, t, rate: -rate * y, 1.0, times, jnp.exp(p["log_rate"]), rtol=1e-6)
        return norm.logpdf(p["log_rate"]) + norm.logpdf(np.exp(-times / 2), path, 0.02).sum()

    posterior = cb.fit(cb.from_density(log_density, {"log_rate": 0.0}), chains=2, draws=1000)
    assert posterior.verdict.level == "good"
    assert np.exp(posterior.draws["log_rate"].mean()) == pytest.approx(0.5, abs=0.005)


def test_a_mode_without_mass_is_no_alarm():
    assert cb.fit(two_modes(1e-7, np.array([9.0, 0, 0]))).verdict.level == "good"


def test_heavy_tails_are_judged_by_quantiles():
    posterior = cb.fit(cb.from_density(lambda p: -1.5 * jnp.log1p(p["x"] ** 2 / 2), {"x": 0.0}))
    assert posterior.verdict.level == "good"
    assert "tails of x are heavy" in reasons(posterior)
    found = np.quantile(posterior.draws["x"], [0.16, 0.5, 0.84])
    np.testing.assert_allclose(found, stats.t.ppf([0.16, 0.5, 0.84], 2), atol=0.25)


def test_a_verdict_that_is_not_good_warns():
    model = cb.from_numpyro(schools, centred=False)
    with pytest.warns(cb.CrediblyWarning, match="Draw more|If more draws"):
        assert cb.fit(model, draws=50).verdict.level != "good"


@pytest.mark.parametrize("check", [True, False])
def test_a_nan_is_never_returned_in_silence(check):
    def model():
        numpyro.deterministic("root", jnp.sqrt(numpyro.sample("x", dist.Normal(2, 1))))

    posterior = cb.fit(cb.from_numpyro(model), check=check)
    assert posterior.verdict.level == "bad"
    assert "root" in reasons(posterior)


def examined(values, lp=None):
    shape, rng = values.shape[:2], np.random.default_rng(0)
    statistics = {
        "diverging": np.zeros(shape, bool),
        "lp": rng.normal(size=shape) if lp is None else lp,
        "energy": rng.normal(size=shape),
        "n_steps": np.ones(shape, int),
    }
    fields = {"statistics": statistics, "record": {"max_steps": 1023}, "missed_modes": ()}
    return Examination(Result("nuts", {"x": values}, **fields)).verdict


@pytest.mark.parametrize("entries", [1, 30, 300])
def test_the_error_estimate_is_the_typical_true_error(rng, entries):
    samples = rng.normal(size=(40, 4, 500, entries))
    verdicts = [examined(sample) for sample in samples]
    assert np.mean([verdict.level == "good" for verdict in verdicts]) >= 0.95
    true = np.median([error_of(sample, 0, 1) for sample in samples])
    assert np.median([verdict.error for verdict in verdicts]) == pytest.approx(true, rel=0.3)


@pytest.mark.parametrize("fault", [lambda chain: chain + 1, lambda chain: chain * 0.3, np.sort])
def test_one_faulty_entry_among_thousands_is_named(rng, fault):
    values = rng.normal(size=(4, 500, 3000))
    values[2, :, 1234] = fault(values[2, :, 1234])
    verdict = examined(values)
    assert verdict.level != "good"
    assert "x[1234]" in verdict.reasons[0]


def test_a_late_arrival_does_not_pass_for_a_heavy_tail(rng):
    values, lp = rng.normal(size=(2, 4, 20_000))
    values[0, :150] += 400
    lp[0, :150] -= 48
    assert "began far below" in " ".join(examined(values, lp).reasons)


def test_an_entry_that_is_never_finite_is_named_but_not_judged(rng):
    verdict = examined(rng.normal(size=(4, 500, 2)) * [1, np.nan])
    assert verdict.level == "good"
    assert "x[1]: infinite or NaN in every draw" in " ".join(verdict.reasons)
