import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.results.result import Result
from credibly.verdict import Verdict

DRAWS = np.linspace(-5, 5, 1000).reshape(2, 500)


def posterior(simulate, observed=0.0, **options):
    model = cb.from_simulator(simulate, {"a": dist.Normal()}, observed, **options)
    return cb.Posterior(Result("abc", {"a": DRAWS}), Verdict("unchecked", ("",)), model)


@pytest.mark.parametrize(
    ("noise", "jittable"),
    [(lambda rng: rng.normal(size=3), False), (lambda key: jax.random.normal(key, (3,)), True)],
)
def test_each_data_set_is_made_at_its_draw_with_noise_of_its_own(noise, jittable):
    post = posterior(lambda p, rng: {"y": p["a"] + noise(rng)}, np.zeros(3), jittable=jittable)
    errors = post.predict()["y"] - DRAWS[..., None]
    assert len(np.unique(errors)) == errors.size == 3000
    assert errors.std() == pytest.approx(1, abs=4 / np.sqrt(2 * errors.size))
    np.testing.assert_array_equal(post.predict()["y"] - DRAWS[..., None], errors)
    assert repr(post._model) == "<simulator of a, compared by 3 numbers of the data>"


def test_a_failure_is_nan_and_a_reused_array_is_copied():
    reused = np.zeros(2)

    def simulate(p, rng):
        reused[:] = p["a"]
        return None if p["a"] > 4 else reused if p["a"] > -4 else 1 / 0

    with pytest.warns(cb.CrediblyWarning, match="200 of 1,000 .* raised ZeroDivisionError"):
        found = posterior(simulate).predict()
    np.testing.assert_array_equal(found[..., 1], np.where(abs(DRAWS) < 4, DRAWS, np.nan))


@pytest.mark.parametrize(
    ("simulate", "options", "message"),
    [
        (lambda p, rng: np.zeros(1 + (p["a"] > 0)), {}, r"one shape, .* \(1,\) and \(2,\)"),
        (lambda p, rng: "ACGT", {}, "an array of numbers"),
        (lambda p, rng: None, {}, "Every simulation failed"),
        (lambda p, rng: 0.0, {"kind": "mean"}, "only whole data sets"),
        (lambda p, rng: 0.0, {"new_data": {}}, "only whole data sets"),
    ],
)
def test_what_cannot_be_predicted_is_named(simulate, options, message):
    with pytest.raises(cb.InputError, match=message):
        posterior(simulate).predict(**options)
