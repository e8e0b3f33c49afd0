"""The evidence of the Pima regression: `python -m benchmarks.monte_carlo.evidence`.

Each tool's first run is timed from before its imports, and
its error is the root mean square over that run and the next.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.markdown import header, row
from benchmarks.processes import once

DATA = Path(os.environ.get("CREDIBLY_DATA", "../shared/data"))
LOG_EVIDENCE = -392.87
PRIOR_SDS = np.array([20.0, *[5.0] * 8])
PARTICLES, RUNS = 2000, 2


def pima():
    table = np.loadtxt(DATA / "pima" / "pima.csv", delimiter=",", skiprows=1)
    x, y = table[:, :-1], table[:, -1]
    return np.column_stack([np.ones(len(x)), (x - x.mean(axis=0)) / x.std(axis=0) / 2]), y


def with_credibly(x, y):
    import jax
    import numpyro.distributions as dist

    import credibly as cb

    model = cb.from_likelihood(
        lambda p, d: jax.nn.log_sigmoid((2 * d["y"] - 1) * (d["x"] @ p["b"])),
        {"b": dist.Normal(0, PRIOR_SDS)},
        {"x": x, "y": y},
    )
    return lambda seed: cb.fit(model, "smc", seed=seed).log_evidence


def with_blackjax(x, y):
    """Adaptive tempering, with a random walk that is tuned to the particles at every step."""
    import blackjax
    import jax
    import jax.numpy as jnp
    from blackjax.smc import extend_params, resampling

    jax.config.update("jax_enable_x64", True)
    walk, size = blackjax.mcmc.random_walk.build_additive_step(), len(PRIOR_SDS)

    def move(key, state, log_density, root):
        return walk(key, state, log_density, blackjax.mcmc.random_walk.normal(root))

    @jax.jit
    def step(key, state):
        covariance = jnp.cov(state.particles.T, aweights=state.weights)
        return blackjax.adaptive_tempered_smc(
            lambda b: jax.scipy.stats.norm.logpdf(b, 0, PRIOR_SDS).sum(),
            lambda b: jax.nn.log_sigmoid((2 * y - 1) * (x @ b)).sum(),
            move,
            blackjax.mcmc.random_walk.init,
            extend_params({"root": jnp.linalg.cholesky(covariance * 2.38**2 / size)}),
            resampling.systematic,
            target_ess=0.5,
            num_mcmc_steps=20,
        ).step(key, state)

    def run(seed):
        keys = iter(jax.random.split(jax.random.key(seed), 200))
        state = blackjax.smc.tempered.init(
            PRIOR_SDS * jax.random.normal(next(keys), (PARTICLES, size))
        )
        total = 0.0
        while state.tempering_param < 1:
            state, info = step(next(keys), state)
            total += float(info.log_likelihood_increment)
        return total

    return run


def with_pymc(x, y):
    """Its defaults: 2,000 particles in a chain for each core, and a kernel that tunes itself."""
    import pymc as pm
    from scipy.special import logsumexp

    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, PRIOR_SDS), observed=y)

    def run(seed):
        options = {"progressbar": False, "compute_convergence_checks": False}
        trace = pm.sample_smc(
            PARTICLES, model=model, random_seed=seed, return_inferencedata=False, **options
        )
        chains = [stages[-1] for stages in trace.report.log_marginal_likelihood]
        return float(logsumexp(chains) - np.log(len(chains)))

    return run


TOOLS = {"credibly": with_credibly, "BlackJAX": with_blackjax, "PyMC": with_pymc}


def measure(tool, runs=RUNS):
    began = time.perf_counter()
    run = TOOLS[tool](*pima())
    found, seconds = [run(0)], time.perf_counter() - began
    return {"seconds": seconds, "found": found + [run(seed) for seed in range(1, int(runs))]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has peers.txt installed")
    peers = parser.parse_args().peers
    header("tool", "log evidence", "error", "from cold")
    for tool in TOOLS:
        measured = once(__spec__.name, tool, python=sys.executable if tool == "credibly" else peers)
        found = np.array(measured["found"])
        error = np.sqrt(np.mean((found - LOG_EVIDENCE) ** 2))
        row(tool, f"{found.mean():.2f}", f"{error:.3f}", f"{measured['seconds']:.1f} s")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main()
