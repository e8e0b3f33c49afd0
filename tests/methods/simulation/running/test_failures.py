import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from credibly import InputError
from credibly.methods.simulation.running import placement
from credibly.methods.simulation.running.executors import Inline


def failed(summaries):
    assert np.array_equal(np.isnan(summaries).any(1), np.isnan(summaries).all(1))
    return np.flatnonzero(np.isnan(summaries[:, 0])).tolist()


@pytest.mark.parametrize("executor", [None, Inline()], ids=["workers", "here"])
def test_each_failure_is_counted_and_costs_only_its_own_row(simulated, executor):
    def simulate(p, rng):
        if p["x"] == 3:
            raise KeyError("no such town")
        if p["x"] == 20:
            sys.exit(1)
        return {5: [1, np.inf], 6: np.nan, 7: None}.get(p["x"], [p["x"], 1 / (p["x"] - 9)])

    seen = []
    found, failures = simulated(
        simulate, (30,), observed=[0, 0], executor=executor, progress=lambda *a: seen.append(a)
    )
    assert failed(found) == [3, 5, 6, 7, 9, 20]
    first = "raised KeyError: 'no such town' at x=3.0"
    counts = {"raised": 2, "non_finite": 4, "timed_out": 0, "crashed": 0}
    assert json.loads(json.dumps(failures)) == {**counts, "first": first}
    assert seen[-1] == ("Simulating", 30, 30)


def test_a_broken_simulator_is_soon_given_up_with_its_traceback(simulated):
    def misspelt(p, rng):
        if p["x"] == 0:
            time.sleep(0.3)  # in which the other workers must not run on
        return p["y"]

    seen = [0]
    with pytest.raises(InputError, match=r"(?s)had x=0\.0.*in misspelt.*KeyError: 'y'") as caught:
        simulated(misspelt, (100_000,), progress=lambda _, done, total: seen.append(done))
    assert seen[-1] == 500
    assert 'return p["y"]' in str(caught.value)
    assert "job.py" not in str(caught.value)
    with pytest.raises(InputError, match="All 8 simulations so far failed: 8 returned NaN"):
        simulated(lambda p, rng: np.nan)


def test_a_simulator_may_fail_on_nearly_all_of_the_prior(simulated):
    found, failures = simulated(lambda p, rng: 1.0 if p["x"] % 300 == 299 else np.nan, (150, 750))
    assert failures["non_finite"] == len(failed(found)) == 897


def test_a_summary_of_another_length_is_an_error_and_not_a_failure(simulated):
    with pytest.raises(InputError, match="has 3 numbers, and the observed data have 2"):
        simulated(lambda p, rng: np.zeros(2 + (p["x"] == 5)), observed=[1, 2])


def test_a_crash_costs_one_simulation(simulated):
    def simulate(p, rng):
        if p["x"] == 10:
            os._exit(3)
        if p["x"] == 31:
            os.kill(os.getpid(), signal.SIGKILL)
        return rng.random()

    found, failures = simulated(simulate, (40,))
    assert failed(found) == [10, 31]
    assert failures["crashed"] == 2
    assert failures["first"] == "ended its process at x=10.0, with exit code 3"
    healthy = simulated(lambda p, rng: rng.random(), (40,), executor=Inline())[0]
    assert np.array_equal(np.delete(found, [10, 31]), np.delete(healthy, [10, 31]))


def test_a_timeout_stops_a_sleep_and_c_code_and_its_programs(
    simulated, monkeypatch, tmp_path, is_running, eventually
):
    def simulate(p, rng):
        if p["x"] == 2:
            time.sleep(1000)
        if p["x"] == 5:
            (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", "1000"]).pid))
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
            ctypes.PyDLL(None).sleep(1000)  # which holds the GIL
        return os.getpid()

    monkeypatch.setattr(placement, "cores", lambda: 1)
    found, failures = simulated(simulate, timeout=0.5)
    assert failed(found) == [2, 5]
    assert failures["timed_out"] == 2
    assert found[0] == found[4] != found[6], "only C code costs a worker"
    assert not is_running(found[0, 0])
    eventually(lambda: not is_running((tmp_path / "pid").read_text()))


def test_a_slow_first_simulation_still_prepares_its_worker(simulated, monkeypatch):
    compiled = []

    def simulate(p, rng):
        if not compiled:
            time.sleep(0.6)
            compiled.append(True)
        return 1.0

    monkeypatch.setattr(placement, "cores", lambda: 1)
    assert failed(simulated(simulate, timeout=0.3)[0]) == [0]


def test_a_timeout_frees_the_executor_and_ends_python_code(simulated, eventually):
    threads = []

    def simulate(p, rng):
        threads.append(threading.current_thread())
        while p["x"] == 2:
            rng.random()
            time.sleep(0.001)
        return 1 / (int(p["x"]) - 4) + rng.random()

    with ThreadPoolExecutor(1) as executor:
        found, failures = simulated(simulate, executor=executor, timeout=0.4)
    assert failed(found) == [2, 4]
    assert (failures["timed_out"], failures["raised"]) == (1, 1)
    assert found[3] == simulated(lambda p, rng: rng.random() - 1, executor=Inline())[0][3]
    eventually(lambda: not any(thread.is_alive() for thread in threads))


def test_an_interrupt_in_the_simulator_ends_the_run(simulated):
    def simulate(p, rng):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        simulated(simulate)


def broken(*_):
    raise BrokenExecutor


def test_a_broken_executor_is_named(simulated):
    with pytest.raises(InputError, match="lost a worker"):
        simulated(lambda p, rng: 0.0, executor=SimpleNamespace(submit=broken))
