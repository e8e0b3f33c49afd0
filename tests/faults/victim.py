"""Runs and saves that meet a fault, each in a process of its own: `python -m tests.faults.victim`.

It reads a call as JSON from each line, and prints how it ended. The processes are forks of this
one, made before JAX starts, which spares each the imports.
"""

import json
import os
import resource
import signal
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import credibly as cb
from credibly.common import progress
from credibly.factorization import Factorization
from credibly.methods import resuming
from credibly.methods.simulation.running.executors import Inline

TESTS = Path(__file__).parents[1]
OPTIONS = {
    "nuts": {"chains": 2, "draws": 3000},
    "smc": {"chains": 2, "draws": 256, "max_evaluations": 100_000},
    "abc": {"simulations": 4000, "executor": Inline()},
}


def fit(method, path, tick):
    """It calls `tick` for each piece of work that a checkpoint can spare."""

    def log_density(p):
        return -(p["x"] ** 2) / 2 - 8 * jnp.square(p["y"] - p["x"] ** 2)

    def simulate(p, rng):
        tick()
        return rng.normal(p["x"])

    def show(stage, *_):
        if stage in ("Sampling", "Tempering"):
            tick()

    if method == "abc":
        model = cb.from_simulator(simulate, {"x": dist.Normal()}, 0.5)
    else:
        model = cb.from_density(log_density, {"x": 0.0, "y": 0.0})
    silent, progress._silent = progress._silent, show
    try:
        return cb.fit(model, method, checkpoint=path, progress=False, **OPTIONS[method])
    finally:
        progress._silent = silent


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def strike(fault, room):
    """A kill now; or, once a file would pass `room` bytes, a kill in mid-write or a full disk."""
    if fault == "kill":
        die()
    if fault == "mid-write":
        signal.signal(signal.SIGXFSZ, die)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))


def run(method, path, fault, moment, share):
    ticks = iter(range(1, 10**9))

    def tick():
        if next(ticks) == moment:
            size = Path(path).stat().st_size
            strike(fault, size + int(100 * share) if method == "abc" else int(size * share))

    resuming._MOST_TIME_WRITING = np.inf  # so that the clock has no say in what is saved
    fit(method, path, tick)


def stored(kind):
    if kind == "posterior":
        return cb.load(TESTS / "results/format_1.nc")
    if kind == "factorisation":
        return Factorization.load(TESTS / "factorization/format_1.npz")
    return cb.online.load(TESTS / "online/format_1/linear.json")


def save(kind, path, fault, room):
    value = stored(kind)
    strike(fault, room)
    value.save(path)


def ending(name, *arguments):
    """The exit code, and the error if there was one."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            globals()[name](*arguments)
        except Exception as error:
            os.write(writer, f"{type(error).__name__}: {error}".encode())
        sys.exit(0)  # with all that an exit runs, as HDF5 would crash there
    os.close(writer)
    with os.fdopen(reader) as pipe:
        error = pipe.read()
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), error


if __name__ == "__main__":
    import h5netcdf  # noqa: F401
    import xarray  # noqa: F401

    cb.fit, cb.from_density, cb.from_simulator  # noqa: B018
    for line in sys.stdin:
        print(json.dumps(ending(*json.loads(line))), flush=True)
