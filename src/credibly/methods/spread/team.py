"""Who does the costly steps of a fit.

Every member of a team runs the whole method, and so makes the same choices. They divide only its
chains and its evaluations. A method therefore needs to know nothing of where it runs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from credibly.methods.numerics import Floats, cores


class Team:
    """This process alone, with all its cores.

    Attributes:
        is_first: Whether this member writes the checkpoint and shows the progress.
        devices: How many the whole team has.
    """

    is_first, devices = True, 1

    @property
    def threads(self) -> int:
        return cores()

    def check_same(self, target: Any) -> None:
        """Raise unless all members have this target, as their draws will be pooled."""

    def share(self, count: int) -> range:
        """Which of so many items are this member's."""
        return range(count)

    def complete(self, arrays: Sequence[Floats], *inputs: Any) -> None:
        """Fills in the other members' shares of the first axis. All had the same `inputs`."""

    def divided(self, function: Callable[[Floats], Floats], rows: Floats, width: int) -> Floats:
        """`function(rows)`, which has `width` numbers for each row. Each member makes its share."""
        found, own = np.empty((len(rows), width)), self.share(len(rows))
        if own:
            found[own.start : own.stop] = function(rows[own.start : own.stop])
        self.complete([found], rows)
        return found

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], pool: Executor | None = None
    ) -> list[Any]:
        """On this member's threads: those of `pool`, or else new ones."""
        if pool:
            return list(pool.map(function, items))
        if len(items) < 2:
            return list(map(function, items))
        with ThreadPoolExecutor(self.threads, thread_name_prefix="credibly-evaluate") as pool:
            return list(pool.map(function, items))

    def chains(self, program: Any, courses: Sequence[tuple[Any, ...]]) -> list[Iterable[Any]]:
        """`program.run(*course)` for each. Any work here waits until its pieces are asked for."""
        return [program.run(*course) for course in courses]

    def guard(self) -> AbstractContextManager[None]:
        """Around a compiled program, to raise what the team met inside it."""
        return nullcontext()


_ALONE = Team()
_team = ContextVar("team", default=_ALONE)


def current_team() -> Team:
    """A new thread has none, so a share of the work is never divided again."""
    return _team.get()


@contextmanager
def working_in(team: Team = _ALONE) -> Iterator[None]:
    token = _team.set(team)
    try:
        yield
    finally:
        _team.reset(token)
