"""ABC on a Dask cluster of this machine: `python -m benchmarks.clusters.dask_simulator`.

It gives the efficiency of two workers against one, what a task costs, and what follows from that on
paper for 64 workers. The scheduler runs in the calling process, and shares the cores with the rest.
"""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from math import ceil

import numpy as np
import numpyro.distributions as dist
from distributed import Client, LocalCluster

import credibly as cb
from benchmarks.markdown import header, row
from credibly.common.executors import tasks_on
from credibly.methods.simulation.running.executors import OnExecutor

SIMULATIONS, SECONDS_EACH, EMPTY_TASKS, MANY = 2000, 0.01, 300, 64


def model_of(seconds):
    def simulate(params, rng):
        end = time.thread_time() + seconds  # it computes, so two on one core would show
        while time.thread_time() < end:
            sum(range(1000))
        return rng.normal(params["mu"], 1, 20)

    return cb.from_simulator(simulate, {"mu": dist.Normal(0, 5)}, np.ones(20), np.mean)


def timed_fit(seconds, simulations, executor):
    began = time.perf_counter()
    posterior = cb.fit(model_of(seconds), "abc", simulations=simulations, executor=executor)
    return posterior.draws["mu"], time.perf_counter() - began


def seconds_a_task(client, at_once):
    """Of tasks that do nothing, so many of them in flight."""
    tasks, began = tasks_on(client, abs), time.perf_counter()
    given = done = 0
    while done < EMPTY_TASKS:
        while given < min(done + at_once, EMPTY_TASKS):
            tasks.submit(given, given)
            given += 1
        done += len(tasks.finished())
    seconds = time.perf_counter() - began
    tasks.close()
    return seconds / EMPTY_TASKS


def default_fit():
    """The sizes of the parts that a default fit waits for in turn, and its seconds between them."""
    sizes, waited, run = [], [], OnExecutor.run

    def noting(self, batches):
        began = time.perf_counter()
        yield from run(self, batches)
        sizes.append(sum(batch.size for batch in batches))
        waited.append(time.perf_counter() - began)

    OnExecutor.run = noting
    with ThreadPoolExecutor(1) as executor:
        seconds = timed_fit(0, cb.ABC.simulations, executor)[1]
    OnExecutor.run = run
    return sizes, seconds - sum(waited)


def on_paper(each, sizes, serial, round_trip, scheduling):
    """The efficiency if every simulation takes `each` seconds, and is a task of its own."""
    wave = max(each + round_trip, MANY * scheduling)
    seconds = serial + wave * sum(ceil(size / MANY) for size in sizes)
    return (serial + each * sum(sizes)) / (MANY * seconds)


def main():
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    fits = []
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        for workers in (1, 2):
            cluster.scale(workers)
            client.wait_for_workers(workers)
            timed_fit(0.002, 200, client)  # the imports and the compiling
            fits.append(timed_fit(SECONDS_EACH, SIMULATIONS, client))
        round_trip, scheduling = seconds_a_task(client, 1), seconds_a_task(client, MANY)
    np.testing.assert_array_equal(fits[0][0], fits[1][0])

    print(f"{SIMULATIONS:,} simulations of {1000 * SECONDS_EACH:g} ms; the draws are the same.")
    header("workers", "seconds", "efficiency against one", "share of the time spent simulating")
    for workers, (_, seconds) in enumerate(fits, 1):
        shares = (work / workers / seconds for work in (fits[0][1], SIMULATIONS * SECONDS_EACH))
        row(workers, f"{seconds:.1f}", *(f"{share:.0%}" for share in shares))
    sizes, serial = default_fit()
    print(
        f"\nA task's round trip takes {1000 * round_trip:.1f} ms, and each of {MANY} in flight "
        f"{1000 * scheduling:.1f} ms. A fit of {sum(sizes):,} simulations has {len(sizes)} parts "
        f"in {sum(ceil(size / MANY) for size in sizes)} waves of {MANY}, and {serial:.1f} s of "
        "work of its own."
    )
    header("seconds a simulation", f"efficiency on {MANY} workers, on paper")
    for each in (0.1, 1, 10, 100):
        row(each, f"{on_paper(each, sizes, serial, round_trip, scheduling):.0%}")


if __name__ == "__main__":
    main()
