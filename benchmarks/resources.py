"""The memory of a large fit, and the time of a second fit: `python -m benchmarks.resources`."""

import resource
import sys
import time

import jax
import numpy as np

import credibly as cb
from benchmarks import simulated


def timed_fit(model, **data):
    began = time.perf_counter()
    posterior = cb.fit(cb.from_numpyro(model, **data), draws=1000)
    return posterior, time.perf_counter() - began


def peak_gigabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def memory():
    y = np.random.default_rng(0).normal(0, 2**0.5, 10_000)
    posterior, seconds = timed_fit(simulated.many_means, y=y)
    peak = peak_gigabytes()
    draws = posterior.draws["mu"]
    error = np.abs(
        [(draws.mean((0, 1)) - y / 2) * 2**0.5, np.log(draws.std((0, 1)) * 2**0.5)]
    ).max()
    print(
        f"10,000 parameters: {seconds:.1f} s, {posterior.verdict.level}, error {error:.2f}; the "
        f"process peaks at {peak - draws.nbytes / 1e9:.2f} GB beyond the draws"
    )


def refit():
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, _, **__: events.append(name))
    for seed in range(2):
        events.clear()
        data = simulated.logistic_data(np.random.default_rng(seed))
        seconds = timed_fit(simulated.logistic, **data)[1]
        compilations = sum("backend_compile" in name for name in events)
        print(f"logistic, data set {seed + 1}: {seconds:.2f} s, {compilations} compilations")


if __name__ == "__main__":
    refit()
    memory()
