"""Resident memory over 200 fits in one process: `python -m benchmarks.endurance`.

Seven kinds of fit take turns, and each has a number of rows that no earlier one had.
"""

import argparse
import gc
import threading
import time
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import psutil
from jax.extend.backend import get_backend

import credibly as cb
from benchmarks import markdown

PRIOR = {"slope": dist.Normal(0.0, 2.0)}
REPORTS = 10


def logistic(x, y):
    slope = numpyro.sample("slope", PRIOR["slope"])
    numpyro.sample("y", dist.Bernoulli(logits=slope * x), obs=y)


def of_rows(params, data):
    return dist.Normal(params["slope"] * data["x"]).log_prob(data["y"])


def by_numpyro(data):
    return cb.fit(cb.from_numpyro(logistic, data["x"], 1.0 * (data["y"] > 0)))


def by_formula(data):
    return cb.fit(cb.from_formula("I(y > 0) ~ x", data, "bernoulli"), "laplace", check=False)


def by_structure(data):
    groups = np.arange(len(data["x"])) % 8
    return cb.fit(cb.from_formula("y ~ x + (1 | g)", data | {"g": groups}), "inla", check=False)


def by_particles(data):
    return cb.fit(cb.from_likelihood(of_rows, PRIOR, data), "smc")


def by_batches(data):
    return cb.fit(cb.from_likelihood(of_rows, PRIOR, data), "sgld", check=False)


def by_density(data):
    def log_density(params):
        return -jnp.sum((data["y"] - params["slope"] * data["x"]) ** 2) / 2

    return cb.fit(cb.from_density(log_density, {"slope": 0.0}), "vi", check=False)


def by_nodes(data):
    return cb.fit(
        cb.models.gaussian_mixture(data["y"] + 9 * (data["x"] > 0), 2), "cavi", check=False
    )


FITS = (by_numpyro, by_formula, by_structure, by_particles, by_batches, by_density, by_nodes)


def data_of(rows):
    x, noise = np.random.default_rng(rows).normal(size=(2, rows))
    return {"x": x, "y": x + noise}


def main(count):
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    markdown.header("fits", "resident, MB", "programs", "Python objects", "threads", "s")
    began, process = time.perf_counter(), psutil.Process()
    for done in range(1, count + 1):
        FITS[done % len(FITS)](data_of(100 + done))
        if done % max(count // REPORTS, 1) == 0:
            gc.collect()
            markdown.row(
                done,
                f"{process.memory_info().rss / 1e6:.0f}",
                len(get_backend().live_executables()),
                f"{len(gc.get_objects()):,}",
                threading.active_count(),
                f"{time.perf_counter() - began:.0f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=200)
    main(parser.parse_args().fits)
