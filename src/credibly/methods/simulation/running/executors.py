"""Runs simulations where we are guests: on a user's executor, or in the calling thread."""

from collections.abc import Iterator
from concurrent.futures import Future
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from credibly.common.executors import is_dask, tasks_on
from credibly.methods.simulation.running.backlog import SECONDS_A_BATCH, Backlog
from credibly.methods.simulation.running.batch import Batch, Fate, Outcome
from credibly.methods.simulation.running.guards import by_thread
from credibly.methods.simulation.running.job import Job

_SECONDS_ON_A_CLUSTER = 1.0  # of a batch, as one scheduler handles every task of every worker


def simulate_batch(job: Job, seconds: float, batch: Batch) -> tuple[Outcome, float]:
    """The outcome of its first rows, and the seconds that they took."""
    began, tracebacks = perf_counter(), list[str]()
    summaries, fates = np.empty((batch.size, job.size)), np.full(batch.size, Fate.PENDING, np.uint8)
    job.fill(batch, summaries, fates, by_thread, tracebacks.append, seconds)
    done = np.count_nonzero(fates != Fate.PENDING)
    outcome = Outcome(batch.start, summaries[:done], fates[:done], "".join(tracebacks))
    return outcome, perf_counter() - began


class Inline:
    """The executor that is the calling thread."""

    _max_workers = 1

    def submit(self, function: Any, *arguments: Any) -> Future[Any]:
        future = Future[Any]()
        future.set_result(function(*arguments))
        return future


class OnExecutor:
    """It never shuts the executor down."""

    def __init__(self, job: Job, executor: Any) -> None:
        seconds = _SECONDS_ON_A_CLUSTER if is_dask(executor) else SECONDS_A_BATCH
        self._job, self._backlog = job, Backlog(job.size, seconds)
        self._tasks = tasks_on(executor, partial(simulate_batch, job, seconds))

    def run(self, batches: list[Batch]) -> Iterator[Outcome]:
        self._backlog.fill(batches)
        given: dict[int, Batch] = {}
        while self._backlog or given:
            while self._backlog and len(given) < (slots := self._tasks.slots):
                batch = self._backlog.take(slots)
                given[batch.start] = batch
                self._tasks.submit(batch.start, batch)
            for start, (outcome, seconds) in self._tasks.finished():
                self._backlog.settle(given.pop(start), outcome, seconds)
                yield outcome

    def close(self, *, is_clean: bool) -> None:
        self._tasks.close()
