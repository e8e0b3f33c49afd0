"""A Gaussian process with a squared exponential kernel, in a basis of sines on a box.

Solin and Saerkkae (2020); the lengthscales that a basis can represent are those of Riutort-Mayol,
Buerkner, Andersen, Solin and Vehtari (2023). The effects are the values at an even grid of as many
points as there are sines, which determine the function everywhere and are easier to read.
"""

from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np
from numpyro import distributions as dist

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.design import constant_error
from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.syntax import Call
from credibly.modeling.formula.terms.structure import Parameter, Placed, Structure
from credibly.modeling.formula.terms.times import read_input
from credibly.modeling.latent.blocks import Values

# By the number of inputs: the sines along each, and the box over the range of the data.
_DEFAULTS = {1: (50, 3.0), 2: (15, 2.0), 3: (7, 1.5)}
_FEWEST, _MOST_SINES, _MOST_NUMBERS = 7, 1000, 100_000_000
_SHORTEST, _LONGEST = 1.75, 1 / 3.2  # of a lengthscale, in half boxes; the first is over `k`
_LEAST_LOG_SD = 0.25
_NEGLIGIBLE = 1e-16  # of the variance; it keeps every precision finite


class Process(Structure):
    """`sigma` is the sd of its value, and each input has a lengthscale in its own units."""

    mode_count = 0

    def __init__(self, call: Call, cells: Cells, spread: float) -> None:
        super().__init__(call, spread)
        inputs, names = self._inputs(cells), [factor.name for factor in call.inputs]
        default, box = _DEFAULTS[len(names)]
        self._k = k = call.options.get("k", default)
        self._check_size(inputs)
        for name, x in zip(names, inputs, strict=True):
            if not np.ptp(x):
                raise constant_error(name, f"{x[0]:g}")
        self._range = inputs.min(axis=1), inputs.max(axis=1)
        self._middles, self._halves = np.mean(self._range, 0), box * np.ptp(inputs, axis=1) / 2
        self._grid = np.linspace(-1, 1, k + 2)[1:-1]
        self._orders = np.array(list(product(range(1, k + 1), repeat=len(names))))

        self._lengthscales = [
            f"{self.name}_lengthscale" + f"[{n}]" * (k != len(self._orders)) for n in names
        ]
        ends = np.log([_SHORTEST / k, _LONGEST])
        log_sd = max(np.ptp(ends) / 4, _LEAST_LOG_SD)
        for name, log_half in zip(self._lengthscales, np.log(self._halves), strict=True):
            median = float(log_half + ends.mean())
            self.parameters[name] = Parameter(dist.LogNormal(median, log_sd), median - log_sd)
        grids = map(_spelt, self._middles[:, None] + self._halves[:, None] * self._grid)
        self.labels = list(map(",".join, product(*grids)))
        self.axis = f"{self.axis}_grid"
        self.facts = f"{len(self.labels):,} basis functions in {self.name}"

    def _inputs(self, cells: Cells) -> Array:
        return np.array([read_input(self.call, cells, n) for n in range(len(self.call.inputs))])

    def _check_size(self, inputs: Array) -> None:
        count, rows = inputs.shape
        if len({*self.call.inputs}) < count:
            raise InputError(f"{self.name} has the same input twice. Give each once.")
        most = int(_MOST_SINES ** (1 / count) + 1e-9)
        if not _FEWEST <= self._k <= most:
            raise InputError(
                f"{self.name} has k={self._k} basis functions along each input, and the limits "
                f"are {_FEWEST} and {most:,}. For finer detail in time, use rw2."
            )
        if rows * self._k**count > _MOST_NUMBERS:
            raise InputError(
                f"{rows:,} rows by {self._k**count:,} basis functions of {self.name} are too many: "
                f"the limit of their product is {_MOST_NUMBERS:,}. Give a smaller k, or fewer rows."
            )

    def _sines(self, x: Array) -> Array:
        """At points of the box from -1 to 1. At those of the grid, they are orthonormal."""
        angles = np.pi / 2 * np.outer(x + 1, np.arange(1, self._k + 1))
        return np.sqrt(2 / (self._k + 1)) * np.sin(angles)

    @cached_property
    def columns(self) -> Array:
        along: Any = [self._sines(self._grid)] * len(self._halves)
        return reduce(np.kron, along)

    def log_sds(self, values: Values, xp: Any) -> Any:
        """From the spectral density of the kernel."""
        lengths = xp.stack([values[name] for name in self._lengthscales]) / self._halves
        each = xp.log(np.sqrt(np.pi / 2) * (self._k + 1) * lengths)
        log_variances = xp.sum(each - (np.pi / 2 * self._orders * lengths) ** 2 / 2, axis=1)
        return xp.log(values[self.sd_name]) + xp.log(xp.exp(log_variances) + _NEGLIGIBLE) / 2

    def place(self, cells: Cells) -> Placed:
        inputs = self._inputs(cells)
        self._check_size(inputs)
        mixture = np.ones((inputs.shape[1], 1))
        for n, x in enumerate(inputs):
            self._check_reach(n, x, cells)
            along = (
                self._sines((x - self._middles[n]) / self._halves[n]) @ self._sines(self._grid).T
            )
            mixture = (mixture[:, :, None] * along[:, None]).reshape(len(x), -1)
        return Placed(self, mixture=mixture)

    def _check_reach(self, n: int, x: Array, cells: Cells) -> None:
        """Every sine is 0 at the edge of the box, which would pass for certainty."""
        low, high = self._range[0][n], self._range[1][n]
        margin = (self._halves[n] - (high - low) / 2) / 2
        if (beyond := (x < low - margin) | (x > high + margin)).any():
            row = int(beyond.argmax())
            raise InputError(
                f"{self.name} reaches from {low - margin:g} to {high + margin:g}, but "
                f"{self.call.inputs[n].name!r} is {x[row]:g} in {cells.table.row(row)}. Predict "
                "nearer to the fitted rows, or forecast with rw2 or ar1."
            )


def _spelt(points: Array) -> list[str]:
    """To about a hundredth of their spacing."""
    decimals = 2 - int(np.floor(np.log10(max(np.ptp(points) / len(points), 1e-300))))
    return [f"{round(x, decimals):z.15g}" for x in points.tolist()]
