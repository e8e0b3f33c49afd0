"""INLA and its verdict, against quadrature that shares no code with them."""

from dataclasses import replace

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import credibly as cb
from credibly.fitting.solver import solver_for
from credibly.methods.latent import conditional, designs, surface
from credibly.trust import latent

PRIORS = {"Intercept": "Normal(0, 2)", "1|g_sigma": "HalfNormal(3)"}
# Five times the Monte Carlo error of 4,000 independent draws.
NOISE = 5 / np.sqrt(4000)


def moments(values, log_masses):
    weights = special.softmax(log_masses)
    mean = np.sum(weights * values)
    return mean, np.sqrt(np.sum(weights * (values - mean) ** 2))


def error(posterior, truth):
    worst = 0.0
    for name, (mean, sd) in truth.items():
        draws = posterior.draws[name][0].reshape(posterior.draws[name].shape[1], -1)[:, 0]
        worst = max(worst, abs(draws.mean() - mean) / sd, abs(np.log(draws.std() / sd)))
    return worst


def counts_in_groups(family, successes):
    """A model with one row to a group, its true moments, and its log evidence."""
    data = {"y": successes, "n": np.full(len(successes), 4), "g": range(len(successes))}
    response = "p(y, n)" if family == "binomial" else "y"
    model = cb.from_formula(f"{response} ~ (1 | g)", data, family, priors=PRIORS)
    levels, sds, z = np.linspace(-8, 4, 121), np.arange(0.05, 16, 0.1), np.linspace(-6, 6, 161)
    level, sd, z = np.ix_(levels, sds, z)
    eta, joint = level + sd * z, stats.norm(0, 2).logpdf(level) + stats.halfnorm(0, 3).logpdf(sd)
    for value, count in zip(*np.unique(successes, return_counts=True), strict=True):
        row = value * eta - np.exp(eta) - special.gammaln(value + 1)
        if family == "binomial":
            row = value * eta - 4 * np.logaddexp(0, eta) + np.log(special.comb(4, value))
        row += stats.norm.logpdf(z) + np.log(0.075)
        joint = joint + count * (total := special.logsumexp(row, axis=2, keepdims=True))
        if value == successes[0]:
            first = row - total
    truth = {"Intercept": moments(level, joint), "1|g_sigma": moments(sd, joint)}
    truth["1|g"] = moments(sd * z, joint + first)
    return model, truth, special.logsumexp(joint) + np.log(0.1 * 0.1)


@pytest.fixture(scope="module")
def counts():
    return counts_in_groups("poisson", np.repeat([0, 1, 3, 8], [14, 12, 10, 4]))


@pytest.fixture(scope="module")
def fitted(counts):
    return cb.fit(counts[0], "inla")


@pytest.fixture(scope="module")
def extremes():
    """Most groups are all or nothing, so their effects are far from normal."""
    return counts_in_groups("binomial", np.repeat([0, 1, 2, 4], [48, 3, 2, 27]))


@pytest.mark.parametrize("design", ["grid", "ccd"])
def test_a_normal_response_is_exact(design, rng):
    y = rng.normal(size=(6, 1)) + rng.normal(size=(6, 4))
    data = {"y": y.ravel(), "g": np.repeat(range(6), 4)}
    model = cb.from_formula("y ~ (1 | g)", data, priors=PRIORS | {"sigma": "Exponential(1)"})
    post = cb.fit(model, "inla", design=design)

    level, sd, noise = np.ix_(
        np.linspace(-5, 5, 101), np.arange(0.05, 10, 0.1), np.arange(0.3, 3, 0.04)
    )
    joint = stats.norm(0, 2).logpdf(level) + stats.halfnorm(0, 3).logpdf(sd) - noise
    for mean in y.mean(axis=1):
        joint += stats.norm.logpdf(mean, level, np.sqrt(sd**2 + noise**2 / 4))
    joint -= 18 * np.log(noise * np.sqrt(2 * np.pi)) + 6 * np.log(2) + 2 * y.var(1).sum() / noise**2
    truth = {"Intercept": level, "1|g_sigma": sd, "sigma": noise}
    assert error(post, {name: moments(x, joint) for name, x in truth.items()}) < NOISE
    evidence = special.logsumexp(joint) + np.log(0.1**2 * 0.04)
    assert post.log_evidence == pytest.approx(evidence, abs=0.01 if design == "grid" else 0.05)
    assert post.verdict.level == "good"


