"""The one loop: update all sites at once, by a share of the step that keeps them stable."""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from credibly.methods.numerics import Floats

_MOST_SWEEPS, _PATIENCE, _GAIN = 200, 20, 0.9
_LEAST_SHARE, _RECOVERY, _MOST_HALVINGS = 0.05, 1.5, 30
_LONGEST_MOVE = 2.0  # moments say little of what lies further off
_ENOUGH = 0.01  # where the tolerance is out of reach, as at a jump in a likelihood


class Match(NamedTuple):
    """What the tilted distributions say of an approximation.

    Attributes:
        step: The change of the sites that would give it each one's moments, if taken alone.
        gaps: From its moments to theirs, in its standard deviations.
    """

    step: Floats
    gaps: Floats
    log_evidence: float


class Product(Protocol):
    """The normal that some sites multiply to."""

    sites: Floats

    def moved(self, step: Floats) -> Self:
        """Raises `LinAlgError` if the result is improper."""

    def distance(self, other: Self) -> float:
        """The largest change of a mean, in standard deviations, or of a log sd."""


P = TypeVar("P", bound=Product)


class Settled(NamedTuple, Generic[P]):
    """`failure` is a sentence."""

    product: P
    log_evidence: float
    failure: str | None = None


def advance(product: P, step: Floats, share: float) -> tuple[P, float]:
    """By as much of `share` as keeps it proper and near; and how much that is."""
    for halving in range(_MOST_HALVINGS):
        try:
            moved = product.moved((taken := share / 2**halving) * step)
        except np.linalg.LinAlgError:
            continue
        if product.distance(moved) < _LONGEST_MOVE:
            return moved, taken
    raise np.linalg.LinAlgError("Every step of expectation propagation made the normal improper.")


def _next_share(share: float, before: Floats, gaps: Floats) -> float:
    """The one that would close the gaps, were they linear in it (Irons and Tuck 1969)."""
    closed = before - gaps
    factor = np.vdot(before, closed) / (np.vdot(closed, closed) or 1.0)
    return float(np.clip(share * (factor if factor > 0 else _RECOVERY), _LEAST_SHARE, 1))


def _has_stalled(changes: list[float]) -> bool:
    recent, earlier = changes[-_PATIENCE:], changes[-2 * _PATIENCE : -_PATIENCE]
    return len(earlier) >= _PATIENCE / 2 and not min(recent) < _GAIN * min(earlier)


def unsettled(count: str, change: float) -> str:
    return (
        f"Expectation propagation did not converge: after {count} it was still {change:.2g} sd "
        "from a fixed point. The posterior may be improper or have several modes. A lower "
        "power is more stable."
    )


def settle(product: P, match: Callable[[P], Match], tolerance: float) -> Settled[P]:
    """Until the gaps, and the move of a whole step, are within `tolerance`."""
    share, before, changes = 1.0, None, []
    for _ in range(_MOST_SWEEPS):
        try:
            step, gaps, log_evidence = match(product)
            share = share if before is None else _next_share(share, before, gaps)
            moved, share = advance(product, step, share)
        except np.linalg.LinAlgError as error:
            return Settled(product, np.nan, str(error))
        change = max(np.abs(gaps).max(), product.distance(moved) / share)
        product, before = moved, gaps
        changes.append(change)
        if change < tolerance or _has_stalled(changes):
            break
    if change < max(tolerance, _ENOUGH):
        return Settled(product, log_evidence)
    return Settled(product, np.nan, unsettled(f"{len(changes)} sweeps", change))
