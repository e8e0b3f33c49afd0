"""A stationary autoregression of the first order. Over a gap, the correlation is a power."""

from typing import Any

import numpy as np
from scipy import sparse

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.syntax import Call
from credibly.modeling.formula.terms.complexity import Persistence
from credibly.modeling.formula.terms.structure import Parameter, Placed
from credibly.modeling.formula.terms.times import Temporal, is_whole
from credibly.modeling.latent.blocks import Precision, Values
from credibly.modeling.protocols import Draws

_MOST_GAPS = 1000


class Autoregression(Temporal):
    """`sigma` is the sd of an effect, and `rho` its correlation with that one step later."""

    def __init__(self, call: Call, cells: Cells, spread: float) -> None:
        super().__init__(call, cells, spread, fewest=3)
        self._rho, count = f"{self.name}_rho", len(self.times)
        # A negative correlation has no power but a whole one.
        self.parameters[self._rho] = Parameter(Persistence(-1.0 if self.is_regular else 0.0), 1.0)
        self.facts += f", with a step of {self.step:.6g}"
        gaps = self._steps(np.diff(self.times))
        self._gaps, kinds, self._counts = np.unique(gaps, return_inverse=True, return_counts=True)
        if len(self._gaps) > _MOST_GAPS:
            raise InputError(
                f"The times of {self.name} have {len(self._gaps):,} different gaps, and the limit "
                f"is {_MOST_GAPS:,}. Round the times, or use rw1."
            )

        def matrix(rows: Any, columns: Any) -> Any:
            places = np.concatenate(rows), np.concatenate(columns)
            return sparse.coo_array((np.ones(len(places[0])), places), (count, count))

        starts = [np.flatnonzero(kinds == kind) for kind in range(len(self._gaps))]
        self.matrices = [
            sparse.eye_array(count, format="coo"),
            *(matrix([i, i + 1], [i, i + 1]) for i in starts),
            *(matrix([i, i + 1], [i + 1, i]) for i in starts),
        ]

    def _steps(self, gaps: Array) -> Array:
        return np.round(gaps / self.step) if self.is_regular else gaps / self.step

    def precision(self, values: Values, xp: Any) -> Precision:
        inverse, kept = values[self.sd_name] ** -2.0, values[self._rho] ** self._gaps
        fresh = (1 - kept) * (1 + kept)
        coefficients = xp.concatenate([np.ones(1), kept**2 / fresh, -kept / fresh])
        log_determinant = len(self.times) * xp.log(inverse) - xp.sum(self._counts * xp.log(fresh))
        return Precision(inverse * coefficients, log_determinant)

    def place(self, cells: Cells) -> Placed:
        placed = super().place(cells)
        if not (self.is_regular and len(placed.new)):
            return placed
        assert placed.index is not None
        nearest = np.minimum(np.searchsorted(self.times, placed.new), len(self.times) - 1)
        steps = (placed.new - self.times[nearest]) / self.step
        if not (whole := is_whole(steps)).all():
            row = int((placed.index == len(self.times) + whole.argmin()).argmax())
            raise InputError(
                f"{self.name} moves in steps of {self.step:g} from {self.times[0]:g}, so it has no "
                f"value at {placed.new[whole.argmin()]:g}, in {cells.table.row(row)}. Round the "
                "time to a step, or fit rw1."
            )
        return placed

    def extend(self, new: Array, draws: Draws, rng: np.random.Generator) -> Array:
        """Each is a bridge from the latest effect before it to the next fitted one."""
        fitted, rho = draws[self.name], draws[self._rho]
        found = np.empty((len(rho), len(new)))
        places = np.searchsorted(self.times, new)

        def link(gap: Any, effect: Array) -> tuple[Array, Array]:
            kept = rho ** self._steps(gap)
            return kept * effect, kept**2

        absent = np.zeros_like(rho), np.zeros_like(rho)
        for n, (time, place) in enumerate(zip(new, places, strict=True)):
            before = after = absent
            if n and places[n - 1] == place:
                before = link(time - new[n - 1], found[:, n - 1])
            elif place:
                before = link(time - self.times[place - 1], fitted[:, place - 1])
            if place < len(self.times):
                after = link(self.times[place] - time, fitted[:, place])
            left, right, both = 1 - before[1], 1 - after[1], 1 - before[1] * after[1]
            noise = draws[self.sd_name] * rng.standard_normal(len(rho))
            mean = (before[0] * right + after[0] * left) / both
            found[:, n] = mean + np.sqrt(left * right / both) * noise
        return found
