"""Random walks of the first and second order, at any spacing (Lindgren and Rue 2008).

Each is scaled so that the geometric mean of its variances is 1 (Soerbye and Rue 2014).
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.syntax import Call
from credibly.modeling.formula.terms.times import Temporal, distinct
from credibly.modeling.latent.blocks import Values
from credibly.modeling.latent.markov import markov_normal
from credibly.modeling.protocols import Draws

# Rounding the precision moves the log density by about 1e-16 times its trace.
_LARGEST_TRACE, _LARGEST_NEW_TRACE = 1.2e14, 2e15
_MOST_STEPS_AHEAD = 500


def _differences(count: int, is_cyclic: bool) -> Any:
    same = sparse.eye_array(count, format="csr")
    return (same[np.roll(np.arange(count), -1)] - same)[: count - (not is_cyclic)]


class Walk(Temporal):
    """Its effects sum to 0. An open walk of the second order has a slope with a prior of its own.

    Times count in units of their range, in which the precision is of a moderate size.
    """

    is_scale_family = True

    def __init__(self, call: Call, cells: Cells, spread: float, slope_sd: float | None) -> None:
        """`slope_sd` is per sd of the times. Without it, another term holds the slope."""
        self._order = 1 if call.function == "rw1" else 2
        super().__init__(call, cells, spread, fewest=self._order + 2)
        count = len(self.times)
        line = (self.times - self.times.mean()) / self.times.std()
        has_line = self._order == 2 and not self.period
        self._line = line[:, None][:, : int(has_line and slope_sd is not None)]
        self._log_slope_sd = np.log([slope_sd or 1.0])[: self._line.shape[1]]
        null_space = np.array([np.ones(count), line - line.mean()][: 1 + has_line])
        self.constraints = sparse.csr_array(null_space / np.sqrt(count))
        self.pins = [0, count - 1][: 1 + has_line]
        self.mode_count = count - len(self.pins)

        raw = self._roughness(self.times)
        rough_variance = 0.15 if self._order == 1 else 0.002
        self._check_rounding(raw.trace() * rough_variance)
        normal = markov_normal(raw * rough_variance, self.constraints, self.pins)
        change = np.exp(np.log(normal.variances).mean())
        self._scale = rough_variance * change
        self.matrices = [raw * self._scale]
        self.log_determinant = normal.log_determinant + self.mode_count * np.log(change)

    def _roughness(self, times: Array) -> Any:
        """The precision of the integrated square of the first or second derivative."""
        is_cyclic = bool(self.period)
        ends = np.append(times, times[0] + self.period) if self.period else times
        gaps = np.diff(ends) / (self.period or np.ptp(self.times))
        root, widths = sparse.diags_array(1 / gaps) @ _differences(len(times), is_cyclic), 1 / gaps
        if self._order == 2:
            changes = _differences(len(gaps), is_cyclic)
            root, widths = changes @ root, abs(changes) @ gaps / 2
        return sparse.csr_array(root.T @ sparse.diags_array(1 / widths) @ root)

    def _check_rounding(self, trace: float) -> None:
        if not trace < _LARGEST_TRACE:
            gaps = np.diff(self.times)
            raise InputError(
                f"{self.name} has {len(self.times):,} times over a range of "
                f"{np.ptp(self.times):g}, some only {gaps.min():g} apart, which is finer than "
                "float64 can hold. The limit of rw2 is about 10,000 even steps. Round the times "
                f"to fewer steps, or use {'rw1 or ' * (self._order == 2)}gp."
            )

    @cached_property
    def columns(self) -> Array:
        return self._line

    def log_sds(self, values: Values, xp: Any) -> Any:
        return self._log_slope_sd

    def _with_steps(self, new: Array) -> Array:
        """A forecast of the second order depends on the steps that lead to it."""
        if self._order == 1 or self.period:
            return new
        found = [new]
        for end, reach in ((self.times[0], new.min()), (self.times[-1], new.max())):
            if not self.times[0] < reach < self.times[-1]:
                count = int(min(abs(reach - end) / self.step + 0.5, _MOST_STEPS_AHEAD))
                steps = np.linspace(end, reach, count + 1)[1:]
                steps = steps[(steps < self.times[0]) | (steps > self.times[-1])]
                after = np.minimum(np.searchsorted(new, steps - self.step / 2), len(new) - 1)
                found.append(steps[np.abs(new[after] - steps) > self.step / 2])
        return distinct(np.concatenate(found), self.tolerance)

    def extend(self, new: Array, draws: Draws, rng: np.random.Generator) -> Array:
        added = self._with_steps(new)
        times = np.concatenate([self.times, added])
        order = np.argsort(times)
        known, unknown = np.split(np.argsort(order), [len(self.times)])
        rows = (self._roughness(times[order]) * self._scale)[unknown]
        stretch = 1 if self.period else np.ptp(times) / np.ptp(self.times)
        trace = rows[:, unknown].trace() * min(stretch, len(added)) ** (2 * self._order - 1)
        if not trace < _LARGEST_NEW_TRACE:
            raise InputError(
                f"The new times of {self.name} are too many or too close together for float64. "
                "Round them, or predict fewer at a time."
            )
        normal = markov_normal(rows[:, unknown])
        means = -normal.solve((rows[:, known] @ draws[self.name].T).T)
        noise = normal.colour(rng.standard_normal((len(means), normal.noise_size)))
        return (means + draws[self.sd_name][:, None] * noise)[:, np.searchsorted(added, new)]
