"""The log posterior of the hyperparameters, with the field integrated out; and its peak."""

from collections import deque
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from credibly.methods.latent.conditional import Conditional, Solve
from credibly.methods.numerics import Floats
from credibly.modeling.latent.field import LatentField

_REMEMBERED = 24
_FIRST_STEP, _STEP_IN_SDS, _STEP_LIMITS = 0.2, 0.3, (1e-4, 0.3)
_ARRIVED, _MOST_STEPS = 0.1, 60  # in posterior standard deviations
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


class _Differences:
    """Derivatives of the depth, over steps so long that the field's tolerance does not show."""

    def __init__(self, surface: Surface) -> None:
        self._surface, self._steps = surface, np.full(surface.size, _FIRST_STEP)
        self._depths: dict[bytes, float] = {}
        self._derivatives: dict[bytes, tuple[Floats, Floats]] = {}
        self._lowest = np.inf

    def depth(self, point: Floats) -> float:
        if (key := point.tobytes()) not in self._depths:
            self._depths[key] = -self._surface.height(point.copy())
        return self._depths[key]

    def derivatives(self, point: Floats) -> tuple[Floats, Floats]:
        if (key := point.tobytes()) not in self._derivatives:
            found = np.zeros_like(point), np.eye(len(point))
            if self.depth(point) < self._lowest:  # the optimiser rejects any other point
                self._lowest, found = self.depth(point), self._measured(point)
            self._derivatives[key] = found
        return self._derivatives[key]

    def _measured(self, point: Floats) -> tuple[Floats, Floats]:
        level, steps, moves = self.depth(point), self._steps, np.diag(self._steps)
        up, down = (np.array([self.depth(point + s * move) for move in moves]) for s in (1, -1))
        hessian = np.diag(up + down - 2 * level)
        for a, b in combinations(range(len(point)), 2):
            both = self.depth(point + moves[a] + moves[b])
            hessian[a, b] = hessian[b, a] = both - up[a] - up[b] + level
        if not np.isfinite(hessian).all():
            raise NoPosterior(f"The search for the hyperparameters failed. {self._cause}")
        hessian /= np.outer(steps, steps)
        self._steps = np.clip(_STEP_IN_SDS / np.sqrt(np.abs(np.diag(hessian))), *_STEP_LIMITS)
        return (up - down) / (2 * steps), hessian

    @property
    def _cause(self) -> str:
        return self._surface.failures[-1][1]

    def peak(self, point: Floats) -> tuple[Peak, float]:
        """Also how far it still is to the mode, in standard deviations."""
        gradient, hessian = self.derivatives(point)
        values, axes = np.linalg.eigh(hessian)
        values = np.maximum(values, _LEAST_CURVATURE)
        distance = float(np.linalg.norm(gradient @ axes / np.sqrt(values)))
        return Peak(point, -self.depth(point), (axes * values) @ axes.T), distance


def find_peak(
    surface: Surface, start: Floats, is_known: Callable[[Floats], bool] = lambda _: False
) -> Peak:
    """It only places a design, so it need not be exact. The search ends where `is_known`."""
    from scipy.optimize import minimize  # slow to import

    differences = _Differences(surface)
    if differences.depth(start) == np.inf:
        raise NoPosterior(f"The fit failed at its start. {surface.failures[-1][1]}")

    def stop_when_near(intermediate_result: Any) -> None:
        if is_known(point := intermediate_result.x) or differences.peak(point)[1] < _ARRIVED:
            raise StopIteration

    if surface.size and differences.peak(start)[1] >= _ARRIVED:
        start = minimize(
            differences.depth,
            start,
            method="trust-exact",
            jac=lambda point: differences.derivatives(point)[0],
            hess=lambda point: differences.derivatives(point)[1],
            callback=stop_when_near,
            options={"initial_trust_radius": 2.0, "maxiter": _MOST_STEPS},
        ).x
    return differences.peak(start)[0]
