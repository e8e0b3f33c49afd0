"""The kernel stops where it should, and its random numbers are right."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from credibly.methods.mcmc.kernel import Point, Stride, Uniforms
from credibly.methods.mcmc.no_u_turn import NoUTurn

pytestmark = pytest.mark.usefixtures("x64")


def transitions(target, positions, normals, counters, stride):
    def one(position, normals, counter):
        log_density, gradient = target(position)
        start = Point(position, gradient, log_density)
        return NoUTurn(6).step(
            target, start, normals=normals, uniforms=Uniforms(counter), stride=stride
        )[:2]

    return jax.lax.map(lambda row: one(*row), (positions, normals, counters))


def steps_by_definition(position, momentum, precision, step_size, *, across_seams):
    """The first leaf to end a subtree with a U-turn, on an orbit that only runs forwards."""
    momenta = [momentum]
    for leaf in range(1, 64):
        momentum = momentum - step_size / 2 * precision * position
        position = position + step_size * momentum
        momentum = momentum - step_size / 2 * precision * position
        momenta.append(momentum)
        for half in (h for h in (1, 2, 4, 8, 16, 32) if (leaf + 1) % (2 * h) == 0):
            tree = np.array(momenta[-2 * half :])
            spans = [tree, tree[: half + 1], tree[half - 1 :]] if across_seams else [tree]
            if any((span[[0, -1]] @ span.sum(axis=0)).min() <= 0 for span in spans):
                return leaf
    return 63


def test_trajectories_end_by_stans_three_criteria(rng, monkeypatch):
    monkeypatch.setattr(Uniforms, "next", lambda self: (jnp.float64(0.25), self))
    precision, step_size = np.array([1.0, 1.1, 0.9, 2.0, 0.3]), 0.38
    positions, normals = rng.normal(size=(2, 500, 5))
    target = jax.value_and_grad(lambda x: -precision @ x**2 / 2)
    stride = Stride(step_size, 1, 63)
    found = transitions(target, positions, normals, np.zeros(500, np.uint64), stride)[1].n_steps
    with_seams, without = (
        [
            steps_by_definition(*start, precision, step_size, across_seams=across_seams)
            for start in zip(positions, normals, strict=True)
        ]
        for across_seams in (True, False)
    )
    assert with_seams != without, "the seams should matter on this target"
    assert found.tolist() == with_seams


def test_uniforms_are_splitmix64():
    # The generator's first three outputs from the seed 0.
    expected = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    stream = Uniforms(jnp.uint64(0))
    for bits in expected:
        uniform, stream = stream.next()
        assert uniform == (bits >> 11) / 2**53


def test_many_uniforms_at_once_are_the_same_stream():
    together, rest = Uniforms(jnp.uint64(2**64 - 5)).take(3)
    stream = Uniforms(jnp.uint64(2**64 - 5))
    for uniform in together:
        expected, stream = stream.next()
        assert float(uniform) == pytest.approx(float(expected), abs=1e-15)
    assert rest == stream


def test_normals_are_normal_and_independent():
    normals = np.asarray(Uniforms(jnp.uint64(7)).normals(40_001)[0])
    assert stats.kstest(normals, "norm").pvalue > 1e-3
    assert stats.kstest(normals[:20_000] ** 2 + normals[20_001:] ** 2, "chi2", (2,)).pvalue > 1e-3
