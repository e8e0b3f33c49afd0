import warnings

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import constraints
from scipy import special

import credibly as cb
from credibly.fitting import escalation
from credibly.report.reproduce import in_python


def quietly(*arguments, **options):
    with warnings.catch_warnings(action="ignore", category=cb.CrediblyWarning):
        return cb.fit(*arguments, **options)


@pytest.fixture(scope="module")
def skewed():
    """A gamma of shape 1.5, whose Laplace approximation is too wide."""
    return cb.from_density(
        lambda p: jnp.log(p["x"]) / 2 - p["x"], {"x": 1.0}, {"x": constraints.positive}
    )


def ridge(correlation):
    def log_density(p):
        return -(p["a"] ** 2 + (p["b"] - correlation * p["a"]) ** 2 / (1 - correlation**2)) / 2

    return cb.from_density(log_density, {"a": 0.0, "b": 0.0})


@pytest.fixture
def all_is_costly(monkeypatch):
    monkeypatch.setattr(escalation, "_WORK_TO_TRY_LAPLACE", 0)


def test_resampling_repairs_what_it_can(skewed):
    rough = quietly(skewed, "laplace")
    better = rough.refine()
    assert (rough.verdict.level, better.verdict.level) == ("bad", "good")
    assert better.route == ("laplace", "importance resampling")
    # The draws repeat, and stand for 3,000 independent ones.
    assert better.draws["x"].mean() == pytest.approx(1.5, abs=4.5 * np.sqrt(1.5 / 3000))
    assert better.draws["x"].std() == pytest.approx(1.5**0.5, rel=4.5 * np.sqrt(1.5 / 3000))
    assert better.log_evidence == pytest.approx(special.gammaln(1.5), abs=0.03)
    assert better.refine() is better


def test_chains_repair_the_rest_and_the_route_is_kept(assert_moments, tmp_path):
    model = ridge(0.999)
    rough = quietly(model, "vi", seed=3)
    better = rough.refine()
    assert (better.route, better.method, better.verdict.level) == (("vi", "nuts"), "nuts", "good")
    assert_moments(better.draws["b"], 0, 1)
    assert "by nuts, as vi did not pass" in better.verdict.reasons[-1]

    better.save(tmp_path / "better.nc")
    loaded, namespace = cb.load(tmp_path / "better.nc"), {"cb": cb, "model": model}
    assert (loaded.route, loaded.verdict) == (better.route, better.verdict)
    with pytest.warns(cb.CrediblyWarning):
        exec(in_python(loaded._result, None).splitlines()[-1], namespace)
    np.testing.assert_array_equal(namespace["post"].draws["a"], better.draws["a"])

    rough.save(tmp_path / "rough.nc")
    assert str(cb.load(tmp_path / "rough.nc")) == str(rough)
    assert cb.load(tmp_path / "rough.nc", model).refine().verdict.level == "good"
    with pytest.raises(cb.InputError, match="needs the model"):
        cb.load(tmp_path / "rough.nc").refine()


@pytest.mark.parametrize(
    ("method", "options", "route"),
    [
        ("laplace", {"check": False}, ("laplace",)),
        ("map", {}, ("map", "nuts")),
        ("nuts", {"draws": 20}, ("nuts", "nuts")),
    ],
)
def test_any_posterior_can_be_refined(method, options, route):
    better = quietly(ridge(0.9), method, **options).refine()
    assert (better.route, better.verdict.level) == (route, "good")


def test_a_cheap_model_goes_straight_to_nuts(skewed):
    auto, nuts = cb.fit(skewed), cb.fit(skewed, "nuts")
    assert (auto.route, auto.verdict) == (("nuts",), nuts.verdict)
    np.testing.assert_array_equal(auto.draws["x"], nuts.draws["x"])


@pytest.mark.usefixtures("all_is_costly")
def test_a_costly_model_escalates_only_as_far_as_it_must(skewed):
    assert cb.fit(ridge(0.9)).route == ("laplace",)
    assert cb.fit(skewed).route == ("laplace", "importance resampling")
    flat_top = cb.from_density(lambda p: -(p["x"] ** 4), {"x": 0.5})
    assert cb.fit(flat_top).route[:2] == ("laplace", "nuts")
    assert cb.fit(ridge(0.9), chains=2).route == ("nuts",)


def test_a_spent_budget_returns_what_there_is_and_says_so(skewed):
    with pytest.warns(cb.CrediblyWarning, match="budget of 1e-06 s ran out"):
        post = cb.fit(skewed, budget=1e-6)
    assert (post.method, post.verdict.level) == ("laplace", "doubtful")
    assert cb.fit(skewed, budget=600).verdict == cb.fit(skewed).verdict
    for wrong in ({"budget": -1}, {"budget": 5, "chains": 2}, {"budget": 5, "method": "nuts"}):
        with pytest.raises(cb.InputError, match="budget"):
            cb.fit(skewed, **wrong)


def test_a_budget_that_ends_amid_sampling_keeps_the_draws(skewed, monkeypatch):
    monkeypatch.setattr(escalation, "monotonic", iter(range(1000)).__next__)  # a second a stage
    for budget in range(5, 20):
        if (post := quietly(skewed, budget=budget)).method == "nuts":
            break
    assert post.draws["x"].shape == (4, 250)
    assert "ran out" in post.verdict.reasons[-1]


@pytest.mark.parametrize("method", ["laplace", "pathfinder", "vi", "svgd"])
def test_the_seed_alone_decides(method, skewed):
    first, again, other = (quietly(skewed, method, seed=seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.draws["x"], again.draws["x"])
    assert first.verdict == again.verdict
    assert not np.array_equal(first.draws["x"], other.draws["x"])


def test_repair_remembers_a_mode_that_was_hard_to_find():
    def log_density(p):
        narrow = -jnp.sum((p["x"] - 7) ** 2) / 0.08 - 2 * np.log(0.2)
        return jnp.logaddexp(-jnp.sum(p["x"] ** 2) / 2, narrow)

    rough = quietly(cb.from_density(log_density, {"x": np.zeros(2)}), "laplace", seed=29)
    assert "never visit" in str(rough.verdict)
    repaired = rough.refine()
    assert repaired.route == ("laplace", "nuts", "smc")
    # Each mode holds half of the mass: four standard errors at the least ESS that passes.
    assert (repaired.draws["x"][..., 0] > 5).mean() == pytest.approx(0.5, abs=4 * 0.5 / 400**0.5)


def test_code_with_no_gradient_is_repaired_by_vi():
    model = cb.from_density(lambda p: -abs(p["x"]), {"x": 0.3}, jittable=False)
    better = quietly(model, "laplace").refine()
    assert (better.route[:2], better.verdict.level) == (("laplace", "vi"), "good")


@pytest.mark.parametrize("near", [-10, pytest.param(0, marks=pytest.mark.slow)])
def test_auto_turns_to_particles_for_two_distant_modes(near):
    """Chains that start between the modes disagree; those that start in one leave it to scouts."""
    means = np.outer([near, near + 20], np.ones(10) / np.sqrt(10))

    def log_density(p):
        return jnp.logaddexp(*(np.log([0.3, 0.7]) - jnp.sum((p["x"] - means) ** 2, axis=1) / 2))

    posterior = cb.fit(cb.from_density(log_density, {"x": np.zeros(10)}))
    assert (posterior.route, posterior.verdict.level) == (("nuts", "smc"), "good")
    is_far = posterior.draws["x"].sum(axis=2) > means.sum() / 2
    assert is_far.mean() == pytest.approx(0.7, abs=0.05)
