"""The one loop of coordinate ascent.

Sweeps crawl wherever the factors depend much on each other. But a sweep's change of the moments is
nearly the bound's gradient, and its change of the natural parameters is the natural gradient. So
sweeps precondition L-BFGS (after Jamshidian and Jennrich 1997), whose leaps are kept only if they
raise the bound.
"""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from credibly.methods.numerics import Floats

Arrays = Mapping[str, Floats]

_GAIN_PER_VALUE, _ROUNDING = 1e-5, 1e-14
_BRISK, _SUDDEN = 1e-2, 1e-4  # falls in the promise; the second shows that no direction is slow
_MEMORY, _REMEMBERED_NUMBERS, _LEAST_CURVATURE = 12, 20_000_000, 0.05
_GROWTH, _MOST_CUTS, _MOST_TRIALS = 3.0, 8, 2


class Factors(NamedTuple):
    naturals: Arrays
    moments: Arrays


class Sweep(NamedTuple):
    """Factors `before` and `after` each has been updated once, and the bound before.

    Attributes:
        hidden: The best distribution of what is not among the factors, given those before.
    """

    before: Factors
    after: Factors
    bound: Any
    hidden: Any


class Ascent(NamedTuple):
    """Where it ended, and the bound at each step that was kept."""

    last: Sweep
    trace: list[float]
    passes: int
    has_converged: bool


def tolerance(values: int) -> float:
    """The gain that counts as none, for so many free values."""
    return _GAIN_PER_VALUE * values


class _Leaper:
    """Remembers how the gradient changed over the last steps."""

    def __init__(self, first: Sweep) -> None:
        self._shapes = {name: x.shape for name, x in first.after.naturals.items()}
        self._place, self._step, self._gradient = self._read(first)
        memory = min(_MEMORY, _REMEMBERED_NUMBERS // max(len(self._place), 1))
        self._history = deque[tuple[Floats, Floats, Floats]](maxlen=memory)
        self._length = 1.0

    def _read(self, sweep: Sweep) -> tuple[Floats, Floats, Floats]:
        natural, moment, next_natural, next_moment = (
            np.concatenate([[], *(arrays[name].ravel() for name in self._shapes)])
            for arrays in (*sweep.before, *sweep.after)
        )
        return natural, next_natural - natural, next_moment - moment

    @property
    def promise(self) -> float:
        """About what a plain sweep would gain."""
        return float(self._step @ self._gradient) / 2

    def _naturals(self, place: Floats) -> Arrays:
        parts = np.split(place, np.cumsum([np.prod(shape) for shape in self._shapes.values()]))
        return {
            k: x.reshape(shape) for (k, shape), x in zip(self._shapes.items(), parts, strict=False)
        }

    def _direction(self) -> Floats:
        gradient, direction, weights = self._gradient.copy(), self._step.copy(), []
        for move, of_step, of_gradient in reversed(self._history):
            weights.append(weight := move @ gradient / (move @ of_gradient))
            gradient -= weight * of_gradient
            direction -= weight * of_step
        for (move, _, of_gradient), weight in zip(self._history, reversed(weights), strict=True):
            direction += move * (weight - of_gradient @ direction / (move @ of_gradient))
        return direction

    def leap(self, last: Sweep, sweep: Callable[[Arrays], Sweep], trials: int) -> Sweep | None:
        """To a bound no lower than the last, if so many trials find one."""
        direction = self._direction()
        for _ in range(_MOST_CUTS if trials and (self._history or self._length > 1) else 0):
            try:
                found = sweep(self._naturals(self._place + self._length * direction))
            except np.linalg.LinAlgError:
                self._length /= _GROWTH
                continue
            if (gain := (found.bound - last.bound).item()) >= 0:
                return found
            if not (
                (trials := trials - 1) and (hope := self._length * self._gradient @ direction) > 0
            ):
                break
            self._length *= max(0.1, hope / (2 * (hope - gain)))  # the top of a parabola
        self._history.clear()
        self._length = 1.0
        return None

    def learn(self, found: Sweep) -> None:
        place, step, gradient = self._read(found)
        move, of_gradient = place - self._place, self._gradient - gradient
        if step @ gradient / 2 < _BRISK * self.promise:  # plain sweeps can hardly be bettered
            self._history.clear()
            self._length = 1.0
        elif move @ of_gradient > _LEAST_CURVATURE * abs(move @ self._gradient):
            self._history.append((move, self._step - step, of_gradient))
            self._length = 1.0
        else:  # the bound has not begun to level off
            self._length = max(self._length, 1.0) * _GROWTH
        self._place, self._step, self._gradient = place, step, gradient


def ascend(sweep: Callable[[Arrays], Sweep], start: Arrays, least: float, most: int) -> Ascent:
    """Until under `least` is left to gain, or `most` passes are spent.

    `sweep` raises `LinAlgError` for natural parameters that are not proper.
    """
    passes = 0

    def counted(naturals: Arrays) -> Sweep:
        nonlocal passes
        found = sweep(naturals)
        passes += 1
        return found

    last = counted(start)
    trace, leaper = [last.bound.item()], _Leaper(last)
    while passes < most and np.isfinite(trace[-1]):
        trials = min(_MOST_TRIALS, most - passes - 1)
        last = leaper.leap(last, counted, trials) or counted(last.after.naturals)
        trace.append(last.bound.item())
        promised = leaper.promise
        leaper.learn(last)
        has_landed = leaper.promise < min(least, _SUDDEN * promised)
        if has_landed or (
            len(trace) > 2 and trace[-1] - trace[-3] < least + _ROUNDING * abs(trace[-1])
        ):
            return Ascent(last, trace, passes, True)
    return Ascent(last, trace, passes, False)
