"""`"chees"` beside NumPyro's vectorised chains on one device: the smallest bulk ESS per second.

It needs only credibly's own dependencies, and a JAX that sees the card.
"""

import argparse
import json
import sys
import time

import jax
import numpy as np
import numpyro
from scipy.special import expit

from benchmarks import simulated, suite
from benchmarks.markdown import header, row
from benchmarks.monte_carlo.sides import compared, moments_of, side_by_side
from benchmarks.processes import once as in_a_process
from credibly import fit, from_numpyro
from credibly.trust.diagnostics import diagnose

DRAWS = 50


def load(name, rows):
    if name == "irt":
        return suite.load(name)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 100))
    return simulated.logistic, {"x": x, "y": rng.binomial(1, expit(x @ rng.normal(0, 0.1, 100)))}


def ours(model, data, chains, precision):
    posterior = fit(
        from_numpyro(model, **data), "chees", chains=chains, draws=DRAWS, precision=precision
    )
    return posterior.draws, posterior.verdict.level


def theirs(model, data, chains, precision):
    numpyro.enable_x64(precision == "float64")
    options = {"num_chains": chains, "chain_method": "vectorized", "progress_bar": False}
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(model), num_warmup=500, num_samples=DRAWS, **options
    )
    mcmc.run(jax.random.key(0), **data)
    return jax.device_get(mcmc.get_samples(group_by_chain=True)), None


def once(side, name, rows, chains, precision):
    model, data = load(name, int(rows))
    device = jax.devices()[0].device_kind  # starting the device is not timed
    began = time.perf_counter()
    draws, level = {"ours": ours, "theirs": theirs}[side](model, data, int(chains), precision)
    seconds = time.perf_counter() - began
    values = side_by_side(draws)
    found = diagnose(np.moveaxis(values, 2, 0).astype(float))
    return {
        "seconds": seconds,
        "ess": found.ess_bulk.min(),
        "level": level,
        "device": device,
    } | moments_of(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chains", default="1024")
    parser.add_argument("--rows", default="100000")
    options = parser.parse_args()
    header(
        "device",
        "model",
        "precision",
        "verdict",
        "credibly",
        "NumPyro",
        "ratio",
        "largest difference",
    )
    for name in ["logistic", *["irt"] * suite.FOLDER.is_dir()]:
        for precision in ("float32", "float64"):
            given = name, options.rows, options.chains, precision
            a, b = (in_a_process(__spec__.name, side, *given) for side in ("ours", "theirs"))
            row(a["device"], name, precision, *compared(a, b))


if __name__ == "__main__":
    print(json.dumps(once(*sys.argv[2:]))) if sys.argv[1:2] == ["--once"] else main()
