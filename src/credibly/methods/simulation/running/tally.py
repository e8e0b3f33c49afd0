"""Counts the simulations that fail, and gives up on a simulator that never works."""

from typing import Any

import numpy as np

from credibly.errors import InputError, listed
from credibly.methods.simulation.running.batch import Batch, Fate, Outcome

_FAILURES = (Fate.RAISED, Fate.NON_FINITE, Fate.TIMED_OUT, Fate.CRASHED)
_WORDS = {
    Fate.RAISED: "raised an exception",
    Fate.NON_FINITE: "returned NaN, an infinity or None",
    Fate.TIMED_OUT: "passed the timeout",
    Fate.CRASHED: "ended its process",
}
PATIENCE = 500  # a simulator that works on 2% of the prior passes but once in 24,000 runs
_COST_OF_WAITING = 20  # a timeout or a crash takes long, so it counts as this many failures


def _shown(value: Any) -> str:
    """In full for a scalar, so that the failure can be repeated."""
    if np.ndim(value) == 0:
        return repr(value.item())
    return " ".join(np.array2string(value, separator=", ", threshold=20).split())


class Tally:
    def __init__(self) -> None:
        self._counts = np.zeros(len(_FAILURES) + 1, int)
        self._firsts: dict[Fate, tuple[int, str, str]] = {}
        """Of each kind of failure: its place in the run, its parameters and its traceback."""

    @property
    def has_success(self) -> bool:
        return bool(self._counts[Fate.SUCCEEDED])

    def add(self, outcome: Outcome, batch: Batch) -> None:
        """`batch` includes the rows of `outcome`."""
        counts = np.bincount(outcome.fates, minlength=len(self._counts))
        self._counts += counts
        for fate in (fate for fate in _FAILURES if counts[fate]):
            place = outcome.start + int(np.argmax(outcome.fates == fate))
            if fate not in self._firsts or place < self._firsts[fate][0]:
                row = place - batch.start
                params = ", ".join(f"{k}={_shown(v[row])}" for k, v in batch.params.items())
                if fate == Fate.CRASHED:
                    params += f", with {outcome.ending}"
                self._firsts[fate] = place, params, outcome.traceback * (fate == Fate.RAISED)

    def report(self) -> dict[str, Any]:
        counts = {fate.name.lower(): int(self._counts[fate]) for fate in _FAILURES}
        if not self._firsts:
            return {**counts, "first": None}
        fate = min(self._firsts, key=self._firsts.__getitem__)
        _, params, traceback = self._firsts[fate]
        what = f"raised {_exception(traceback)}" if traceback else _WORDS[fate]
        return {**counts, "first": f"{what} at {params}"}

    def check(self, *, is_final: bool = False) -> None:
        """Raise if all have failed: of enough to judge by, or of however many if `is_final`."""
        waits = self._counts[Fate.TIMED_OUT] + self._counts[Fate.CRASHED]
        spent = self._counts.sum() + (_COST_OF_WAITING - 1) * waits
        if self.has_success or spent < (1 if is_final else PATIENCE):
            return
        if not is_final and min(self._firsts.values())[0]:
            return  # until the very first is in, so that the error is the same on any cores
        kinds = listed(f"{self._counts[f]:,} {_WORDS[f]}" for f in _FAILURES if self._counts[f])
        fate = min(self._firsts, key=lambda fate: (fate != Fate.RAISED, self._firsts[fate]))
        _, params, traceback = self._firsts[fate]
        advice = "Mend the simulator or the summary, or narrow the prior."
        advice += " Or raise timeout." * (Fate.TIMED_OUT in self._firsts)
        advice += " JAX code needs jittable=True." * ("PRNG key type" in traceback)
        raise InputError(
            f"All {self._counts.sum():,} simulations so far failed: {kinds}. {advice} The first "
            f"that {_WORDS[fate]} had {params}.\n\n{traceback}".rstrip()
        )


def _exception(traceback: str) -> str:
    """The line that names the last exception."""
    lines = traceback.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return next((line for line in lines if line[:1].strip()), "an exception")[:200]
