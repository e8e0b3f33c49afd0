"""Regressions of 100,000 rows with 2,000 groups: `python -m benchmarks.many_rows`."""

import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import jax
import numpy as np

import credibly as cb
from benchmarks import tables
from benchmarks.markdown import row
from benchmarks.resources import peak_gigabytes
from credibly.compiler import xla
from credibly.methods.target import Target

MAKERS = [partial(tables.slopes, bar="|"), partial(tables.logistic, predictors=3)]


def model_of(make, rows):
    table, formula, family = make(np.random.default_rng(0), rows, 2000)
    return cb.from_formula(formula, table, family)


def milliseconds_per_gradient(model):
    graph = Target(model).gradient
    with jax.enable_x64():
        arguments = jax.device_put((graph.data, model.centre()))
        program = jax.jit(lambda data, position: graph.bind(data)(position))
        gradient = xla.compiled(graph.structure, lambda: program.lower(*arguments), 2).result()
        return 1e3 * min(
            timeit.repeat(lambda: jax.block_until_ready(gradient(*arguments)), number=1, repeat=50)
        )


def measure(make):
    began = time.perf_counter()
    model = model_of(make, 100_000)
    post = cb.fit(model)
    seconds, peak = time.perf_counter() - began, peak_gigabytes()
    times = [milliseconds_per_gradient(model_of(make, rows)) for rows in (10**4, 10**5, 10**6)]
    formula = f"`{model.specification.text}`".replace("|", r"\|")
    cells = model.specification.family.title, post.verdict.level, f"{seconds:.0f} s"
    row(formula, *cells, f"{peak:.2f} GB", ", ".join(f"{t:.2f}" for t in times))


if __name__ == "__main__":
    row("formula", "family", "verdict", "time", "peak", "ms a gradient at 10⁴, 10⁵ and 10⁶ rows")
    row(*["---"] * 6)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh_processes:
        list(fresh_processes.map(measure, MAKERS))
