"""The one loop of coordinate ascent.

Sweeps crawl wherever the factors depend much on each other. So two in a row are extrapolated
(SQUAREM: Varadhan and Roland 2008), and the leap is kept only if it raises the bound.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from credibly.methods.numerics import Floats

Arrays = Mapping[str, Floats]

_GAIN_PER_VALUE, _ROUNDING = 1e-5, 1e-14
_GROWTH = 4.0  # of the longest leap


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


def _stride(first: Sweep, second: Sweep) -> float:
    """The ratio of the speed to the acceleration, in the Fisher metric, which has no units."""
    speed = acceleration = 0.0
    path = first.before, first.after, second.after
    for name in first.before.naturals:
        (a, b, c), (x, y, z) = ([factors[part][name] for factors in path] for part in (0, 1))
        speed += float(np.vdot(b - a, y - x))
        acceleration += float(np.vdot(c - 2 * b + a, z - 2 * y + x))
    return (speed / acceleration) ** 0.5 if min(speed, acceleration) > 0 else 1.0


def _leap(first: Sweep, second: Sweep, stride: float) -> Arrays:
    middle, end = first.after.naturals, second.after.naturals
    return {
        name: x + 2 * stride * (middle[name] - x) + stride**2 * (end[name] - 2 * middle[name] + x)
        for name, x in first.before.naturals.items()
    }


def ascend(sweep: Callable[[Arrays], Sweep], start: Arrays, least: float, most: int) -> Ascent:
    """Until two steps gain under `least`, or `most` passes are spent.

    `sweep` raises `LinAlgError` for natural parameters that are not proper.
    """
    passes, longest = 0, _GROWTH

    def counted(naturals: Arrays) -> Sweep:
        nonlocal passes
        found = sweep(naturals)
        passes += 1
        return found

    def leap_from(first: Sweep, second: Sweep) -> Sweep | None:
        nonlocal longest
        stride = min(_stride(first, second), longest)
        while stride > 1.1:
            with suppress(np.linalg.LinAlgError):
                found = counted(_leap(first, second, stride))
                if not found.bound >= second.bound:  # it may have overshot in a fast direction
                    found = counted(found.after.naturals)
                is_higher = bool(found.bound >= second.bound)
                longest = max(longest, stride * _GROWTH) if is_higher else max(stride / 2, 2)
                return found if is_higher else None
            stride = (stride + 1) / 2
        return None

    last = counted(start)
    trace = [last.bound.item()]
    while passes < most and np.isfinite(trace[-1]):
        first, last = last, counted(last.after.naturals)
        trace.append(last.bound.item())
        if len(trace) > 2 and trace[-1] - trace[-3] < least + _ROUNDING * abs(trace[-1]):
            return Ascent(last, trace, passes, True)
        if passes + 2 <= most and (found := leap_from(first, last)):
            last = found
            trace.append(last.bound.item())
    return Ascent(last, trace, passes, False)
