import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.spatial.distance import cdist

import credibly as cb
from credibly.methods.numerics import numerics
from credibly.methods.stein import Scored, Stein
from credibly.methods.target import Target

METHODS = ("support_points", "wasserstein", "stein_thinning", "stein_points")


def program():
    x = numpyro.sample("x", dist.Normal(np.array([5.0, -1.0]), np.array([100.0, 0.1])))
    numpyro.deterministic("sum", x.sum() + numpyro.sample("s", dist.LogNormal(0, 0.3)))


@pytest.fixture(scope="module")
def model():
    return cb.from_numpyro(program)


@pytest.fixture(scope="module")
def post(model):
    return cb.fit(model, "nuts", draws=500, check=False)


def standard(post, points=None):
    def table(arrays):
        return np.column_stack(
            [np.reshape(arrays["x"], (-1, 2)), *(np.ravel(arrays[k]) for k in ("s", "sum"))]
        )

    draws = table(post.draws)
    return (table(points or post.draws) - draws.mean(axis=0)) / draws.std(axis=0)


@pytest.mark.parametrize("method", METHODS)
def test_the_points_are_valid_and_have_the_means_better_than_random_draws(method, post):
    found = post.compress(50, method)
    assert {k: v.shape for k, v in found.points.items()} == {"x": (50, 2), "s": (50,), "sum": (50,)}
    assert found.weights.sum() == pytest.approx(1)
    np.testing.assert_allclose(found.points["sum"], found.points["x"].sum(1) + found.points["s"])
    assert np.sqrt(np.mean((found.weights @ standard(post, found.points)) ** 2)) < 0.5 / np.sqrt(50)
    is_drawn = np.isin(found.points["s"], post.draws["s"]).all()
    assert is_drawn == (method in ("support_points", "stein_thinning"))
    assert post.compress(50, method).discrepancy == found.discrepancy


def test_the_discrepancies_are_their_definitions_and_beat_random_draws(post, rng):
    draws = standard(post)

    def energy(points):
        return (
            2 * cdist(points, draws).mean()
            - cdist(points, points).mean()
            - cdist(draws, draws).mean()
        )

    def transport(points):
        return np.sqrt((cdist(points, draws).min(axis=0) ** 2).mean())

    for method, definition in (("support_points", energy), ("wasserstein", transport)):
        found = post.compress(50, method)
        assert found.discrepancy == pytest.approx(
            definition(standard(post, found.points)), rel=1e-3
        )
        assert found.discrepancy < min(definition(rng.permutation(draws)[:50]) for _ in range(5))


def test_steins_discrepancy_is_its_definition_and_beats_random_draws(model, post, rng):
    with numerics():
        stein = Stein(Target(model), np.concatenate(post._result.origin.positions), rng)

        def base(x, y):
            return (1 + jnp.sum((x - y) ** 2) / 6) ** -0.5

        def kernel(x, u, y, v):
            mixed = jnp.trace(jax.jacfwd(jax.grad(base), 1)(x, y))
            return (
                mixed + jax.grad(base)(x, y) @ v + jax.grad(base, 1)(x, y) @ u + base(x, y) * u @ v
            )

        some = Scored(*rng.normal(size=(2, 4, 3)))
        pairs = jax.jit(jax.vmap(jax.vmap(kernel, (0, 0, None, None)), (None, None, 0, 0)))
        assert stein.discrepancy(some) ** 2 == pytest.approx(float(pairs(*some, *some).mean()))
        random = min(stein.discrepancy(stein.draws.part(rng.choice(2000, 50))) for _ in range(5))
    thinned, moved = (post.compress(50, method).discrepancy for method in METHODS[2:])
    assert moved < thinned < random


def test_two_points_quantise_a_normal_as_lloyd_found():
    model = cb.from_density(lambda p: -(p["x"] ** 2) / 2, {"x": 0.0})
    post = cb.fit(model, "laplace", draws=100_000, check=False)
    tracemalloc.start()
    found = [post.compress(2, method) for method in METHODS[:2]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000**2 * 8 / 100
    assert np.sort(found[0].points["x"]) == pytest.approx(
        [-0.674, 0.674], abs=0.03
    )  # the quartiles
    assert np.sort(found[1].points["x"]) == pytest.approx([-0.798, 0.798], abs=0.03)
    assert found[1].discrepancy == pytest.approx(np.sqrt(1 - 2 / np.pi), abs=0.01)


def test_a_resumed_run_can_be_thinned(model, tmp_path):
    for _ in range(2):
        post = cb.fit(model, "nuts", draws=500, check=False, checkpoint=tmp_path / "run")
    means = standard(post, post.compress(50, "stein_thinning").points).mean(axis=0)
    assert np.sqrt(np.mean(means**2)) < 0.5 / np.sqrt(50)


def test_what_cannot_be_done_is_named(model, post, tmp_path):
    post.save(tmp_path / "post.nc")
    loaded = cb.load(tmp_path / "post.nc", model)
    assert loaded.compress(5).discrepancy == post.compress(5).discrepancy
    for call, message in (
        (lambda: loaded.compress(5, "stein_thinning"), "Compress before saving"),
        (lambda: post.compress(5, "stein"), "Did you mean"),
        (lambda: post.compress(2001), "from 1 to 2,000"),
    ):
        with pytest.raises(cb.InputError, match=message):
            call()
