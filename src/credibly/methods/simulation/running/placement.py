"""Chooses where a model's simulations run."""

import os
import sys
import warnings
from collections.abc import Iterator
from time import monotonic
from typing import Any

from credibly.errors import CrediblyWarning
from credibly.methods.numerics import cores
from credibly.methods.simulation.running.batch import Batch, Outcome, Runner
from credibly.methods.simulation.running.executors import Inline, OnExecutor
from credibly.methods.simulation.running.job import Job
from credibly.methods.simulation.running.vectorized import Vectorized
from credibly.modeling.protocols import Simulating

_SECONDS_WORTH_A_WARNING = 10.0


class _Serial(OnExecutor):
    """For a simulator that no worker can have. It says so once that begins to matter."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, Inline())
        self._warning_due = monotonic() + _SECONDS_WORTH_A_WARNING

    def run(self, batches: list[Batch]) -> Iterator[Outcome]:
        for outcome in super().run(batches):
            yield outcome
            if monotonic() > self._warning_due and self._job.obstacle:
                self._warning_due = float("inf")
                warnings.warn(
                    "The simulator runs on one core, as it cannot be sent to a worker process "
                    f"({self._job.obstacle}). Open files, locks and connections inside it, or "
                    "give an executor.",
                    CrediblyWarning,
                    stacklevel=2,
                )


def runner_for(model: Simulating, seed: int, executor: Any, timeout: float | None) -> Runner:
    if model.jittable:
        if executor is not None or timeout is not None:
            warnings.warn(
                "A JAX simulator is vectorised in this process and cannot be interrupted, so "
                "executor and timeout have no effect. Leave them out, and bound its loops.",
                CrediblyWarning,
                stacklevel=2,
            )
        return Vectorized(model, seed)
    job = Job(model.simulate, model.summarize, seed, None if timeout is None else float(timeout))
    is_portable = job.repack()
    if executor is not None:
        return OnExecutor(job, executor)
    if os.name != "posix" or getattr(sys, "frozen", False) or not sys.executable:
        job.obstacle = "workers need Linux or macOS, and an interpreter to start"
    elif is_portable:
        from credibly.methods.simulation.running import pool, process

        if process.MARK not in os.environ:  # a fit within a simulation must not multiply workers
            return pool.Pool(job, cores(), _Serial(job))
    return _Serial(job)