def test_small_counts_are_nearly_exact(counts, fitted):
    assert error(fitted, counts[1]) < 0.1
    assert fitted.log_evidence == pytest.approx(counts[2], abs=0.1)
    assert fitted.verdict.level == "good"
    assert fitted.draws["1|g"].shape == (1, 4000, 40)


def test_without_the_correction_the_verdict_finds_the_error(counts, monkeypatch):
    monkeypatch.setattr(conditional, "_CORRECTIONS", 0)
    with pytest.warns(cb.CrediblyWarning, match="mean of Intercept is too high"):
        post = cb.fit(counts[0], "inla")
    assert post.verdict.level == "bad"
    assert post.verdict.error == pytest.approx(error(post, counts[1]), abs=0.12)


def test_a_biased_scale_is_bad_and_is_repaired(extremes):
    model, truth, _ = extremes
    with pytest.warns(cb.CrediblyWarning, match=r"mean of 1\|g_sigma is too high"):
        post = cb.fit(model, "inla")
    assert error(post, truth) > 0.3
    assert post.verdict.error == pytest.approx(error(post, truth), abs=0.12)
    better = post.refine()
    assert better.verdict.level == "good"
    assert error(better, truth) < 0.25


@pytest.mark.parametrize("case", ["counts", "extremes"])
@pytest.mark.parametrize("outer", [(), (-2.5, 2.5)], ids=["central", "outer"])
def test_the_reference_is_exact_where_the_approximation_is_not(case, outer, request):
    model, truth, _ = request.getfixturevalue(case)
    with solver_for(model, 0, True, False, None) as solver:
        result = solver.solve(cb.INLA(draws=10))
        check = latent._LatentCheck(result, solver.target, solver.run, result.mixture)
        points = {result.mixture.nearest(offset) for offset in (0, *outer)}
        testimony, scalars = next(check._passes(points, np.random.default_rng(0), last=True))
    weights = testimony.weights
    for values, (mean, sd) in zip(scalars.take(np.arange(3)), truth.values(), strict=True):
        standard = (values - mean) / sd
        for pull in (standard, (standard**2 - 1) / 2):
            sums = np.sum(weights * pull, axis=1)
            spread = np.linalg.norm(sums - sums.sum() * weights.sum(axis=1))
            assert abs(sums.sum()) < 4.5 * spread < 0.3


def test_draws_are_joint(fitted):
    """A draw with a larger scale has larger effects."""
    spread = fitted.draws["1|g"][0].std(axis=1)
    assert np.corrcoef(spread, fitted.draws["1|g_sigma"][0])[0, 1] > 0.6


@pytest.mark.parametrize(
    ("prior", "oracle"),
    [(dist.HalfNormal(0.5), stats.halfnorm(0, 0.5)), (dist.Laplace(0, 0.2), stats.laplace(0, 0.2))],
)
def test_a_prior_that_is_not_normal_is_kept(prior, oracle, rng):
    x = rng.normal(2, 1, 25)
    y = rng.poisson(np.exp(1 + 0.1 * x))
    priors = {"x": prior, "Intercept": dist.Normal(0, 2)}
    post = cb.fit(cb.from_formula("y ~ x", {"x": x, "y": y}, "poisson", priors=priors), "inla")
    level, slope = np.ix_(np.linspace(-1, 3, 201), np.arange(-0.795, 1, 0.01))
    joint = stats.norm(0, 2).logpdf(level) + oracle.logpdf(slope)
    joint += sum(
        stats.poisson.logpmf(k, np.exp(level + slope * at)) for at, k in zip(x, y, strict=True)
    )
    assert error(post, {"Intercept": moments(level, joint), "x": moments(slope, joint)}) < NOISE
    assert post.log_evidence == pytest.approx(special.logsumexp(joint) + np.log(2e-4), abs=0.05)


