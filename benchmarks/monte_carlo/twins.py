"""BlackJAX's twin of each kernel, tuned as its manual advises, or else by the usual rule.

Each takes a flat log density, starts and keys, and returns positions `(chain, draw, size)`.
"""

import blackjax
import jax
import jax.numpy as jnp
import optax
from blackjax.adaptation.step_size import dual_averaging_adaptation

WARM_UP, DRAWS = 1000, 1000
HMC_STEPS, LANGEVIN_STEPS, WALK_STEPS, LOCKSTEP_DRAWS = 10, 10, 50, 50


def _chain(step, state, key, draws, thinning=1, position=lambda state: state.position):
    def draw(state, keys):
        state = jax.lax.scan(lambda state, key: (step(key, state)[0], None), state, keys)[0]
        return state, position(state)

    return jax.lax.scan(draw, state, jax.random.split(key, (draws, thinning)))


def _averaged(kernel_of, state, key, accept, steps):
    """The state and the step size after dual averaging."""
    first, update, final = dual_averaging_adaptation(accept)

    def advance(carry, key):
        state, tuning = carry
        state, info = kernel_of(jnp.exp(tuning.log_step_size)).step(key, state)
        return (state, update(tuning, info.acceptance_rate)), None

    state, tuning = jax.lax.scan(advance, (state, first(0.01)), jax.random.split(key, steps))[0]
    return state, final(tuning)


def _on_all_cores(chain):
    return lambda log_density, starts, keys: jax.pmap(
        lambda x, key: chain(log_density, x, *jax.random.split(key))
    )(starts, keys)


@_on_all_cores
def hmc(log_density, start, warm_key, key):
    """Trajectories vary in length, as those of a fixed one can return to their starts."""
    warmup = blackjax.window_adaptation(blackjax.hmc, log_density, num_integration_steps=HMC_STEPS)
    (state, tuned), _ = warmup.run(warm_key, start, WARM_UP)
    varied = blackjax.dhmc(log_density, tuned["step_size"], tuned["inverse_mass_matrix"])
    for_lengths, key = jax.random.split(key)
    return _chain(varied.step, varied.init(state.position, for_lengths), key, DRAWS)[1]


def _tuned_langevin(log_density, start, key, accept):
    state = blackjax.mala.init(start, log_density)
    return _averaged(lambda size: blackjax.mala(log_density, size), state, key, accept, 2 * WARM_UP)


@_on_all_cores
def mala(log_density, start, warm_key, key):
    state, size = _tuned_langevin(log_density, start, warm_key, 0.574)
    return _chain(blackjax.mala(log_density, size).step, state, key, DRAWS, LANGEVIN_STEPS)[1]


@_on_all_cores
def ula(log_density, start, warm_key, key):
    """SGLD on all rows, with steps that MALA would accept nine times in ten."""
    state, size = _tuned_langevin(log_density, start, warm_key, 0.9)
    sgld = blackjax.sgld(lambda x, _: jax.grad(log_density)(x))

    def step(key, x):
        return sgld.step(key, x, None, size), None

    return _chain(step, state.position, key, DRAWS, 2 * LANGEVIN_STEPS, lambda x: x)[1]


@_on_all_cores
def metropolis(log_density, start, warm_key, key):
    """A pilot run gives the covariance, which is then scaled by 2.38 over the root of the size."""
    keys = jax.random.split(warm_key)

    def walk(sigma):
        return blackjax.normal_random_walk(log_density, sigma)

    state, sigma = _averaged(walk, walk(1.0).init(start), keys[0], 0.234, 5 * WARM_UP)
    state, pilot = _chain(walk(sigma).step, state, keys[1], WARM_UP, WALK_STEPS // 2)
    root = jnp.linalg.cholesky(jnp.cov(pilot.T)) * 2.38 / len(start) ** 0.5
    return _chain(walk(root).step, state, key, DRAWS, WALK_STEPS)[1]


def chees(log_density, starts, keys):
    warmup = blackjax.chees_adaptation(log_density, len(starts), mass_matrix_estimation="diagonal")
    warm_key, key = jax.random.split(keys[0])
    (states, tuned), _ = warmup.run(warm_key, starts, 0.1, optax.adam(0.025), WARM_UP)
    step = blackjax.dhmc(log_density, **tuned).step
    chain = jax.vmap(lambda state, key: _chain(step, state, key, LOCKSTEP_DRAWS)[1])
    return jax.jit(chain)(states, jax.random.split(key, len(starts)))


def gibbs(log_density, draw_labels, starts, keys):
    """Labels from a conditional that is written out, and the rest by NUTS tuned on their sum."""

    def chain(start, key):
        warm_key, key = jax.random.split(key)
        (state, tuned), _ = blackjax.window_adaptation(blackjax.nuts, log_density).run(
            warm_key, start, WARM_UP
        )

        def step(key, x):
            keys = jax.random.split(key)
            labels = draw_labels(keys[0], x)
            nuts = blackjax.nuts(lambda x: log_density(x, labels), **tuned)
            return nuts.step(keys[1], nuts.init(x))[0].position, None

        return _chain(step, state.position, key, DRAWS, 1, lambda x: x)[1]

    return jax.pmap(chain)(starts, keys)
