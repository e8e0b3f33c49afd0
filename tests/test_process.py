"""Many fits in one process: one after another, at the same time, and beside PyTorch."""

import gc
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from jax.extend.backend import get_backend
from jax.extend.core import Jaxpr

import credibly as cb
from credibly.compiler import xla
from credibly.compiler.graph import Graph
from credibly.fitting.solver import Solver
from credibly.methods.target import Target
from credibly.results.result import Result

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("unoptimised")]
PRIOR = {"mu": dist.Normal(0.0, 3.0)}
PATIENCE = 600


def of_rows(params, data):
    return dist.Normal(params["mu"]).log_prob(data["y"])


def program(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", PRIOR["mu"])), obs=y)


def simulate(params, key):
    return params["mu"] + jax.random.normal(key, (3,))


FITS = {
    "nuts": lambda y: cb.from_numpyro(program, y),
    "smc": lambda y: cb.from_likelihood(of_rows, PRIOR, {"y": y}),
    "sgld": lambda y: cb.from_likelihood(of_rows, PRIOR, {"y": y}),
    "vi": lambda y: cb.from_density(lambda p: of_rows(p, {"y": y}).sum(), {"mu": 0.0}),
    "inla": lambda y: cb.from_formula("y ~ 1", {"y": y}),
    "cavi": lambda y: cb.from_nodes(
        cb.nodes.Normal("y", cb.nodes.Normal("mu", 0, precision=0.1), precision=1, observed=y)
    ),
    "abc": lambda y: cb.from_simulator(simulate, PRIOR, y[:3], jax.numpy.mean, jittable=True),
}


def alive():
    for thread in threading.enumerate():
        if thread.name.startswith("credibly"):
            thread.join(PATIENCE)
    gc.collect()
    return {
        "ours": sum(type(x) in (Target, Graph, Result) for x in gc.get_objects()),
        "arrays": len(jax.live_arrays()),
        "threads": threading.active_count(),
        "programs": len(get_backend().live_executables()) - len(xla._programs),
    }


def test_fits_of_other_models_and_shapes_leave_nothing_behind(monkeypatch, rng):
    monkeypatch.setattr(xla, "_KEPT_PROGRAMS", 8)
    counts = []
    for rows in (41, 42):
        y = rng.normal(size=rows)
        for method, build in FITS.items():
            cb.fit(build(y), method)
        data = weakref.ref(y)
        del y
        counts.append(alive())
        assert data() is None
        assert len(xla._programs) == 8
    assert counts[0] == counts[1]


def test_what_jax_traced_at_old_shapes_is_let_go(monkeypatch, rng):
    monkeypatch.setattr(xla, "_KEPT_PROGRAMS", 2)
    monkeypatch.setattr(xla, "_DROPS_PER_CLEARING", 2)
    traces = []
    for rows in range(50, 60):
        cb.fit(FITS["nuts"](rng.normal(size=rows)), "laplace", check=False)
        alive()
        traces.append(sum(type(x) is Jaxpr for x in gc.get_objects()))
    assert max(traces[6:]) <= max(traces[2:6])


def test_200_fits_of_one_shape_compile_nothing_and_keep_nothing(rng):
    def objects_after(fits):
        for _ in range(fits):
            cb.fit(FITS["nuts"](rng.normal(size=30)), "laplace", draws=10, check=False)
        return alive(), set(xla._programs), len(gc.get_objects())

    *before, few = objects_after(5)
    *after, many = objects_after(200)
    assert after == before
    assert many - few < 200


def global_state():
    return {
        "filters": list(warnings.filters),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGALRM)],
        "x64": jax.config.jax_enable_x64,
        "collector": gc.isenabled(),
        "streams": (sys.stdout, sys.stderr),
        "errors": np.geterr(),
        "numpyro": (dist.Distribution.validate_args, list(numpyro.primitives._PYRO_STACK)),
        "random": np.random.get_state()[1].tolist(),  # noqa: NPY002
    }


def test_two_threads_get_the_draws_that_each_gets_alone(monkeypatch, rng):
    """The first to begin is the first to end, which defeats a plain saving and restoring."""
    monkeypatch.setattr(xla, "_KEPT_PROGRAMS", 4)
    monkeypatch.setattr(xla, "_DROPS_PER_CLEARING", 4)  # each clears JAX's caches under the other
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that a bar takes over standard error
    data, solve = rng.normal(size=(2, 40)), Solver.solve
    first_is_in, first_is_out = threading.Semaphore(0), threading.Semaphore(0)
    both_are_in = threading.Barrier(2, timeout=PATIENCE)

    def fitted(method, seed):
        posterior = cb.fit(FITS[method](data[seed]), method, seed=seed, progress=True)
        assert not jax.config.jax_enable_x64
        return dict(posterior.draws), posterior.verdict

    def overlapping(solver, method):
        if solver.run.seed == 0:
            first_is_in.release()
        both_are_in.wait()
        result = solve(solver, method)
        assert solver.run.seed == 0 or first_is_out.acquire(timeout=PATIENCE)
        return result

    pairs = [("nuts", "nuts"), ("smc", "vi"), ("inla", "sgld"), ("abc", "cavi")]
    alone = [(fitted(one, 0), fitted(other, 1)) for one, other in pairs]
    monkeypatch.setattr(Solver, "solve", overlapping)
    with ThreadPoolExecutor(2) as pool:
        before = global_state()
        for (one, other), expected in zip(pairs, alone, strict=True):
            first = pool.submit(fitted, one, 0)
            first.add_done_callback(lambda _: first_is_out.release())
            assert first_is_in.acquire(timeout=PATIENCE)
            second = pool.submit(fitted, other, 1)
            np.testing.assert_equal((first.result(), second.result()), expected)
            assert global_state() == before


BY_JAX = """
import credibly as cb
density = cb.from_density(lambda p: -((p["x"] - 3) ** 2) / 2, {"x": 0.0})
draws = cb.fit(density, "laplace", check=False).draws["x"]
assert draws.dtype == "float64" and abs(draws.mean() - 3) < 0.08, draws.mean()
"""
BY_TORCH = """
import torch
from credibly import deep
x = torch.linspace(-1, 1, 40)[:, None]
line = torch.nn.Linear(1, 1)
line.load_state_dict({"weight": torch.tensor([[2.0]]), "bias": torch.zeros(1)})
rows = x, 2 * x + 0.1 * torch.sin(50 * x)
mean = deep.fit(line, rows, "gaussian", "laplace").predict(x).mean
assert mean.dtype == torch.float32 and (mean - 2 * x).abs().max() < 0.01, mean
"""


@pytest.mark.parametrize("order", [(BY_JAX, BY_TORCH), (BY_TORCH, BY_JAX)], ids=["jax", "torch"])
def test_jax_and_pytorch_work_whichever_is_first(order):
    first, second = order
    alone = "import sys; assert ('jax' in sys.modules) != ('torch' in sys.modules)"
    script = "\n".join([first, alone, second, first])
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