def test_a_second_mode_of_the_scale_is_found():
    """Either the prior of the mean is right and the noise is large, or the data are."""
    y = 10 + np.array([-1, 1, -1, 1, 0.5, -0.5]) * 0.02
    priors = {"Intercept": "Normal(0, 1.26)", "sigma": "HalfCauchy(1)"}
    model = cb.from_formula("y ~ 1", {"y": y}, priors=priors)
    sds = np.geomspace(1e-3, 200, 500)
    joint = [stats.multivariate_normal(None, sd**2 * np.eye(6) + 1.26**2).logpdf(y) for sd in sds]
    shares = special.softmax(joint + stats.halfcauchy.logpdf(sds) + np.log(sds))
    assert 0.1 < shares[sds > 0.5].sum() < 0.9
    with pytest.warns(cb.CrediblyWarning, match="another mode, in sigma"):
        assert cb.fit(model, "inla").verdict.level == "bad"


@settings(max_examples=8)
@given(st.integers(1, 7), st.integers(0, 2**16))
def test_a_design_integrates_a_skewed_density(size, seed):
    """Logs of gamma variables, sheared: a mass of 1, and known moments."""
    rng = np.random.default_rng(seed)
    shapes, shear = rng.uniform(3, 30, size), np.eye(size) + rng.normal(0, 0.1, (size, size))

    class Field:
        layout, given = type("Layout", (), {"size": size}), staticmethod(lambda point: point)
        rows = 1

    def solve(point, _):
        height = stats.loggamma.logpdf(shear @ point, shapes).sum() + np.linalg.slogdet(shear)[1]
        return conditional.Conditional(point, None, None, None, height)

    Field.size = 1
    heights = surface.Surface(Field, solve, lambda: None)
    design = designs.grid if size <= 2 else designs.composite
    mixture = design(heights, surface.find_peak(heights, np.zeros(size)), rng)
    inverse = np.linalg.inv(shear)
    mean, sd = inverse @ special.digamma(shapes), np.sqrt(inverse**2 @ special.polygamma(1, shapes))
    assert mixture.log_evidence == pytest.approx(0, abs=0.05)
    np.testing.assert_allclose((mixture.moments[0] - mean) / sd, 0, atol=0.08)
    np.testing.assert_allclose(mixture.moments[1], sd, rtol=0.08)


def test_a_design_follows_a_bent_ridge_or_doubts_itself(rng):
    """The logs of two scales, whose squares have a nearly fixed sum; and a normal."""

    class Field:
        layout, given = type("Layout", (), {"size": 3}), staticmethod(lambda point: point)
        rows = size = 1

    def height(a, b, c):
        return -(a**2 + b**2) / 8 - (np.logaddexp(2 * a, 2 * b) / 0.25) ** 2 / 2 - c**2 / 2

    def solve(point, _):
        return conditional.Conditional(point, None, None, None, height(*point / [2, 2, 1]))

    heights = surface.Surface(Field, solve, lambda: None)
    peak, line = surface.find_peak(heights, np.zeros(3)), np.arange(-10, 2, 0.05)
    mass = special.logsumexp(height(*np.ix_(line, line), 0)) + np.log(0.01 * np.sqrt(2 * np.pi))
    assert designs.automatic(heights, peak, rng).log_evidence == pytest.approx(mass, abs=0.03)
    assert designs.composite(heights, peak, rng).doubt > 0.125


@pytest.mark.slow
@pytest.mark.parametrize("design", ["auto", "ccd"])
def test_both_arms_of_a_bent_ridge_are_found_or_it_is_not_good(design):
    """The data tell only the sum of the two groupings' variances."""
    rng = np.random.default_rng(0)
    y = np.sqrt(2) * rng.normal(size=(30, 1)) + rng.normal(size=(30, 4))
    data = {"y": y.ravel(), "g": np.repeat(range(30), 4), "h": np.repeat(range(30), 4)}
    priors = dict.fromkeys(["1|g_sigma", "1|h_sigma", "sigma"], "LogNormal(0, 2)")
    model = cb.from_formula(
        "y ~ (1 | g) + (1 | h)", data, priors=priors | {"Intercept": "Normal(0, 1e-6)"}
    )
    if design == "ccd":
        with pytest.warns(cb.CrediblyWarning, match="integration over .* is rough"):
            assert cb.fit(model, "inla", design=design, draws=1000).verdict.level == "doubtful"
        return
    logs = np.ix_(*[np.arange(-9, 2, 0.1)] * 2, np.arange(-0.5, 0.5, 0.05))
    first, second, noise = map(np.exp, logs)
    between = noise**2 + 4 * (first**2 + second**2)
    joint = sum(stats.norm(0, 2).logpdf(x) for x in logs) - 60 * np.log(2 * np.pi)
    joint -= 15 * np.log(between) + 2 * np.sum(y.mean(axis=1) ** 2) / between
    joint -= 90 * np.log(noise) + 2 * y.var(axis=1).sum() / noise**2
    post = cb.fit(model, "inla", check=False)
    truth = {name: moments(x, joint) for name, x in zip(priors, map(np.exp, logs), strict=True)}
    assert error(post, truth) < NOISE
    assert post.log_evidence == pytest.approx(special.logsumexp(joint) + np.log(5e-4), abs=0.05)


