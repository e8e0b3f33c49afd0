"""What `refine` asks of the one method that fits a model without a likelihood."""

from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.fitting.solver import Outcome, Solver
from credibly.methods.method import plain
from credibly.results.result import Result

PRIOR = {"a": dist.Normal()}

pytestmark = pytest.mark.filterwarnings("ignore::credibly.CrediblyWarning")


def test_each_refinement_works_harder_than_the_last(monkeypatch):
    asked = []

    def solve(_, method):
        asked.append((method.particles, method.max_evaluations))
        record = {"options": plain(method), "effort": method.particles or 10}
        return Result(method.name, {"a": np.zeros((1, 10))}, record=record)

    monkeypatch.setattr(Solver, "solve", solve)
    doubt = cb.Verdict("doubtful", ("Too noisy.",))
    monkeypatch.setattr(Solver, "judged", lambda _, result, **__: Outcome(result, doubt))
    model = cb.from_estimator(lambda p, key: p["a"] * jax.random.normal(key), PRIOR)
    cb.fit(model, particles=1).refine().refine().refine()
    usual = cb.PseudoMarginal().max_evaluations
    assert asked == [(1, usual), (None, usual), (40, 4 * usual), (160, 16 * usual)]


@pytest.mark.slow
def test_a_refinement_simulates_on_the_executor_of_the_fit():
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *arguments, **keywords):
            self.tasks += 1
            return super().submit(*arguments, **keywords)

    model = cb.from_simulator(lambda p, rng: rng.normal(p["a"], 1, 1), PRIOR, np.ones(1))
    with Counting(1) as executor:
        post = cb.fit(model, "abc", simulations=40, executor=executor)
        before = executor.tasks
        assert post.refine().route[-1] == "abc with 160 simulations"
        assert executor.tasks > before
