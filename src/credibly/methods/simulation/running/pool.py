"""Runs simulations on worker processes of our own, any of which may be killed and replaced."""

from collections.abc import Iterator
from multiprocessing.connection import wait
from time import monotonic

import numpy as np

from credibly.methods.simulation.running import process
from credibly.methods.simulation.running.backlog import Backlog
from credibly.methods.simulation.running.batch import Batch, Fate, Outcome, Runner
from credibly.methods.simulation.running.job import Job
from credibly.methods.simulation.running.worker import WARM_UP_SECONDS, shared_arrays, shared_bytes

_TICK = 0.05
_GRACE = 0.2  # for a worker to stop a late simulation by itself, which spares a restart


class _Worker:
    def __init__(self, job: Job) -> None:
        self.process, self.packed = process.hire(), job.packed
        self.batch: Batch | None = None
        self._job, self._allowance = job, WARM_UP_SECONDS
        self.is_loading, self._is_sent = True, False

    def load(self) -> None:
        """Apart from the start, as a large job blocks until the worker can read it."""
        if not self._is_sent:
            assert self.packed is not None
            memory = self.process.load(self.packed, shared_bytes(self._job.size))
            self._summaries, self._fates = shared_arrays(memory, self._job.size)
            self._is_sent = True

    def begin(self, batch: Batch) -> None:
        self._fates[:] = Fate.PENDING
        self.batch, self.traceback = batch, ""
        self.row, self._since = 0, monotonic()
        self.process.send("simulate", batch)

    def _done(self) -> int:
        return int(np.count_nonzero(self._fates != Fate.PENDING))

    def is_overdue(self) -> bool:
        """Whether one simulation, the one at `row`, has been seen running for too long."""
        if self.batch is None or self._job.timeout is None:
            return False
        now = monotonic()
        if (done := self._done()) > self.row:
            self.row, self._since, self._allowance = done, now, 0.0
        return now - self._since > self._job.timeout + _GRACE + self._allowance

    def finish(self, last: Fate | None = None) -> tuple[Batch, Outcome]:
        """`last` is for the simulation that the worker died in."""
        assert self.batch is not None
        batch, self.batch, self._allowance, done = self.batch, None, 0.0, self._done()
        has_moved_on = last == Fate.TIMED_OUT and done > self.row  # just before the kill
        if last is not None and done < batch.size and not has_moved_on:
            self._fates[done] = last
            done += 1
        found = self._summaries[:done].copy(), self._fates[:done].copy()
        return batch, Outcome(batch.start, *found, self.traceback)


class Pool:
    """Turns to `fallback` if no worker can load the job."""

    def __init__(self, job: Job, size: int, fallback: Runner) -> None:
        self._job, self._fallback = job, fallback
        self._backlog = Backlog(job.size)
        self._workers = [_Worker(job) for _ in range(size)]
        self._has_loaded = False

    def run(self, batches: list[Batch]) -> Iterator[Outcome]:
        self._backlog.fill(batches)
        while self._workers and (self._backlog or any(w.batch for w in self._workers)):
            self._deal()
            ready = wait([worker.process.connection for worker in self._workers], _TICK)
            found = [self._attend(w, w.process.connection in ready) for w in list(self._workers)]
            self._deal()
            yield from filter(None, found)
        if not self._workers:
            yield from self._fallback.run(self._backlog.drain())

    def close(self, *, is_clean: bool) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            if is_clean and not worker.is_loading and worker.batch is None:
                process.release(worker.process)
            else:
                worker.process.kill()

    def _deal(self) -> None:
        for worker in self._workers:
            if worker.is_loading:
                worker.load()
            elif worker.batch is None and self._backlog:
                worker.begin(self._backlog.take(len(self._workers)))

    def _attend(self, worker: _Worker, has_spoken: bool) -> Outcome | None:
        if not has_spoken:
            if worker.process.has_ended and not worker.process.connection.poll():
                return self._replace(worker, Fate.CRASHED)  # a fork of it holds the pipe open
            return self._replace(worker, Fate.TIMED_OUT) if worker.is_overdue() else None
        try:
            kind, content = worker.process.connection.recv()
        except (EOFError, OSError):
            return self._replace(worker, Fate.CRASHED)
        if kind == "error":
            raise content
        if kind == "done":
            return self._settle(*worker.finish(), content)
        if kind == "traceback":
            worker.traceback = content
        elif kind == "ready":
            worker.is_loading, self._has_loaded = False, True
        else:
            self._replace(worker, Fate.CRASHED, content)
        return None

    def _settle(self, batch: Batch, outcome: Outcome, seconds: float) -> Outcome:
        self._backlog.settle(batch, outcome, seconds)
        return outcome

    def _replace(self, worker: _Worker, fate: Fate, obstacle: str = "") -> Outcome | None:
        ending, job = worker.process.kill(), self._job
        self._workers.remove(worker)
        if worker.is_loading:
            job.obstacle = obstacle or f"a worker ended with {ending} as it started"
            if self._has_loaded:
                return None  # the others go on, and this one is not started again and again
            if worker.packed is job.packed:
                job.repack()
        if job.packed is not None:
            self._workers.append(_Worker(job))
        if worker.batch is None:
            return None
        batch, outcome = worker.finish(fate)
        return self._settle(batch, outcome._replace(ending=ending), np.inf)
