"""`executor=` for chains, and the refusals that need no second process."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.compiler import xla
from credibly.methods.spread import rows
from credibly.methods.spread.resident import Resident
from tests.methods.spread.scenarios import X, Y, regression

pytestmark = pytest.mark.filterwarnings("ignore:The verdict is")


class Counting(ThreadPoolExecutor):
    tasks = 0

    def submit(self, *arguments):
        self.tasks += 1
        return super().submit(*arguments)


def assert_same(first, second):
    assert first.verdict == second.verdict
    for name, draws in first.draws.items():
        np.testing.assert_array_equal(draws, second.draws[name])


def test_an_executor_changes_no_draw_and_no_verdict():
    with Counting(2) as executor:
        assert_same(cb.fit(regression(), executor=executor), cb.fit(regression()))
    assert executor.tasks > 4 * 5 + 35  # the windows of the warm-up, and the scouts


def test_one_process_needs_no_cluster_to_spread_its_chains():
    assert_same(cb.fit(regression(), shard="chains"), cb.fit(regression()))


def simulator():
    return cb.from_simulator(lambda p, rng: p["a"], {"a": dist.Normal()}, 0.0)


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        ("auto", {"shard": "chain"}, "Did you mean 'chains'"),
        ("auto", {"shard": "rows"}, r"jax.distributed.initialize\(\) first"),
        ("auto", {"shard": "chains", "budget": 5}, "own clock"),
        ("auto", {"shard": "chains", "executor": Counting()}, "only one"),
        ("vi", {"shard": "chains"}, "'vi' has no chains or particles"),
        ("smc", {"executor": Counting()}, "'smc' has no chains that can run apart"),
        ("chees", {"executor": Counting()}, "'chees' has no chains that can run apart"),
        ("nuts", {"executor": 4}, "executor must be"),
    ],
)
def test_a_fit_that_cannot_be_spread_so_is_refused(method, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(regression(), method, **options)


def test_rows_are_refused_on_one_thread(monkeypatch):
    monkeypatch.setattr(rows, "cores", lambda: 1)
    monkeypatch.setattr(jax, "local_devices", lambda backend: ["the only one"])
    with pytest.raises(cb.InputError, match="jax_num_cpu_devices"):
        rows.RowTeam(None)


def test_other_threads_use_the_device_that_the_user_chose(monkeypatch):
    devices = []
    monkeypatch.setattr(xla, "compiled", lambda *_: devices.append(jax.default_device.value))
    monkeypatch.setattr(xla, "first_result", lambda *_: None)
    with jax.default_device(chosen := jax.devices()[0]):
        program = Resident("key", None, (), (), level=0)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(program).result()
    assert devices == [chosen]


def test_a_fit_that_is_not_spread_leaves_bad_options_to_the_method():
    with pytest.raises(cb.InputError, match="blocks has the key 1"):
        cb.fit(cb.from_numpyro(mixture), blocks={1: "nuts"})


def test_simulations_take_no_shard():
    with pytest.raises(cb.InputError, match="spread by executor="):
        cb.fit(simulator(), shard="chains")


def test_a_pool_that_would_fork_is_refused():
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, pytest.raises(cb.InputError, match="spawn"):
        cb.fit(regression(), executor=pool)


def test_a_model_that_cannot_be_sent_is_named():
    lock = threading.Lock()
    model = cb.from_density(lambda p: -(p["a"] ** 2) * bool(lock), {"a": 0.0})
    with Counting() as executor, pytest.raises(cb.InputError, match=r"cannot be sent.*lock"):
        cb.fit(model, executor=executor)


def funnel():
    scale = numpyro.sample("scale", dist.LogNormal(0, 1.5))
    numpyro.sample("x", dist.Normal(0, scale).expand([4]))


def mixture():
    label = numpyro.sample("label", dist.Bernoulli(0.3))
    numpyro.sample("x", dist.Normal(label, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: cb.from_numpyro(lambda: funnel()),
        lambda: cb.from_numpyro(lambda: mixture()),
        lambda: cb.from_formula("y ~ x + (1 | g)", {"y": Y, "x": X[:, 0], "g": X[:, 1] // 1}),
        lambda: cb.from_estimator(
            lambda p, key: jax.random.normal(key) / 2 - p["a"] ** 2, {"a": dist.Normal()}
        ),
    ],
    ids=["recentred", "discrete", "formula", "estimated"],
)
def test_each_kind_of_program_is_rebuilt_as_it_was(make):
    with Counting(2) as executor:
        assert_same(cb.fit(make(), draws=100, executor=executor), cb.fit(make(), draws=100))
    assert executor.tasks


@pytest.mark.slow
def test_a_killed_dask_worker_changes_no_draw(client, tmp_path):
    victim, calls = min(client.run(os.getpid).values()), []

    def log_density(params):
        if os.getpid() == victim:
            calls.append(1)
            if len(calls) == 1000:
                (tmp_path / "killed").touch()
                os.kill(victim, signal.SIGKILL)
        return -float(np.sum(params["a"] ** 2)) / 2

    model = cb.from_density(log_density, {"a": np.zeros(2)}, jittable=False)
    remote = cb.fit(model, "metropolis", draws=50, executor=client)
    assert (tmp_path / "killed").exists()
    assert_same(remote, cb.fit(model, "metropolis", draws=50))
    assert not client.list_datasets()
