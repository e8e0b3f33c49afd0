"""`shard=` and `executor=` on two workers against one, each worker with a core of its own.

Run it as `python -m benchmarks.clusters.jax_processes`, on Linux. It starts them on the loopback.
"""

import json
import os
import socket
import subprocess
import sys
import time
import warnings
from statistics import median

from benchmarks.markdown import header, row

PREDICTORS = 20
CASES = {
    "chains, `nuts`": ("chains", 40_000, "nuts", {"chains": 4, "draws": 500}),
    "chains, `chees`": ("chains", 10_000, "chees", {"chains": 64, "draws": 32}),
    "particles, `smc`": ("chains", 5_000, "smc", {}),
    "rows, `nuts`": ("rows", 200_000, "nuts", {"chains": 2, "draws": 100, "check": False}),
    "rows, `auto`": ("rows", 200_000, "auto", {}),
    "Dask, `nuts`": ("dask", 40_000, "nuts", {"chains": 4, "draws": 500}),
}


def logistic(rows, own=slice(None)):
    import jax.numpy as jnp
    import numpy as np
    import numpyro.distributions as dist

    import credibly as cb

    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, PREDICTORS))
    y = rng.logistic(size=rows) < x @ rng.normal(0, 0.3, PREDICTORS)

    def log_likelihood(params, data):
        eta = data["x"] @ params["beta"]
        return data["y"] * eta - jnp.logaddexp(0, eta)

    data = {"x": x[own].copy(), "y": y[own].astype(float)}
    return cb.from_likelihood(log_likelihood, {"beta": dist.Normal().expand([PREDICTORS])}, data)


def timed(model, method, **options):
    import credibly as cb

    fit = cb.fit  # imports are not counted
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    began = time.perf_counter()
    post = fit(model, method, **options)
    beta = post.draws["beta"]
    moments = {"mean": beta.mean(axis=(0, 1)).tolist(), "sd": beta.std(axis=(0, 1)).tolist()}
    return {"seconds": time.perf_counter() - began, "verdict": post.verdict.level, **moments}


def on_dask(rows, method, options, count):
    from distributed import LocalCluster

    def pin(dask_worker):
        import credibly

        os.sched_setaffinity(0, {cores[dask_worker.name]})
        return bool(credibly.fit)

    cores = sorted(os.sched_getaffinity(0))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=count, **settings) as cluster, cluster.get_client() as client:
        client.run(pin)
        return timed(logistic(rows), method, executor=client, **options)


def exchange_seconds():
    from credibly.methods.spread.processes import joined

    with joined() as processes:
        moments = []
        for step in range(200):
            processes.meet(step)
            moments.append(time.perf_counter())
    return median(map(float.__sub__, moments[1:], moments[:-1]))


def worker(name, rank, count, address):
    spread, rows, method, options = CASES[name]
    if spread == "dask" and count > 1:
        return on_dask(rows, method, options, count)
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[rank]})
    if count == 1:
        return timed(logistic(rows), method, **options)
    import jax

    if spread == "rows":  # which needs two of XLA's threads
        jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, count, rank, coordinator_bind_address=address)
    model = logistic(rows, slice(rank, None, count) if spread == "rows" else slice(None))
    return timed(model, method, shard=spread, **options) | {"exchange": exchange_seconds()}


def launch(name, count):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [sys.executable, "-m", __spec__.name, name]
    processes = [
        subprocess.Popen([*command, str(rank), str(count), address], stdout=subprocess.PIPE)
        for rank in range(1 if CASES[name][0] == "dask" else count)
    ]
    outputs = [process.communicate()[0] for process in processes]
    return json.loads(outputs[0].splitlines()[-1])  # gloo prints a line of its own


def main():
    header("spread", "rows", "one, s", "two, s", "efficiency", "difference", "verdicts")
    exchanges = []
    for name, (_, rows, *_) in CASES.items():
        one, two = launch(name, 1), launch(name, 2)
        gaps = (
            abs(a - b) / sd for a, b, sd in zip(one["mean"], two["mean"], one["sd"], strict=True)
        )
        times = f"{one['seconds']:.1f}", f"{two['seconds']:.1f}"
        efficiency = f"{one['seconds'] / two['seconds'] / 2:.0%}"
        verdicts = f"{one['verdict']}, {two['verdict']}"
        row(name, f"{rows:,}", *times, efficiency, f"{max(gaps):.2f}", verdicts)
        exchanges += [two["exchange"]] if "exchange" in two else []
    print(f"\nAn exchange takes {1e3 * median(exchanges):.2f} ms.")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(json.dumps(worker(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])))
    else:
        main()
