"""Deals out the simulations that are yet to run."""

from heapq import heapify, heappop, heappush
from math import ceil

from credibly.methods.simulation.running.batch import Batch, Outcome

_MOST_ROWS, _MOST_NUMBERS = 1024, 2**19
SECONDS_A_BATCH = 0.1  # what a kill can lose, and how long a worker can go unheard
_SHORTEST = 0.05  # of those; a batch that is shorter is not worth its messages


def most_rows(summary_size: int) -> int:
    return max(1, min(_MOST_ROWS, _MOST_NUMBERS // summary_size))


class Backlog:
    """Batches shrink as the work runs out, so that all workers finish together.

    A batch may be far too long, since whoever runs it hands back the rest after `seconds`. The
    clock sets only these sizes, on which no result depends.
    """

    def __init__(self, summary_size: int, seconds: float = SECONDS_A_BATCH) -> None:
        self._seconds, self._most, self._fewest = seconds, most_rows(summary_size), 1
        self._waiting: list[Batch] = []
        self._rows = 0

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def fill(self, batches: list[Batch]) -> None:
        self._waiting, self._rows = list(batches), sum(batch.size for batch in batches)
        heapify(self._waiting)

    def drain(self) -> list[Batch]:
        waiting = self._waiting
        self.fill([])
        return waiting

    def take(self, workers: int) -> Batch:
        size = min(max(ceil(self._rows / (2 * workers)), self._fewest), self._most)
        batch = heappop(self._waiting)
        self._rows -= batch.size
        self._put_back(batch.part(size))
        return batch.part(0, size)

    def settle(self, batch: Batch, outcome: Outcome, seconds: float) -> None:
        self._put_back(batch.part(len(outcome.fates)))
        self._fewest = int(_SHORTEST * self._seconds * len(outcome.fates) / max(seconds, 1e-6))

    def _put_back(self, batch: Batch) -> None:
        if batch.size:
            heappush(self._waiting, batch)
            self._rows += batch.size
