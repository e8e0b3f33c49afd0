"""The log posterior of the hyperparameters, with the field integrated out; and its peak."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from credibly.methods.latent.conditional import Conditional, Solve
from credibly.methods.numerics import Floats
from credibly.modeling.latent.differences import slope_and_curvature
from credibly.modeling.latent.field import LatentField

_REMEMBERED = 24
_FIRST_STEP, _STEP_IN_SDS, _STEP_LIMITS = 0.2, 0.3, (1e-4, 0.3)
_ARRIVED = 0.15  # in posterior standard deviations
_FIRST_REACH, _MOST_STEPS, _MOST_HALVINGS = 3.0, 60, 30
_LEAST_CURVATURE = 0.04


class NoPosterior(Exception):
    """The method could not do as asked. The message is a sentence for the verdict."""


class Surface:
    """Each point's field starts from that of a recent point near it.

    Attributes:
        evaluations: So far.
        highest: The best conditional so far.
        failures: Each point at which none was found, and why.
    """

    def __init__(self, field: LatentField, solve: Solve, on_step: Callable[[], None]) -> None:
        self.field, self.size, self.evaluations = field, field.layout.size, 0
        self._solve, self._on_step = solve, on_step
        self._recent: deque[Conditional] = deque(maxlen=_REMEMBERED)
        self.highest: Conditional | None = None
        self.failures: list[tuple[Floats, str]] = []

    def __call__(self, point: Floats) -> Conditional | None:
        self._on_step()
        self.evaluations += 1
        known = [*self._recent, *filter(None, [self.highest])]
        near = min(known, key=lambda other: np.sum((other.point - point) ** 2), default=None)
        try:
            found = self._solve(self.field.given(point), near)
            if not np.isfinite(found.height):
                raise np.linalg.LinAlgError("The density is not finite.")
        except np.linalg.LinAlgError as error:
            self.failures.append((point, str(error)))
            return None
        self._recent.append(found)
        if self.highest is None or found.height > self.highest.height:
            self.highest = found
        return found

    def height(self, point: Floats) -> float:
        return found.height if (found := self(point)) else -np.inf


class Peak(NamedTuple):
    """`curvature` is positive definite."""

    point: Floats
    height: float
    curvature: Floats


def find_peak(
    surface: Surface, point: Floats, is_known: Callable[[Floats], bool] = lambda _: False
) -> Peak:
    """By Newton's method. It only places a design, so it stops early, or where `is_known`."""
    if (level := surface.height(point)) == -np.inf:
        raise NoPosterior(f"The fit failed at its start. {surface.failures[-1][1]}")
    steps, reach = np.full(surface.size, _FIRST_STEP), _FIRST_REACH
    for _ in range(_MOST_STEPS):
        # The steps are so long that the field's tolerance cannot show.
        gradient, curvature = slope_and_curvature(surface.height, point, level, steps)
        if not np.isfinite(curvature).all():
            cause = surface.failures[-1][1]
            raise NoPosterior(f"The search for the hyperparameters failed. {cause}")
        steps = np.clip(_STEP_IN_SDS / np.sqrt(np.abs(np.diag(curvature))), *_STEP_LIMITS)
        values, axes = np.linalg.eigh(curvature)
        values = np.maximum(np.abs(values), _LEAST_CURVATURE)
        curvature, move = (
            (axes * values) @ axes.T,
            axes @ np.clip(gradient @ axes / values, -reach, reach),
        )
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            if move @ gradient * share < _ARRIVED**2:
                return Peak(point, level, curvature)
            if (found := surface.height(point + share * move)) > level:
                point, level, reach = point + share * move, found, 2 * share * reach
                break
        if is_known(point):
            break
    return Peak(point, level, curvature)
