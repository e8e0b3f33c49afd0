"""The loop over simulations, which is the same in every process and thread."""

import secrets
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.common.executors import has_process_to_itself
from credibly.errors import InputError
from credibly.methods.simulation.running.backlog import SECONDS_A_BATCH
from credibly.methods.simulation.running.batch import Batch, Fate
from credibly.methods.simulation.running.guards import Guard, Overdue
from credibly.methods.simulation.running.packing import pack, unpack
from credibly.methods.simulation.running.streams import borrowing, reseed, streams
from credibly.modeling.summaries import MismatchError, Summarizer


class Job:
    """A simulator and a seed. Any pickler can send it, as it carries its functions as bytes.

    Attributes:
        packed: The pickle, once `repack` has made it. It may yet fail to load.
        obstacle: Why the last pickle could not be made.
        strays: The random generators that the functions hold.
    """

    def __init__(
        self, simulate: Callable[..., Any], summarize: Summarizer, seed: int, timeout: float | None
    ) -> None:
        self._simulate, self._summarize = simulate, summarize
        self.seed, self.timeout, self.size = seed, timeout, summarize.size
        self.packed: bytes | None = None
        self.obstacle = ""
        self.strays: list[Any] = []
        self._ways = [(simulate, summarize.summary), None]

    def repack(self) -> bool:
        """Makes `packed` in the best way not yet tried. Whether there was one."""
        self.packed = None
        while self._ways and self.packed is None:
            parts = self._simulate, self._summarize, self.seed, self.timeout
            try:
                self.packed, self.strays = pack(parts, self._ways.pop(0))
            except Exception as error:
                self.obstacle = f"{type(error).__name__}: {error}"
        return self.packed is not None

    def __reduce__(self) -> Any:
        if self.packed is None:
            raise InputError(
                f"The simulator cannot be sent to another process ({self.obstacle}). Open files, "
                "locks and connections inside it, or give a ThreadPoolExecutor."
            )
        return _remembered, (self.packed,)

    def _one(self, params: dict[str, Any], rng: np.random.Generator) -> Any:
        return self._summarize(self._simulate(params, rng))

    def fill(
        self,
        batch: Batch,
        summaries: NDArray[np.float64],
        fates: NDArray[np.uint8],
        guard: Guard,
        on_traceback: Callable[[str], None],
        seconds: float = SECONDS_A_BATCH,
    ) -> None:
        """Simulates the first rows of `batch`, until `seconds` have passed or one times out."""
        names, timeout = list(batch.params), self.timeout
        rows = zip(*(values.copy() for values in batch.params.values()), strict=True)
        # Threads share the global generators, so they could only spoil each other's streams.
        is_alone = has_process_to_itself()
        rngs = streams(self.seed, batch.start, batch.size, self.strays if is_alone else None)
        has_raised, now = False, perf_counter()
        deadline = now + seconds
        with borrowing(self.strays) if is_alone else nullcontext(), np.errstate(all="ignore"):
            for row, (values, rng) in enumerate(zip(rows, rngs, strict=True)):
                params, fate, began = dict(zip(names, values, strict=True)), 0, now
                try:
                    if timeout is None:
                        summaries[row] = self._one(params, rng)
                    else:
                        summaries[row] = guard(partial(self._one, params, rng), timeout)
                except MismatchError:
                    raise
                except Overdue:
                    fate = Fate.TIMED_OUT
                except (Exception, SystemExit) as error:
                    fate = Fate.RAISED
                    if not has_raised:
                        has_raised = True
                        on_traceback(users_traceback(error))
                now = perf_counter()
                if timeout is not None and not fate and now - began > timeout:
                    fate = Fate.TIMED_OUT
                fates[row] = fate
                if now > deadline or fate == Fate.TIMED_OUT:  # which may still be using `rng`
                    return


def users_traceback(error: BaseException) -> str:
    """From the first frame that is not ours."""
    frames = error.__traceback__
    while frames and frames.tb_next:
        if not frames.tb_frame.f_globals.get("__name__", "").startswith(
            ("credibly.", "concurrent.")
        ):
            break
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def unpacked(packed: bytes) -> Job:
    parts, strays = unpack(packed)
    job = Job(*parts)
    job.packed, job.strays = packed, strays
    return job


@lru_cache(maxsize=1)
def _remembered(packed: bytes) -> Job:
    """An executor sends the job with every batch."""
    job = unpacked(packed)
    for stray in job.strays:  # where threads keep them from a stream, all copies would be alike
        reseed(stray, [secrets.randbits(64)])
    return job
