"""Run many chains of one program, on all that the fit's team has."""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from typing import Any, Self

import numpy as np

from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.mcmc.program import Program, Segment, Tuning
from credibly.methods.numerics import stream
from credibly.methods.spread.team import current_team


class Crew:
    """Each chain draws from a stream that its name fixes, so threads do not affect the draws."""

    def __init__(self, program: Program, seed: int) -> None:
        self.program, self.seed, self._team = program, seed, current_team()
        self._pool = ThreadPoolExecutor(self._team.threads, thread_name_prefix="credibly-chain")
        self._leaving = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._leaving.set()
        self._pool.shutdown(wait=False, cancel_futures=True)

    def running(self, program: Program) -> Self:
        """The same threads and streams."""
        crew = copy(self)
        crew.program = program
        return crew

    def rng(self, *name: int) -> np.random.Generator:
        return stream(self.seed, *name)

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return self._team.map(function, items, self._pool)

    def run(
        self,
        name: tuple[int, ...],
        positions: Floats,
        metric: Metric,
        step_sizes: Floats,
        tuning: Tuning,
        count: int,
        levels: Floats | None = None,
    ) -> Segment:
        """`count` draws from each of `positions`, with a leading axis for the chain.

        `levels` are the estimates of the log density that the chains hold, if they hold any.
        """
        together = Segment.empty(len(positions), count, positions.shape[1], *step_sizes.shape[1:])

        def course(chain: int) -> tuple[Any, ...]:
            rng, held = self.rng(*name, chain), () if levels is None else (levels[chain],)
            return positions[chain], metric, step_sizes[chain], tuning, count, rng, *held

        def advance(begun: tuple[int, Iterable[Segment]]) -> None:
            (chain, pieces), done = begun, 0
            with np.errstate(all="ignore"):  # an improper posterior overflows; the verdict says so
                for piece in pieces:
                    for whole, part in zip(together, piece, strict=True):
                        whole[chain, done : done + len(part)] = part
                    done += len(piece.positions)
                    if self._leaving.is_set():
                        return

        own = self._team.share(len(positions))
        begun = self._team.chains(self.program, [course(chain) for chain in own])
        self.map(advance, list(zip(own, begun, strict=True)))
        self._team.complete(together, name, positions, metric, step_sizes, tuning)
        self.program.target.evaluations += together.evaluations
        return together
