"""The parameters of a state-space model, and the paths that carry their uncertainty."""

import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb
from benchmarks.intractable import nile
from credibly.compiler.xla import suits_one_kernel
from credibly.methods.numerics import numerics
from credibly.methods.target import Target
from credibly.statespace import LinearGaussian, StateSpace
from tests.statespace.joint import assert_normal, conditioned

Y = np.array([0.3, 1.2, np.nan, 2.0, 1.1, -0.4, 0.2, 1.5])
PRIOR = {"gain": dist.Normal(1, 0.3)}


def linear(p):
    return LinearGaussian(0.8, 1, p["gain"], 0.25, 0, 1)


def general(p):
    return StateSpace(
        dist.Normal(0, 1),
        lambda x, t: dist.Normal(0.8 * x, 1),
        lambda x, t: dist.Normal(p["gain"] * x, 0.5),
    )


@pytest.fixture(scope="module")
def on_the_nile():
    return cb.fit(nile.model())


def test_nuts_finds_the_variances_of_the_nile(on_the_nile, assert_moments):
    assert (on_the_nile.method, on_the_nile.verdict.level) == ("nuts", "good")
    for name, (mean, sd) in nile.truth().items():
        assert_moments(on_the_nile.draws[name], mean, sd)


def test_the_sampler_is_one_kernel_however_long_the_series():
    long = cb.from_state_space(linear, PRIOR, np.tile(Y, 10_000))
    with numerics():
        assert Target(long).work > 1e7
        assert suits_one_kernel(Target(long).gradient)
        assert suits_one_kernel(Target(nile.model()).gradient)
        assert not suits_one_kernel(Target(long).gradient, other_work=1e7)


@pytest.mark.slow
def test_a_fit_is_saved_loaded_and_reported(on_the_nile, tmp_path):
    on_the_nile.save(tmp_path / "post.nc")
    loaded = cb.load(tmp_path / "post.nc", nile.model())
    assert (loaded.predict(2) == on_the_nile.predict(2)).all()
    loaded.report(tmp_path / "page.html")
    assert "level_variance" in (tmp_path / "page.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pseudo_marginal", "vi"])
def test_a_particle_filter_gives_the_same_posterior(method, assert_moments):
    gains = np.linspace(-0.5, 2.5, 121)
    logs = [conditioned(linear({"gain": g}), Y[:, None])[2] - (g - 1) ** 2 / 0.18 for g in gains]
    weights = np.exp(logs) / np.exp(logs).sum()
    mean = weights @ gains
    sd = np.sqrt(weights @ (gains - mean) ** 2)
    post = cb.fit(cb.from_state_space(general, PRIOR, Y), "auto" if method != "vi" else method)
    assert (post.method, post.verdict.level) == (method, "good")
    draws = post.draws["gain"]
    if method == "vi":
        assert max(abs(draws.mean() - mean) / sd, abs(np.log(draws.std() / sd))) < 0.15
    else:
        assert_moments(draws, mean, sd)


@pytest.mark.parametrize(
    ("build", "steps", "states", "mean"),
    [
        (linear, 0, True, False),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (linear, 3, False, False),
                (general, 0, False, True),
                (general, 3, False, False),
            ]
        ),
    ],
)
def test_each_draw_has_a_path_of_its_own_parameters(build, steps, states, mean, rng):
    gains, times = np.tile([1.0, 2.0], 1000), len(Y) + steps
    request = {"states": states} | ({"steps": steps} if steps else {})
    found = cb.from_state_space(build, PRIOR, Y).predict({"gain": gains}, request, mean, rng)
    wanted = np.arange(len(Y) * bool(steps), times) + times * (not (states or mean))
    assert found.shape[:2] == (len(gains), len(wanted))
    for gain in (1.0, 2.0):
        centre, cov, _ = conditioned(linear({"gain": gain}), np.r_[Y, [np.nan] * steps][:, None])
        paths = found[gains == gain] / (gain if mean else 1)
        assert_normal(paths, centre[wanted], cov[np.ix_(wanted, wanted)])


def test_only_an_exact_likelihood_is_tempered():
    plain = cb.from_state_space(linear, PRIOR, Y)
    tempered = plain.tempered(0.5).tempered(0.6)
    assert (plain.power, tempered.power) == (1, 0.3)
    with numerics():
        found = Target(tempered).log_densities(np.array([[1.0], [1.6]]))
    first, second = (conditioned(linear({"gain": g}), Y[:, None])[2] for g in (1.0, 1.6))
    assert found[1] - found[0] == pytest.approx(0.3 * (second - first) - 2)
    with pytest.raises(cb.InputError, match="'pseudo_marginal' cannot fit"):
        cb.fit(tempered, "pseudo_marginal")
    with pytest.raises(cb.InputError, match="only estimated"):
        cb.from_state_space(general, PRIOR, Y).tempered(0.5)


@pytest.mark.slow
def test_a_variance_that_is_never_positive_is_named():
    def build(p):
        return LinearGaussian(1, p["q"] - 100, 1, 1, 0, 1)

    cb.from_state_space(build, {"q": dist.Normal(100, 10)}, Y)
    with pytest.raises(cb.InputError, match="transition_cov has the negative variance"):
        cb.from_state_space(build, {"q": dist.HalfNormal(1)}, Y)


def test_data_changed_in_place_are_noticed():
    model = cb.from_state_space(linear, PRIOR, y := Y.copy())
    before = model.checksum()
    y[0] += 1
    assert model.checksum() != before


def test_mistakes_are_named(on_the_nile):
    with pytest.raises(cb.InputError, match="build must return"):
        cb.from_state_space(lambda p: None, PRIOR, Y)
    with pytest.raises(cb.InputError, match="a row of y has size 1"):
        cb.from_state_space(linear, PRIOR, np.zeros((4, 2)))
    with pytest.raises(cb.InputError, match="JAX cannot trace"):
        cb.from_state_space(lambda p: linear({"gain": np.exp(p["gain"])}), PRIOR, Y)
    with pytest.raises(cb.InputError, match=r"These can: .*'pseudo_marginal'"):
        cb.fit(cb.from_state_space(general, PRIOR, Y), "nuts")
    for request, message in ((0, "steps must"), ({"step": 1}, "'steps'"), ([1], "number of steps")):
        with pytest.raises(cb.InputError, match=message):
            on_the_nile.predict(request)
