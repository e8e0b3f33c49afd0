"""Each kernel beside its BlackJAX twin: the smallest bulk ESS per second, from cold."""

import argparse
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree

from benchmarks import simulated
from benchmarks.markdown import header, row
from benchmarks.monte_carlo.sides import compared, moments_of, side_by_side
from benchmarks.processes import once as in_a_process
from benchmarks.samplers import CHAINS, DRAWS, one_device_per_chain, timed

METHODS = ("hmc", "mala", "ula", "metropolis", "chees", "gibbs")
MODELS = ("logistic", "robust")
IN_LOCKSTEP = {"chains": 128, "draws": 50}


def mixture(y, labels=None, summed=False):
    share = numpyro.sample("share", dist.Beta(2, 2))
    low, gap = numpyro.sample("low", dist.Normal(0, 3)), numpyro.sample("gap", dist.Gamma(4, 1))
    means = numpyro.deterministic("means", jnp.stack([low, low + gap]))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    weights = dist.Categorical(jnp.stack([share, 1 - share]))
    with numpyro.plate("row", len(y)):
        if summed:
            numpyro.sample("y", dist.MixtureSameFamily(weights, dist.Normal(means, sigma)), obs=y)
        else:
            labels = numpyro.sample("labels", weights, obs=labels)
            numpyro.sample("y", dist.Normal(means[labels], sigma), obs=y)


def load(name):
    if name != "mixture":
        return simulated.load(name)
    rng = np.random.default_rng(0)
    return mixture, {"y": rng.normal(rng.choice([-2, 2], 500, p=[0.3, 0.7]))}


def ours(method, model, data):
    from credibly import fit, from_numpyro

    def run(seed):
        options = IN_LOCKSTEP if method == "chees" else {"chains": CHAINS, "draws": DRAWS}
        posterior = fit(from_numpyro(model, **data), method, seed=seed, **options)
        return {k: v for k, v in posterior.draws.items() if k != "labels"}, posterior.verdict.level

    return run


def theirs(method, model, data):
    one_device_per_chain()
    from benchmarks.monte_carlo import twins

    def run(seed):
        chains = IN_LOCKSTEP["chains"] if method == "chees" else CHAINS
        start_keys, keys = jax.random.split(jax.random.key(seed), (2, chains))
        arguments = data | ({"summed": True} if method == "gibbs" else {})
        info = numpyro.infer.util.initialize_model(start_keys, model, model_kwargs=arguments)
        unravel = ravel_pytree(jax.tree.map(lambda x: x[0], info.param_info.z))[1]
        starts = jax.vmap(lambda z: ravel_pytree(z)[0])(info.param_info.z)

        def natural(x):
            return info.postprocess_fn(unravel(x))

        def log_density(x, labels=None):
            given = arguments if labels is None else data | {"labels": labels}
            return -numpyro.infer.util.potential_energy(model, (), given, unravel(x))

        def draw_labels(key, x):
            p = natural(x)
            fits = dist.Normal(p["means"], p["sigma"]).log_prob(data["y"][:, None])
            return jax.random.categorical(
                key, fits + jnp.log(jnp.stack([p["share"], 1 - p["share"]]))
            )

        extra = [draw_labels] * (method == "gibbs")
        positions = getattr(twins, method)(log_density, *extra, starts, keys)
        return jax.device_get(jax.jit(jax.vmap(jax.vmap(natural)))(np.asarray(positions))), None

    return run


def once(side, method, name):
    moments = {}

    def keeping_moments(seed):
        draws, level = run(seed)
        moments.update(draws)
        return draws, level

    run = {"ours": ours, "theirs": theirs}[side](method, *load(name))
    record = timed(keeping_moments, 0)
    return record | moments_of(side_by_side(moments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    options = parser.parse_args()
    header("method", "model", "verdict", "credibly", "BlackJAX", "ratio", "largest difference")
    for method in options.methods:
        for name in ["mixture"] if method == "gibbs" else MODELS:
            a = in_a_process(__spec__.name, "ours", method, name)
            b = in_a_process(__spec__.name, "theirs", method, name, python=options.peers)
            row(method, name, *compared(a, b))


if __name__ == "__main__":
    print(json.dumps(once(*sys.argv[2:]))) if sys.argv[1:2] == ["--once"] else main()
