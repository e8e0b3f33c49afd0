"""Every exact kernel leaves a skewed target invariant (Gandy and Scott 2020).

Exact draws must still be exact after a few transitions, and each kind of fault must show.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import credibly as cb
from credibly.methods.mcmc import hamiltonian, langevin, lockstep, no_u_turn
from credibly.methods.mcmc.discrete import Enumerated
from credibly.methods.mcmc.hamiltonian import Hamiltonian
from credibly.methods.mcmc.kernel import Point, Stride, Uniforms
from credibly.methods.mcmc.langevin import Langevin
from credibly.methods.mcmc.metric import Metric
from credibly.methods.mcmc.no_u_turn import NoUTurn
from credibly.methods.mcmc.random_walk import RandomWalk
from credibly.methods.mcmc.sweep import ByKernel, Turn
from credibly.methods.mcmc.user_moves import Conditional, Proposed
from credibly.methods.target import Target

pytestmark = pytest.mark.usefixtures("x64")

SHAPE, BEND, SPREAD = 0.7, 0.8, 0.5
PARTICLES, TRANSITIONS, LEVEL = 100_000, 4, 1e-4


def skewed():
    """A gamma variable, and a normal one whose mean bends with its logarithm."""
    size = numpyro.sample("size", dist.Gamma(SHAPE, 1))
    numpyro.sample("bent", dist.Normal(BEND * jnp.sin(jnp.log(size)), SPREAD))


def smallest_p_value(uniforms):
    both = [*uniforms, *(2 * np.abs(u - 0.5) for u in uniforms)]
    return len(both) * min(stats.kstest(u, "uniform").pvalue for u in both)


def after_transitions(advance, start):
    positions = start
    for _ in range(TRANSITIONS):
        positions = np.asarray(advance(positions))
    assert (positions != start).any(axis=1).mean() > 0.7, "staying put is invariant too"
    return positions


def p_value(rng, advance, particles=PARTICLES):
    first = np.log(rng.gamma(SHAPE, size=particles))
    start = np.stack([first, rng.normal(BEND * np.sin(first), SPREAD)], axis=1)
    first, second = after_transitions(advance, start).T
    return smallest_p_value(
        [
            stats.gamma.cdf(np.exp(first), SHAPE),
            stats.norm.cdf(second, BEND * np.sin(first), SPREAD),
        ]
    )


def for_each_particle(rng, step):
    program = jax.jit(lambda *arrays: jax.lax.map(lambda row: step(*row), arrays))

    def advance(positions):
        counters = rng.integers(2**64, size=len(positions), dtype=np.uint64)
        return program(positions, rng.normal(size=positions.shape), Uniforms(counters))

    return advance


@pytest.fixture
def target():
    return Target(cb.from_numpyro(skewed))


def by_kernel(rng, target, kernel, stride):
    def step(position, normals, uniforms):
        log_density, gradient = (density := target.gradient.bind())(position)
        start = Point(position, gradient, log_density)
        strides = Stride(*map(jnp.asarray, stride))
        return kernel.step(density, start, normals=normals, uniforms=uniforms, stride=strides)[0][0]

    return for_each_particle(rng, step)


def by_moves(rng, *moves):
    def step(position, normals, uniforms):
        for move in moves:
            operator = Metric.diagonal(np.full(len(move.columns), 0.8)).operator()
            functions = [graph.bind() for graph in move.graphs]
            stride = Stride(*map(jnp.asarray, (0.7, 1, 7)))
            turn = Turn(functions, None, operator, move.block_of(normals), stride)
            position, uniforms, *_ = move(position, uniforms, turn)
        return position

    return for_each_particle(rng, step)


def in_lockstep(rng, target):
    program = lockstep.Lockstep(target, PARTICLES, "float64")
    metric = Metric.from_root(np.array([[1.0, 0.3], [0.0, 0.6]]))
    return lambda at: program.fly(program.swarm_at(at, metric), metric, 0.7, 3, rng).swarm.positions


@pytest.mark.parametrize(
    ("kernel", "stride"),
    [
        pytest.param(NoUTurn(6), (0.25, 1, 63), id="nuts, short steps", marks=pytest.mark.slow),
        pytest.param(NoUTurn(6), (0.7, 1, 63), id="nuts, some diverging"),
        pytest.param(NoUTurn(6), (0.4, 7, 63), id="nuts, completed", marks=pytest.mark.slow),
        pytest.param(NoUTurn(6), (0.7, 7, 63), id="nuts, completed and diverging"),
        pytest.param(NoUTurn(6), (0.2, 1, 3), id="nuts, cut short", marks=pytest.mark.slow),
        pytest.param(Hamiltonian(), (0.6, 1, 63), id="hmc"),
        pytest.param(Hamiltonian(2), (0.6, 1, 2), id="hmc, set steps"),
        pytest.param(Langevin(), (0.7, 1, 2), id="mala"),
        pytest.param(RandomWalk(), (1.0, 1, 3), id="metropolis"),
    ],
)
def test_a_kernel_is_invariant(rng, target, kernel, stride):
    assert p_value(rng, by_kernel(rng, target, kernel, stride)) > LEVEL


def looks_ahead_only(earlier, later):
    return (earlier.total + later.total) @ later.last <= 0


def squared(self, unbiased=Uniforms.next):
    uniform, rest = unbiased(self)
    return uniform**2, rest


@pytest.mark.parametrize(
    ("kernel", "owner", "name", "fault"),
    [
        (NoUTurn(6), no_u_turn, "_is_turning", looks_ahead_only),
        (RandomWalk(), Uniforms, "next", squared),
        pytest.param(Langevin(), langevin, "_log_hastings", lambda *_: 0, id="no Hastings term"),
        (Hamiltonian(), hamiltonian, "_kinetic", lambda momentum: 0.0),
    ],
)
def test_a_broken_kernel_is_caught(rng, monkeypatch, target, kernel, owner, name, fault):
    monkeypatch.setattr(owner, name, fault)
    assert p_value(rng, by_kernel(rng, target, kernel, (0.4, 1, 15))) < LEVEL


def test_the_unadjusted_kernel_is_caught(rng, target):
    assert p_value(rng, by_kernel(rng, target, Langevin(adjusted=False), (0.4, 1, 3))) < LEVEL


def test_chains_in_lockstep_are_invariant(rng, target, monkeypatch):
    assert p_value(rng, in_lockstep(rng, target)) > LEVEL
    monkeypatch.setattr(lockstep, "_kinetic", lambda momenta: 0.0)
    assert p_value(rng, in_lockstep(rng, target)) < LEVEL


def test_kernels_on_blocks_are_invariant(rng, target):
    moves = ByKernel(target, ("bent",), RandomWalk()), ByKernel(target, ("size",), Langevin())
    assert p_value(rng, by_moves(rng, *moves)) > LEVEL


@pytest.mark.parametrize("has_hastings_term", [True, False])
def test_a_users_moves_are_invariant_only_with_the_hastings_term(rng, target, has_hastings_term):
    def scale(params, rng):
        log_factor = rng.normal()
        return {"size": params["size"] * np.exp(log_factor)}, log_factor * has_hastings_term

    def draw(params, rng):
        return rng.normal(BEND * np.sin(np.log(params["size"])), SPREAD)

    moves = Proposed(target, ("size",), scale), Conditional(target, ("bent",), draw)
    assert (p_value(rng, by_moves(rng, *moves), 1000) > LEVEL) == has_hastings_term


CHANCES, TRIALS = np.array([0.2, 0.7]), np.array([3, 6])
DISCRETE = {
    "all at once": (dist.Binomial(TRIALS, CHANCES), stats.binom(TRIALS, CHANCES)),
    "a window of many": (dist.Binomial(300 * TRIALS, CHANCES), stats.binom(300 * TRIALS, CHANCES)),
    "without limit": (dist.Poisson(40 * CHANCES), stats.poisson(40 * CHANCES)),
}


@pytest.mark.parametrize("is_joined", [False, True])
@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_draws_are_invariant(rng, name, is_joined):
    prior, truth = DISCRETE[name]

    def model():
        counts = numpyro.sample("counts", prior)
        numpyro.sample("noisy", dist.Normal(jnp.cumsum(counts) if is_joined else counts, 2))

    target = Target(cb.from_numpyro(model))
    lattice, move = target.model.layout.lattices["counts"], Enumerated(target, "counts")
    assert move._is_joint != is_joined

    def mean_of(counts):
        return counts.cumsum(axis=1) if is_joined else counts

    counts = truth.rvs((5000, 2), random_state=rng)
    free = lattice.free(counts + rng.uniform(size=counts.shape))
    start = np.hstack([free, rng.normal(mean_of(counts), 2)])
    free, noisy = np.split(after_transitions(by_moves(rng, move), start), 2, axis=1)
    moved, places = np.divmod(np.asarray(lattice.spread_out(free)[0]), 1)
    assert (moved != counts).any(axis=1).mean() > 0.5
    ranks = truth.cdf(moved - 1) + places * truth.pmf(moved)
    assert smallest_p_value([*ranks.T, *stats.norm.cdf(noisy, mean_of(moved), 2).T]) > LEVEL
