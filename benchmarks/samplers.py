"""One timed fit in this process: `python -m benchmarks.samplers SAMPLER MODEL SEED` prints JSON.

Each sampler is a function that does its imports and returns the function to time.
"""

import json
import sys
import time
from functools import partial

import jax
import numpy as np
import numpyro
from arviz_stats.base import array_stats

from benchmarks import simulated, suite

CHAINS, DRAWS = 4, 1000


def credibly_nuts(name, model, data):
    from credibly import fit, from_numpyro

    def run(seed):
        posterior = fit(from_numpyro(model, **data), chains=CHAINS, draws=DRAWS, seed=seed)
        return dict(posterior.draws), posterior.verdict.level

    return run


def one_device_per_chain():
    """What NumPyro's and BlackJAX's manuals advise for running chains on all cores."""
    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()


def numpyro_nuts(name, model, data):
    one_device_per_chain()

    def run(seed):
        kernel = numpyro.infer.NUTS(model)
        mcmc = numpyro.infer.MCMC(
            kernel, num_warmup=1000, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False
        )
        mcmc.run(jax.random.key(seed), **data)
        return jax.device_get(mcmc.get_samples(group_by_chain=True)), None

    return run


def blackjax_nuts(name, model, data):
    one_device_per_chain()  # first, as importing BlackJAX fixes the number of devices
    import blackjax

    def run(seed):
        start_keys, keys = jax.random.split(jax.random.key(seed), (2, CHAINS))
        info = numpyro.infer.util.initialize_model(start_keys, model, model_kwargs=data)

        def log_density(position):
            return -info.potential_fn(position)

        def chain(key, start):
            warm_key, key = jax.random.split(key)
            warmup = blackjax.window_adaptation(blackjax.nuts, log_density)
            (state, tuned), _ = warmup.run(warm_key, start, 1000)
            step = blackjax.nuts(log_density, **tuned).step

            def advance(state, key):
                state, _ = step(key, state)
                return state, info.postprocess_fn(state.position)

            return jax.lax.scan(advance, state, jax.random.split(key, DRAWS))[1]

        return jax.device_get(jax.pmap(chain)(keys, info.param_info.z)), None

    return run


def nutpie_nuts(name, model, data, *, low_rank):
    import numba  # noqa: F401  (imports are not timed)
    import nutpie
    import pytensor.link.numba.dispatch  # noqa: F401

    from benchmarks import suite_pymc

    def run(seed):
        trace = nutpie.sample(
            nutpie.compile_pymc_model(suite_pymc.build(name, data)),
            draws=DRAWS,
            chains=CHAINS,
            seed=seed,
            progress_bar=False,
            save_warmup=False,
            low_rank_modified_mass_matrix=low_rank,
        )
        return {key: value.values for key, value in trace.posterior.items()}, None

    return run


SAMPLERS = {
    "credibly": credibly_nuts,
    "numpyro": numpyro_nuts,
    "blackjax": blackjax_nuts,
    "nutpie": partial(nutpie_nuts, low_rank=False),
    "nutpie-lowrank": partial(nutpie_nuts, low_rank=True),
}


def measure(sampler, name, seed):
    in_suite = name in suite.SUITE
    run = SAMPLERS[sampler](name, *(suite if in_suite else simulated).load(name))
    return timed(run, seed, suite.reference(name) if in_suite else None)


def timed(run, seed, reference=None):
    """`run` returns draws `(chain, draw, ...)` by name, and a verdict's level."""
    began = time.perf_counter()
    draws, level = run(seed)
    seconds = time.perf_counter() - began

    bulk, tail, errors = [], [], []
    for key in reference or draws:
        values = np.reshape(draws[key], (*draws[key].shape[:2], -1))
        mean, sd = values.mean((0, 1)), values.std((0, 1))
        ess = partial(array_stats.ess, values[..., sd > 1e-9], chain_axis=0, draw_axis=1)
        bulk += list(ess(method="bulk"))
        tail += list(ess(method="tail", prob=(0.05, 0.95)))
        if reference:
            true_mean, true_sd = (np.ravel(reference[key][k]) for k in ("mean", "sd"))
            errors += [*np.abs(mean - true_mean) / true_sd, *np.abs(np.log(sd / true_sd))]
    error = max(errors, default=None)
    return {"seconds": seconds, "ess": min(bulk), "tail": min(tail), "error": error, "level": level}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