def test_separation_under_flat_priors_is_not_good():
    data = {"y": [0, 0, 1, 3, 2, 4, 2, 1], "rare": [1, 1, *[0] * 6], "x": [0, 1] * 4}
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    priors = dict.fromkeys(["Intercept", "x", "rare"], flat)
    with pytest.warns(cb.CrediblyWarning, match="stops falling along rare, so"):
        post = cb.fit(cb.from_formula("y ~ x + rare", data, "poisson", priors=priors), "inla")
    assert post.verdict.level == "doubtful"


def test_an_improper_tail_beyond_the_grid_is_not_good():
    """As the shape grows the likelihood tends to Poisson's, which a flat prior cannot integrate."""
    y = np.repeat([0, 1, 2, 4, 7, 10], [10, 8, 8, 7, 4, 3])
    priors = {"shape": dist.ImproperUniform(dist.constraints.positive, (), ())}
    model = cb.from_formula("y ~ 1", {"y": y}, "negative_binomial", priors=priors)
    with pytest.warns(cb.CrediblyWarning, match="stops falling along shape"):
        assert cb.fit(model, "inla").verdict.level == "doubtful"


def test_a_grid_that_is_cut_short_is_bad_even_without_a_check(counts, monkeypatch):
    monkeypatch.setattr(designs, "_MOST_GRID_POINTS", 3)
    with pytest.warns(cb.CrediblyWarning, match="spread over more than the grid"):
        post = cb.fit(counts[0], "inla", check=False)
    assert (post.verdict.level, post.log_evidence) == ("bad", None)


def test_doubt_in_the_integration_withholds_a_good_verdict(counts):
    with solver_for(counts[0], 0, True, False, None) as solver:
        result = solver.solve(cb.INLA())
        result = replace(result, mixture=replace(result.mixture, doubt=0.15))
        assert solver.judged(result).verdict.level == "doubtful"


def test_the_seed_sets_the_draws_and_nothing_is_compiled(counts, fitted):
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
    again, other = (cb.fit(counts[0], cb.INLA(), seed=seed, check=False) for seed in (0, 1))
    jax.monitoring.clear_event_listeners()
    np.testing.assert_array_equal(again.draws["1|g"], fitted.draws["1|g"])
    assert not np.array_equal(other.draws["1|g"], fitted.draws["1|g"])
    assert not [name for name in events if "backend_compile" in name]


def test_the_posterior_is_stored_and_predicts(fitted, tmp_path):
    fitted.save(tmp_path / "post.nc")
    loaded = cb.load(tmp_path / "post.nc")
    assert (loaded.method, loaded.verdict) == ("inla", fitted.verdict)
    assert loaded.log_evidence == fitted.log_evidence
    np.testing.assert_array_equal(loaded.predict({"g": [0, 99]}), fitted.predict({"g": [0, 99]}))


@pytest.mark.parametrize(
    ("family", "link", "cause"),
    [
        ("student", None, "not log-concave"),
        ("ordinal", None, "more than one linear predictor"),
        ("poisson", "identity", "identity link"),
    ],
)
def test_another_family_is_refused_with_the_methods_that_fit(family, link, cause):
    model = cb.from_formula("y ~ x", {"y": [1, 2, 3, 2, 1, 3], "x": range(6)}, family, link=link)
    with pytest.raises(cb.InputError, match=f"{cause}.*These can: 'nuts'"):
        cb.fit(model, "inla")


def test_a_model_without_the_structure_is_refused():
    with pytest.raises(cb.InputError, match=r"'inla' cannot fit this model.*'nuts'"):
        cb.fit(cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}), "inla")
