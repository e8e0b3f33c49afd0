"""The times of a term: their spacing, and each row's place among them."""

import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.design import check_magnitude
from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.syntax import Call
from credibly.modeling.formula.terms.structure import Placed, Structure

_MOST_STEPS_A_GAP = 4.5  # typically; or times in seconds would always have a step of 1
_SAME = 1e-13  # relative to the largest time: 0.1 + 0.2 is 0.3
_WHOLE = 0.02  # in steps: months may be written as years with three decimals


def read_input(call: Call, cells: Cells, n: int = 0) -> Array:
    x = cells.numbers(call.inputs[n], call.name, "Number them in their order.")
    check_magnitude(call.inputs[n].name, x)
    return x


def distinct(times: Array, tolerance: float) -> Array:
    times = np.unique(times)
    return times[np.diff(times, prepend=-np.inf) > tolerance]


def is_whole(steps: Array) -> NDArray[np.bool_]:
    return np.abs(steps - np.round(steps)) < _WHOLE


def _step(times: Array) -> tuple[float, bool]:
    """Also whether every gap is a whole number of steps."""
    gaps, step = np.diff(times), np.ptp(times)
    if (gaps == np.round(gaps)).all() and step < 2**53:
        step = np.gcd.reduce(gaps.astype(np.int64))
    else:
        step /= np.round(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).sum()
    is_regular = bool(is_whole(gaps / step).all() and np.median(gaps) < _MOST_STEPS_A_GAP * step)
    return float(step if is_regular else np.median(gaps)), is_regular


class Temporal(Structure):
    """With an effect for each distinct time.

    Attributes:
        step: If `is_regular`, the longest of which every gap is a multiple; else the median gap.
        period: After which the times repeat, if they do.
    """

    is_chain = True

    def __init__(self, call: Call, cells: Cells, spread: float, fewest: int) -> None:
        super().__init__(call, spread)
        times, self.period = read_input(call, cells), call.options.get("period")
        self._start, self.tolerance = times.min(), _SAME * np.abs(times).max()
        if (times == np.round(times)).all():
            self.tolerance = min(self.tolerance, 0.25)
        self.times = distinct(self._wrapped(times), self.tolerance)
        if len(self.times) < fewest:
            raise InputError(
                f"{self.name} needs at least {fewest} distinct times, and has {len(self.times)}. "
                f"Use C({self.axis}) instead."
            )
        self.step, self.is_regular = _step(self.times)
        if call.options.get("cyclic") and not self.period:
            self.period = float(np.ptp(self.times)) + self.step
        are_integers = (self.times == np.round(self.times)).all() and np.abs(times).max() < 2**62
        self.labels = (self.times.astype(np.int64) if are_integers else self.times).tolist()
        self.facts = f"{len(self.times):,} times in {self.name}"
        self.facts += f", with a period of {self.period:.10g}" if self.period else ""

    def _wrapped(self, times: Array) -> Array:
        if not self.period:
            return times
        with np.errstate(all="ignore"):
            cycles = np.floor((times - self._start + self.tolerance) / self.period)
            wrapped = times - self.period * cycles
            is_in_one_cycle = np.ptp(np.append(wrapped, self._start)) < self.period
        if not is_in_one_cycle:
            raise InputError(
                f"{self.name} has times as large as {np.abs(times).max():g}, beside which float64 "
                f"cannot hold a period of {self.period:g}. Give the period in the units of the "
                "times, and count the times from a nearer start."
            )
        return wrapped

    def place(self, cells: Cells) -> Placed:
        times, known = self._wrapped(read_input(self.call, cells)), self.times
        index = np.minimum(np.searchsorted(known, times - self.tolerance), len(known) - 1)
        is_new = np.abs(known[index] - times) > self.tolerance
        new = distinct(times[is_new], self.tolerance)
        index[is_new] = len(known) + np.searchsorted(new, times[is_new], "right") - 1
        return Placed(self, index, new=new)
