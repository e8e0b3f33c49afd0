"""Fixtures that several folders of tests share."""

import shutil
import sys

import jax
import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

from credibly.compiler import xla
from credibly.methods.target import Target
from credibly.trust.diagnostics import ess, halves

# The same examples on every run, and no limit that depends on the machine's speed.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")
threadpool_limits(1)  # the tests already run on every core
xla._DROPS_PER_CLEARING = sys.maxsize  # or the tests before it would decide what a test compiles


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x64():
    """Float64 for a test's own JAX code. The library must never need it."""
    with jax.enable_x64():
        yield


@pytest.fixture(scope="session")
def compile_quickly():
    """From a function and its arguments to an unoptimised program, in a fraction of the time."""

    def build(function, *arguments):
        with jax.enable_x64():
            program = xla.compiled(object(), lambda: jax.jit(function).lower(*arguments), level=0)
        return program.result()

    return build


@pytest.fixture(scope="module")
def unoptimised():
    """Halves the cost of many tiny fits, by programs that LLVM has not optimised."""
    compile_at = xla._compile
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(xla, "_programs", type(xla._programs)())
        patch.setattr(xla, "_compile", lambda lowered, level: compile_at(lowered, 0))
        yield


@pytest.fixture
def density_of(compile_quickly):
    """From a model to the function that samplers see: position -> log density, gradient."""

    def build(model):
        graph = Target(model).gradient
        start = np.zeros(model.layout.size)
        program = compile_quickly(lambda data, at: graph.bind(data)(at), graph.data, start)

        def density(position):
            with jax.enable_x64():
                return jax.device_get(program(graph.data, np.asarray(position, float)))

        return density

    return build


@pytest.fixture
def assert_moments():
    """Holds draws `(chain, draw, ...)` to a known mean and sd, within 4.5 Monte Carlo errors."""

    def check(draws, mean, sd):
        standard = (draws - mean) / sd
        standard = np.moveaxis(standard.reshape(*draws.shape[:2], -1), 2, 0)
        for moment, values, expected in (("mean", standard, 0), ("variance", standard**2, 1)):
            error = values.std(axis=(1, 2)) / np.sqrt(ess(halves(values)))
            assert error.max() < 0.2, f"too few effective draws to judge the {moment}"
            z = (values.mean(axis=(1, 2)) - expected) / error
            assert np.abs(z).max() < 4.5, f"the {moment} is off by {z} standard errors"

    return check


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"allowed_failures": 1, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """With two worker processes. A default client that a test closes stays in Dask's settings."""
    from distributed import Client

    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=120)
        yield client


@pytest.fixture
def pyplot():
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")


@pytest.fixture
def open_page():
    """Opens a file in a real browser, and holds it to needing no network."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)

        def opened(path):
            page, requests = browser.new_page(offline=True), []
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri())
            assert [url for url in requests if not url.startswith("data:")] == [page.url]
            return page

        yield opened
        browser.close()


@pytest.fixture
def fit_batched(monkeypatch):
    """Fits by ABC a simulator that takes and returns whole batches, without a worker process."""
    import credibly as cb
    from credibly.methods.simulation.running import simulations
    from credibly.methods.simulation.running.batch import Outcome

    class Batched:
        def __init__(self, model, seed, *_):
            self._simulate, self._rng = model.simulate, np.random.default_rng(seed)

        def run(self, batches):
            for batch in batches:
                found = np.reshape(self._simulate(batch.params, self._rng), (batch.size, -1))
                yield Outcome(batch.start, found, np.zeros(batch.size, np.uint8), "")

        def close(self, is_clean):
            """It holds nothing."""

    def fit(simulate, prior, observed, raw=False, simulations=5000, **options):
        model = cb.from_simulator(simulate, prior, observed, None if raw else np.asarray)
        return cb.fit(model, "abc", simulations=simulations, **options)

    monkeypatch.setattr(simulations, "runner_for", Batched)
    return fit
