"""The posterior as a mixture: a normal field at each of some weighted points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from credibly.methods.latent.component import Component
from credibly.methods.latent.conditional import Conditional, Solve, corrected_laplace
from credibly.methods.numerics import Floats
from credibly.methods.weights import resampled
from credibly.modeling.latent.field import LatentField

_BATCH_NUMBERS = 2_000_000
_SMALL = 1500  # a field and its rows, whose factorisations are all kept for the check


Source = Callable[[Component, int], Floats]
"""Gives so many shifts of the field."""


@dataclass(frozen=True)
class Mixture:
    """What an integration over the hyperparameters found.

    Attributes:
        shares: Of the conditionals. They sum to 1.
        cell: Along each coordinate, the width of the region that a point stands for.
        doubt: The error of the integration, in posterior standard deviations.
        flaw: Why it may have missed some of the mass, as a sentence.
        solve: Gives heights at other points that compare with these.
    """

    model: LatentField
    conditionals: list[Conditional] = field(repr=False)
    shares: Floats
    cell: Floats
    log_evidence: float
    doubt: float = 0.0
    flaw: str | None = None
    solve: Solve = corrected_laplace
    _kept: dict[int, Component] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def points(self) -> Floats:
        return np.array([conditional.point for conditional in self.conditionals])

    @cached_property
    def moments(self) -> tuple[Floats, Floats]:
        """The mean and sd of the points."""
        mean = self.shares @ self.points
        return mean, np.sqrt(self.shares @ (self.points - mean) ** 2)

    def nearest(self, offset: Floats | float = 0.0) -> int:
        """The number of the point that is nearest to so many sds from the mean."""
        mean, sd = self.moments
        distances = (self.points - mean - offset * sd) / (sd + self.cell)
        return int(np.sum(distances**2, axis=1).argmin())

    @property
    def batch(self) -> int:
        """How many draws to work on at once."""
        return max(1, _BATCH_NUMBERS // (self.model.size + self.model.rows))

    def component(self, number: int) -> Component:
        if number in self._kept:
            return self._kept[number]
        component = Component(self.model, self.conditionals[number])
        if self.model.size + self.model.rows <= _SMALL:
            self._kept[number] = component
        return component

    def _smoothed(self, points: Floats, rng: np.random.Generator) -> Floats:
        """Spread over their cells, and shrunk so that the variance stays (Liu and West 2001)."""
        mean, sd = self.moments
        spread = points - mean + self.cell * rng.uniform(-0.5, 0.5, points.shape)
        return mean + spread * sd / np.sqrt(sd**2 + self.cell**2 / 12)

    def _runs(self, numbers: np.ndarray) -> Iterator[tuple[Component, slice]]:
        distinct, starts, counts = np.unique(numbers, return_index=True, return_counts=True)
        for number, start, count in zip(distinct, starts, counts, strict=True):
            component = self.component(number)
            for first in range(start, start + count, self.batch):
                yield component, slice(first, min(first + self.batch, start + count))

    def draw(
        self, places: np.ndarray, rng: np.random.Generator, source: Source
    ) -> dict[str, Floats]:
        """Of each variable, with the draw first. The `n`-th that is made goes to `places[n]`."""
        numbers = np.sort(resampled(self.shares, len(places), rng))
        values = self.model.constrain(self._smoothed(self.points[numbers], rng))[1]
        draws: dict[str, Floats] = {}
        for component, run in self._runs(numbers):
            fields = component.conditional.mean + source(component, run.stop - run.start)
            found = self.model.report(fields, {name: x[run] for name, x in values.items()})
            for name, x in found.items():
                if name not in draws:
                    draws[name] = np.empty((len(places), *x.shape[1:]))
                draws[name][places[run]] = x
        return draws
