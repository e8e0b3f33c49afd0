"""A simulation's result depends on the seed and its place in the run, and on nothing else."""

import importlib
import multiprocessing
import pickle
import random
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from credibly.methods.simulation.running import job, placement
from credibly.methods.simulation.running.executors import Inline
from credibly.methods.simulation.running.streams import streams
from credibly.modeling.summaries import Summarizer


class Remote:
    """Has only `submit`, and pickles all that it is given, as a cluster's client does."""

    def submit(self, function, *arguments):
        packed = pickle.dumps((function, arguments))

        def result():
            function, arguments = pickle.loads(packed)
            return function(*arguments)

        return SimpleNamespace(result=result)


def uses_its_generator(p, rng):
    odd_half_word = rng.integers(2**31, dtype=np.uint32)
    return [p["x"], rng.normal(), odd_half_word, rng.spawn(1)[0].random(), rng.spawn(1)[0].random()]


def test_results_are_the_same_wherever_they_are_computed(simulated, monkeypatch):
    def run(calls=(300,), **options):
        return simulated(lambda p, r: uses_its_generator(p, r), calls, observed=[0] * 5, **options)[
            0
        ]

    expected = run(executor=Inline())
    assert np.array_equal(expected[:, 0], np.arange(300))
    assert len(np.unique(expected[:, 1:])) == 1200
    assert not np.isin(run(executor=Inline(), seed=2**70)[:, 1:], expected).any()
    assert np.array_equal(run((7, 0, 200, 93)), expected)
    assert np.array_equal(run(executor=Remote()), expected)
    spawning = multiprocessing.get_context("spawn")
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(1, spawning)):
        with executor:
            assert np.array_equal(run(executor=executor), expected)
            assert executor.submit(abs, -1).result() == 1
    monkeypatch.setattr(placement, "cores", lambda: 3)
    assert np.array_equal(run(timeout=1e9), expected)


@settings(max_examples=25)
@given(st.integers(0, 2**80), st.integers(0, 2**40), st.integers(0, 20))
def test_a_stream_does_not_depend_on_where_its_batch_starts(seed, place, before):
    *_, late = (rng.random() for rng in streams(seed, place, before + 1, None))
    assert next(streams(seed, place + before, 1, None)).random() == late


def test_neighbouring_streams_are_independent_and_uniform():
    draws = np.array([rng.random(2) for rng in streams(0, 0, 20_000, None)])
    assert stats.kstest(draws[:, 0], "uniform").pvalue > 1e-4
    correlations = np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(4)
    assert np.abs(correlations).max() < 4.5 / np.sqrt(20_000)


def test_other_generators_get_streams_too_and_are_left_as_they_were(simulated):
    own, old, plain = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)
    bound = np.random.normal  # pickled with its generator, as a SciPy distribution is

    def simulate(p, rng):
        shared = [np.random.normal(), bound(), bound(), random.gauss()]  # noqa: NPY002
        return [*shared, own.normal(), old.normal(), plain.gauss(), rng.normal()]

    def states():
        return pickle.dumps([bound, random.getstate(), own, old, plain])

    bound()  # leaves a spare normal
    before = states()
    here = simulated(simulate, (60,), observed=[0] * 8, executor=Inline())[0]
    assert states() == before
    assert len(np.unique(here)) == here.size
    assert np.array_equal(simulated(simulate, (60,), observed=[0] * 8)[0], here)


def test_workers_do_not_share_a_generator_that_they_import(simulated, tmp_path, monkeypatch):
    (package := tmp_path / "seeded_package").mkdir()
    (package / "__init__.py").write_text(
        "import numpy as np\nrng = np.random.default_rng(0)\ndef draw(): return rng.random()"
    )
    monkeypatch.syspath_prepend(tmp_path)
    draw = importlib.import_module("seeded_package").draw
    found = simulated(lambda p, rng: draw(), (40,))[0]
    assert len(np.unique(found)) == 40
    assert np.array_equal(simulated(lambda p, rng: draw(), (1, 39))[0], found)


class Unloadable:
    def __reduce__(self):
        return int, ("no number",)


@pytest.mark.parametrize("obstacle", [threading.Lock(), Unloadable()], ids=["dump", "load"])
def test_a_simulator_that_no_worker_can_have_runs_here(simulated, obstacle, monkeypatch):
    monkeypatch.setattr(placement, "cores", lambda: 1)
    monkeypatch.setattr(placement, "_SECONDS_WORTH_A_WARNING", -1)
    with pytest.warns(UserWarning, match="runs on one core.*(lock|no number)"):
        found = simulated(lambda p, rng: obstacle and rng.random())[0]
    assert np.array_equal(found, simulated(lambda p, rng: rng.random(), executor=Inline())[0])


def test_an_executor_that_must_pickle_says_what_is_in_the_way(simulated):
    lock = threading.Lock()
    with pytest.raises(ValueError, match=r"cannot be sent to another process.*lock"):
        simulated(lambda p, rng: lock and 0.0, executor=Remote())


def test_copies_of_a_held_generator_differ_where_threads_keep_it_from_a_stream():
    held, found = np.random.default_rng(0), set()
    sent = job.Job(lambda p, rng: held.random(), Summarizer(None, None, 1), 0, None)
    sent.repack()
    for _ in range(2):
        job._remembered.cache_clear()  # as in another worker
        found.add(pickle.loads(pickle.dumps(sent)).strays[0].random_raw())
    assert len(found) == 2
