"""Sites on the rows of a formula, against closed forms and quadrature that share no code."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special, stats

import credibly as cb
from credibly.methods.ep import field, loop
from credibly.methods.ep.quadrature import Quadrature
from credibly.methods.numerics import numerics


def probit_moments(mean, variance):
    """The log mass, mean and variance of a normal times the normal distribution function."""
    z = mean / np.sqrt(1 + variance)
    ratio = np.exp(stats.norm.logpdf(z) - special.log_ndtr(z))
    shift = variance * ratio / np.sqrt(1 + variance)
    return (
        special.log_ndtr(z),
        mean + shift,
        variance - shift * (shift + mean * variance / (1 + variance)),
    )


def integrated(log_likelihood, cavity, frame):
    """The same by the quadrature under test, in the standard units of a normal `frame`."""
    (centre, width), (at, unit) = cavity, frame

    def log_ratio(z):
        x = at + unit * z
        return log_likelihood(x) - ((x - centre) / width) ** 2 / 2 + z**2 / 2 + np.log(unit / width)

    with numerics():
        found = Quadrature()(log_ratio, np.array([(centre - at) / unit]), np.array([width / unit]))
    return found.log_mass[0], at + unit * found.mean[0], unit**2 * found.variance[0]


def assert_close(found, truth, tolerance):
    errors = found[0] - truth[0], (found[1] - truth[1]) / truth[2] ** 0.5, found[2] / truth[2] - 1
    assert np.abs(errors).max() < tolerance


@settings(max_examples=60)
@given(st.floats(-4, 4), st.floats(-4, 4), st.floats(-1, 1), st.floats(-0.7, 0.7))
@example(2.66021, 1.53182, -0.96464, 0.66792)  # where the two highest coefficients vanish
@example(2.9723, 2.86369, -0.87934, 0.48879)
def test_a_probit_step_is_resolved_under_a_cavity_of_any_width(digits, z, shift, log_stretch):
    width = 10.0**digits
    truth = probit_moments(z * np.hypot(1, width), width**2)
    frame = truth[1] + shift * truth[2] ** 0.5, truth[2] ** 0.5 * np.exp(log_stretch)
    assert_close(integrated(special.log_ndtr, (z * np.hypot(1, width), width), frame), truth, 1e-3)


@settings(max_examples=20)
@given(st.floats(-2, 0), st.floats(0, 5))
def test_a_spike_with_heavy_tails_is_weighed_against_its_cavity(digits, place):
    log_likelihood = stats.t(2, place, 10.0**digits).logpdf
    x = np.linspace(-9, 11, 20_001)
    masses = np.exp(log_likelihood(x) + stats.norm.logpdf(x)) * (x[1] - x[0])
    mean = masses @ x / masses.sum()
    truth = np.log(masses.sum()), mean, masses @ (x - mean) ** 2 / masses.sum()
    assert_close(integrated(log_likelihood, (0, 1), (mean, truth[2] ** 0.5)), truth, 1e-3)


def textbook(design, signs, sd):
    """Probit regression by one row at a time: the log evidence, the means and the sds."""
    precisions, slopes, constants = np.zeros((3, len(signs)))
    rows = design * signs[:, None]
    for n in np.tile(range(len(rows)), 25):
        covariance = np.linalg.inv(np.eye(2) / sd**2 + (rows.T * precisions) @ rows)
        mean = covariance @ (slopes @ rows)
        own = rows[n] @ covariance @ rows[n]
        variance = 1 / (1 / own - precisions[n])
        centre = variance * (rows[n] @ mean / own - slopes[n])
        log_mass, m, v = probit_moments(centre, variance)
        precisions[n], slopes[n] = 1 / v - 1 / variance, m / v - centre / variance
        constants[n] = log_mass + (np.log(variance / v) + centre**2 / variance - m**2 / v) / 2
    volume = np.linalg.slogdet(covariance / sd**2)[1] + mean @ (slopes @ rows)
    return constants.sum() + volume / 2, mean, np.sqrt(np.diag(covariance))


def probit(noise, sd):
    rng = np.random.default_rng(1)
    x = rng.normal(size=16)
    y = (x - x.mean() + noise * rng.normal(size=16) > 0.3) * 1
    priors = dict.fromkeys(["Intercept", "x"], f"Normal(0, {sd})")
    model = cb.from_formula("y ~ x", {"x": x, "y": y}, "bernoulli", link="probit", priors=priors)
    return model, textbook(np.column_stack([x**0, x]), 2 * y - 1, sd)


@pytest.mark.filterwarnings("ignore:.*separat")
@pytest.mark.parametrize(("noise", "sd"), [(1, 3), (0, 300)], ids=["overlapping", "separated"])
def test_probit_regression_reaches_the_fixed_point_of_the_closed_form(noise, sd):
    model, (log_evidence, means, sds) = probit(noise, sd)
    post = cb.fit(model, "ep", check=False)
    draws = np.stack([post.draws["Intercept"][0], post.draws["x"][0]], axis=1)
    assert post.log_evidence == pytest.approx(log_evidence, abs=1e-3)
    assert (draws.mean(axis=0) - means) / sds == pytest.approx(0, abs=0.02)
    assert draws.std(axis=0) / sds == pytest.approx(1, abs=0.02)


def test_a_lower_power_has_a_lower_evidence_and_is_narrower():
    model = probit(1, 3)[0]
    posts = [cb.fit(model, "ep", power=power, check=False) for power in (0.01, 0.5, 1)]
    assert (np.diff([post.log_evidence for post in posts]) > 1e-3).all()
    assert (np.diff([post.draws["x"].std() for post in posts]) > 1e-3).all()


def test_a_row_that_no_effect_reaches_only_adds_to_the_evidence():
    x, y = np.array([1.0, -2, 0.5, 3, 0]), np.array([1, 0, 0, 1, 1])
    whole, rest = (
        cb.from_formula(
            "y ~ 0 + x", {"x": x[:n], "y": y[:n]}, "bernoulli", priors={"x": "Normal(0, 3)"}
        )
        for n in (5, 4)
    )
    evidences = [cb.fit(model, "ep", check=False).log_evidence for model in (whole, rest)]
    assert evidences[0] - evidences[1] == pytest.approx(np.log(0.5), abs=1e-6)


def zero_inflated():
    rng = np.random.default_rng(0)
    y = rng.poisson(2, 60) * (rng.random(60) > 0.3)
    priors = {"Intercept": "Normal(0, 2)", "zi": "Beta(2, 2)"}
    return y, cb.from_formula("y ~ 1", {"y": y}, "zero_inflated_poisson", priors=priors)


def test_a_likelihood_that_is_not_log_concave_agrees_with_quadrature():
    y, model = zero_inflated()
    level, zi = np.meshgrid(np.linspace(-0.5, 1.5, 101), np.arange(0.005, 1, 0.01))
    joint = stats.norm(0, 2).logpdf(level) + stats.beta(2, 2).logpdf(zi) + np.log(0.02 * 0.01)
    for value, count in enumerate(np.bincount(y)):
        joint += count * np.log(
            zi * (value == 0) + (1 - zi) * stats.poisson.pmf(value, np.exp(level))
        )
    post, weights = cb.fit(model, "ep"), special.softmax(joint)
    assert post.verdict.level == "good"
    assert post.log_evidence == pytest.approx(special.logsumexp(joint), abs=0.02)
    for name, values in (("Intercept", level), ("zi", zi)):
        mean = np.sum(weights * values)
        sd = np.sum(weights * (values - mean) ** 2) ** 0.5
        assert post.draws[name].mean() == pytest.approx(mean, abs=0.07 * sd)
        assert post.draws[name].std() == pytest.approx(sd, rel=0.07)


def test_a_power_that_does_not_converge_is_lowered_and_the_verdict_says_so(monkeypatch):
    match = field.RowSites._match

    def unstable(self, product):
        if self._power > 0.5:
            raise np.linalg.LinAlgError("Improper.")
        return match(self, product)

    model = zero_inflated()[1]
    asked = cb.fit(model, "ep", power=0.5, check=False)
    monkeypatch.setattr(field.RowSites, "_match", unstable)
    post = cb.fit(model, "ep", check=False)
    assert "ran with the power 0.5" in post.verdict.reasons[-1]
    assert post.log_evidence == asked.log_evidence


def test_a_formula_that_does_not_converge_is_not_passed_in_silence(monkeypatch):
    monkeypatch.setattr(loop, "_MOST_SWEEPS", 1)
    with pytest.raises(cb.InputError, match="did not converge"):
        cb.fit(probit(1, 3)[0], "ep", check=False)


@pytest.mark.parametrize("stochastic", [False, True])
def test_a_normal_response_needs_no_sites(stochastic):
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=160), "g": np.arange(160) % 80}
    model = cb.from_formula("y ~ (1 | g)", data)
    found = cb.fit(model, "ep", stochastic=stochastic, draws=10, check=False)
    assert found.log_evidence == cb.fit(model, "inla", draws=10, check=False).log_evidence


def assert_near_nuts(model, tolerance):
    post, exact = cb.fit(model, "ep"), cb.fit(model, "nuts", draws=1500, target_accept=0.9)
    assert post.verdict.level == "good"
    for name, draws in exact.draws.items():
        (low, middle, high), ours = (
            np.quantile(x, [0.16, 0.5, 0.84], axis=(0, 1)) for x in (draws, post.draws[name])
        )
        assert np.abs((ours[1] - middle) / (high - low) * 2).max() < tolerance, name
        assert np.abs(np.log((ours[2] - ours[0]) / (high - low))).max() < tolerance, name


@pytest.mark.slow
def test_gaussian_process_classification_agrees_with_nuts(rng):
    x = rng.uniform(-3, 3, 80)
    data = {"x": x, "y": rng.binomial(1, special.ndtr(2 * np.sin(1.5 * x)))}
    assert_near_nuts(cb.from_formula("y ~ gp(x, k=20)", data, "bernoulli", link="probit"), 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["student", "ordinal"])
def test_a_family_that_inla_refuses_agrees_with_nuts(family, rng):
    x, g = rng.normal(size=120), np.arange(120) % 12
    y = x + rng.normal(size=12)[g] + rng.standard_t(3, 120) / 2
    formula, y = (
        ("y ~ x + (1 | g)", y) if family == "student" else ("y ~ x", np.digitize(y, [-1, 1]))
    )
    assert_near_nuts(cb.from_formula(formula, {"x": x, "g": g, "y": y}, family), 0.15)
