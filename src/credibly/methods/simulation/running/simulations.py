"""The simulations of one run."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from credibly.methods.method import Run
from credibly.methods.numerics import Floats
from credibly.methods.simulation.running.batch import Batch, Fate, Outcome
from credibly.methods.simulation.running.journal import Journal, are_close
from credibly.methods.simulation.running.placement import runner_for
from credibly.methods.simulation.running.tally import PATIENCE, Tally
from credibly.modeling.protocols import Simulating

_REPEATED = 3


def _trial_and_rest(batches: list[Batch]) -> list[list[Batch]]:
    """A simulator is judged by the same first rows on any cores, so the rest wait for those."""
    cuts = [(batch, max(PATIENCE - batch.start, 0)) for batch in batches]
    return [
        [batch.part(0, cut) for batch, cut in cuts if cut],
        [batch.part(cut) for batch, cut in cuts if cut < batch.size],
    ]


class Simulations:
    """Numbers the simulations of a run, which fixes their streams. Use it in a `with` block.

    A method that is deterministic given the seed and these results can be resumed: it runs again
    from its start, and `run.checkpoint` gives it the results that it had.

    Args:
        budget: How many simulations there will be at most.
        settings: The options that tell this run from another, as JSON can hold them.
        executor: Has `submit`, and is left open. Without it, there is a process on each core.
        timeout: In seconds, for one simulation.

    Attributes:
        count: Of the simulations so far, failed ones included.
    """

    def __init__(
        self,
        model: Simulating,
        run: Run,
        *,
        budget: int,
        settings: Mapping[str, Any],
        executor: Any = None,
        timeout: float | None = None,
    ) -> None:
        self._size, self._progress, self._budget = model.summarize.size, run.progress, budget
        self._tally, self.count = Tally(), 0
        settings = {**settings, "seed": run.seed}
        self._journal = Journal(run.checkpoint, model, settings) if run.checkpoint else None
        self._runner = runner_for(model, run.seed, executor, timeout)

    def __enter__(self) -> "Simulations":
        return self

    def __exit__(self, kind: Any, error: BaseException | None, _: Any) -> None:
        try:
            # A method may catch Ctrl-C, and go on with the simulations that it has.
            self._runner.close(is_clean=error is None and self.count >= self._budget)
        finally:
            if self._journal:
                self._journal.close()
        if error is None:
            self._tally.check(is_final=True)

    @property
    def failures(self) -> dict[str, Any]:
        """The count of each kind, and under `"first"` a line on the first, or `None`."""
        return self._tally.report()

    def run(self, params: Mapping[str, Any]) -> Floats:
        """From arrays `(n, ...)` to summaries `(n, k)`, with a row of NaN for each failure."""
        batch = Batch(self.count, {name: np.asarray(values) for name, values in params.items()})
        summaries = np.empty((batch.size, self._size))
        for outcome in self._outcomes(batch) if batch.size else ():
            summaries[outcome.start - batch.start :][: len(outcome.fates)] = outcome.summaries
            self._tally.add(outcome, batch)
            self.count += len(outcome.fates)
            self._progress("Simulating", self.count, self._budget)
        self._tally.check(is_final=self.count >= self._budget)
        return summaries

    def _outcomes(self, batch: Batch) -> Iterator[Outcome]:
        replayed = self._journal.replay(batch) if self._journal else []
        if replayed and not self._tally.has_success:
            self._check_same_simulator(replayed, batch)
        yield from replayed
        ends = [0, *(outcome.start + len(outcome.fates) - batch.start for outcome in replayed)]
        starts = [*(outcome.start - batch.start for outcome in replayed), batch.size]
        gaps = [batch.part(*gap) for gap in zip(ends, starts, strict=True) if gap[0] < gap[1]]
        for stage in [gaps] if self._tally.has_success else _trial_and_rest(gaps):
            for outcome in self._simulated(stage):
                if self._journal:
                    self._journal.add(outcome, batch)
                yield outcome
                self._tally.check()

    def _simulated(self, batches: list[Batch]) -> Iterator[Outcome]:
        for outcome in self._runner.run(batches) if batches else ():
            is_lost = (outcome.fates == Fate.SUCCEEDED) & ~np.isfinite(outcome.summaries).all(1)
            fates = np.where(is_lost, np.uint8(Fate.NON_FINITE), outcome.fates)
            summaries = np.where(fates[:, None] == Fate.SUCCEEDED, outcome.summaries, np.nan)
            if len(fates):
                yield outcome._replace(summaries=summaries, fates=fates)

    def _check_same_simulator(self, replayed: list[Outcome], batch: Batch) -> None:
        """Repeats a few simulations. Unlike a hash of code, that sees data and ignores comments.

        A simulator with randomness beyond our reach does not even repeat itself, and is let pass.
        """
        recorded = [
            (outcome.start + row - batch.start, outcome.summaries[row])
            for outcome in replayed
            for row in np.flatnonzero(outcome.fates == Fate.SUCCEEDED)[:_REPEATED].tolist()
        ][:_REPEATED]

        def repeat() -> list[Floats]:
            found = self._simulated([batch.part(row, row + 1) for row, _ in recorded])
            by_row = {o.start - batch.start: o for o in found if o.fates[0] != Fate.TIMED_OUT}
            return [by_row[row].summaries[0] if row in by_row else old for row, old in recorded]

        assert self._journal is not None
        now = repeat()
        if not are_close(now, [old for _, old in recorded]) and are_close(now, repeat()):
            raise self._journal.refusal(
                "another model: the simulator or its summary now gives other results"
            )
