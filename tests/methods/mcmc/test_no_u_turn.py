"""The kernel leaves a skewed target invariant (Gandy and Scott 2020), and stops where it should."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from credibly.methods.mcmc import no_u_turn
from credibly.methods.mcmc.kernel import Point, Stride, Uniforms
from credibly.methods.mcmc.no_u_turn import NoUTurn

pytestmark = pytest.mark.usefixtures("x64")

SHAPE, BEND, SPREAD = 0.7, 0.8, 0.5
PARTICLES, TRANSITIONS = 100_000, 4
LEVEL = 1e-4


@jax.value_and_grad
def skewed(x):
    """The log of a gamma variable, and a normal one whose mean bends with it."""
    return SHAPE * x[0] - jnp.exp(x[0]) - ((x[1] - BEND * jnp.sin(x[0])) / SPREAD) ** 2 / 2


def transitions(target, positions, normals, counters, stride):
    def one(position, normals, counter):
        log_density, gradient = target(position)
        start = Point(position, gradient, log_density)
        return NoUTurn(6).step(
            target, start, normals=normals, uniforms=Uniforms(counter), stride=stride
        )[:2]

    return jax.lax.map(lambda row: one(*row), (positions, normals, counters))


def p_value(rng, stride):
    """Of the hypothesis that exact draws are still exact after a few transitions."""
    first = np.log(rng.gamma(SHAPE, size=PARTICLES))
    start = positions = np.stack([first, rng.normal(BEND * np.sin(first), SPREAD)], axis=1)
    advance = jax.jit(lambda *arrays: transitions(skewed, *arrays, stride))
    for _ in range(TRANSITIONS):
        counters = rng.integers(2**64, size=PARTICLES, dtype=np.uint64)
        positions = advance(positions, rng.normal(size=start.shape), counters)[0].position
    first, second = np.asarray(positions).T
    assert (first != start[:, 0]).mean() > 0.8, "a kernel that stays put is invariant too"
    uniforms = [
        stats.gamma.cdf(np.exp(first), SHAPE),
        stats.norm.cdf(second, BEND * np.sin(first), SPREAD),
    ]
    folded = [2 * np.abs(u - 0.5) for u in uniforms]
    return 4 * min(stats.kstest(u, "uniform").pvalue for u in uniforms + folded)


@pytest.mark.parametrize(
    "stride",
    [
        pytest.param(Stride(0.25, 1, 63), id="short steps"),
        pytest.param(Stride(0.7, 1, 63), id="long steps, some diverging"),
        pytest.param(Stride(0.4, 7, 63), id="completed to a least length"),
        pytest.param(Stride(0.7, 7, 63), id="completed and diverging"),
        pytest.param(Stride(0.2, 1, 3), id="cut short"),
    ],
)
def test_the_target_is_invariant(rng, stride):
    assert p_value(rng, stride) > LEVEL


def looks_ahead_only(earlier, later):
    return (earlier.total + later.total) @ later.last <= 0


def squared(self, unbiased=Uniforms.next):
    uniform, rest = unbiased(self)
    return uniform**2, rest


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [(no_u_turn, "_is_turning", looks_ahead_only), (Uniforms, "next", squared)],
)
def test_the_invariance_test_catches_a_broken_kernel(rng, monkeypatch, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    assert p_value(rng, Stride(0.4, 1, 63)) < LEVEL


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
