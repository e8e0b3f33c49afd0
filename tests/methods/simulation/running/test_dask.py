"""Simulators on a real Dask cluster, whose workers are processes that these tests start."""

import os
import signal
import sys
import threading
import time
import types

import cloudpickle
import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.methods.simulation.running.executors import Inline

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The verdict is")]


def test_a_killed_worker_changes_nothing(client, tmp_path):
    held, pids = np.random.default_rng(0), set(client.run(os.getpid).values())

    def simulate(p, rng):
        return p["a"] + rng.normal() + held.normal() + np.random.normal()  # noqa: NPY002

    def dying(p, rng):
        with (tmp_path / "calls").open("ab") as calls:
            calls.write(b".")
            is_midway = calls.tell() > 300
        if is_midway and os.getpid() == min(pids):
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.002)
        return simulate(p, rng)

    def fit(function, **options):
        model = cb.from_simulator(function, {"a": dist.Normal(0, 2)}, 1.0)
        return cb.fit(model, "abc", simulations=1200, **options)

    local, remote = fit(simulate), fit(dying, executor=client)
    assert (tmp_path / "killed").exists()
    np.testing.assert_array_equal(remote.draws["a"], local.draws["a"])
    assert remote.verdict == local.verdict
    assert not client.list_datasets()


def test_the_model_is_sent_once_and_every_worker_runs_it(client, simulated, tmp_path, monkeypatch):
    large, sent, submit = np.random.default_rng(0).random(100_000), [], client.submit

    def simulate(p, rng):
        (tmp_path / str(os.getpid())).touch()
        while len(list(tmp_path.iterdir())) < 2:  # it ends only if both run it at once
            time.sleep(0.01)
        return large[int(p["x"])]

    def measuring(*arguments, **options):
        sent.append(len(cloudpickle.dumps(arguments)))
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "submit", measuring)
    found, _ = simulated(simulate, (20,) * 5, executor=client)
    np.testing.assert_array_equal(found[:, 0], large[:100])
    assert len(sent) >= 5
    assert sum(sent) < large.nbytes / 10


def test_failures_are_counted_as_they_are_here(client, simulated):
    def simulate(p, rng):
        while p["x"] == 2:
            time.sleep(0.01)
        return 1 / (int(p["x"]) - 4) + rng.random()

    there, here = (simulated(simulate, executor=e, timeout=2) for e in (client, Inline()))
    np.testing.assert_array_equal(there[0], here[0])
    assert there[1] == here[1]
    assert (there[1]["timed_out"], there[1]["raised"]) == (1, 1)


def test_a_model_that_cannot_get_there_is_named(client, simulated, monkeypatch):
    lock, only_here = threading.Lock(), types.ModuleType("only_here")
    with pytest.raises(cb.InputError, match=r"cannot be sent to another process.*lock"):
        simulated(lambda p, rng: lock and 0.0, executor=client)
    monkeypatch.setitem(sys.modules, "only_here", only_here)
    with pytest.raises(cb.InputError, match=r"cannot load the model.*only_here"):
        simulated(lambda p, rng: only_here and 0.0, executor=client)
    assert not client.list_datasets()


def test_a_client_that_closes_ends_the_run_and_keeps_its_checkpoint(client, simulated, tmp_path):
    def simulate(p, rng):
        return rng.random()

    def closing(stage, done, total):
        if done >= 8:
            client.close()

    options = {"calls": (8, 8), "checkpoint": tmp_path / "run"}
    for _ in range(2):
        with pytest.raises(cb.InputError, match="client is closed"):
            simulated(simulate, executor=client, progress=closing, **options)
    resumed = simulated(simulate, executor=Inline(), **options)[0]
    np.testing.assert_array_equal(resumed, simulated(simulate, (16,), executor=Inline())[0])


def test_a_simulation_that_kills_every_worker_is_named(client, simulated):
    with pytest.raises(cb.InputError, match="2 Dask workers in a row died"):
        simulated(lambda p, rng: os._exit(3), (1,), executor=client)
