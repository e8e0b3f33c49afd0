"""Find the mode in a few passes over the data, by doing most of the climb on a sample of them."""

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.starts import find_starts
from credibly.methods.tall.table import Rows, Table
from credibly.methods.target import Target
from credibly.methods.variational import curvature
from credibly.methods.variational.climb import climb
from credibly.methods.variational.normal import Normal

_STARTS, _ROUNDS, _SHRINK = 2, 8, 10.0
_NEAR = 0.05  # the distance to the mode, in standard deviations
_AGREEMENT = 4.0  # of two curvatures


class Summed(Target):
    """The exact posterior, or that of some rows, for an optimiser to climb."""

    def __init__(self, table: Table, rows: Rows | None = None, weight: float = 1.0) -> None:
        super().__init__(table.model)
        self._table, self._rows, self._weight = table, rows, weight

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        levels, gradients = self._table.prior.evaluate(positions)
        sums = self._weight * self._table.slopes(positions, self._rows)
        usable = np.isfinite(sums).all(axis=1) & np.isfinite(levels)
        return (
            np.where(usable, levels + sums[:, 0], -np.inf),
            np.where(usable[:, None], gradients + sums[:, 1:], 0.0),
        )

    def log_densities(self, positions: Floats) -> Floats:
        return self.evaluate(positions)[0]


def secants(target: Target, position: Floats, rows: Floats) -> Floats:
    """`rows` times minus the Hessian, averaged over their length; so a kink has curvature too."""
    levels, gradients = target.evaluate(position + np.concatenate([-rows, rows]))
    is_inside = np.isfinite(levels).reshape(2, -1).all(axis=0)
    found = np.subtract(*np.split(gradients, 2)) / 2
    if not is_inside.all() and (outside := rows[~is_inside]).any():
        found[~is_inside] = _SHRINK * secants(target, position, outside / _SHRINK)
    return found


def shape_at(target: Target, position: Floats, frame: Metric, rounds: int = _ROUNDS) -> Metric:
    """The normal whose curvature the density has, over one of its standard deviations."""
    for _ in range(rounds):
        frame, curvatures, _ = curvature.dense(lambda x: secants(target, position, x), frame)
        if np.abs(np.log(np.abs(curvatures))).max() < np.log(_AGREEMENT):
            break
    return frame


def sample_of(table: Table, rng: np.random.Generator) -> Rows:
    """One chunk, spread over all the data, as they may be sorted."""
    edges = np.arange(table.chunk + 1) * table.count // table.chunk
    return rng.integers(edges[:-1], edges[1:])


def summit(exact: Target, start: Floats, frame: Metric) -> tuple[Floats, float]:
    path = climb(exact, start, frame, steps=100, tolerance=_NEAR)
    return path.positions[-1], path.log_densities[-1]


def _by_newton(exact: Target, start: Floats, frame: Metric) -> tuple[Floats, float]:
    """Near the mode, and a log density on the way. A good frame needs two or three passes."""
    position, best, top, before = start, start, -np.inf, np.inf
    while True:
        (level,), (gradient,) = exact.evaluate(position[None])
        length = np.linalg.norm(step := frame.whiten_gradient(gradient))
        if not (level > top and length < before / 2):
            return summit(exact, position if level > top else best, frame)
        best, top, position = position, level, position + frame.colour(step)
        if length * (length / before if before < np.inf else 1) < 1:
            return position, level
        before = float(length)


def rough_peak(table: Table, rng: np.random.Generator) -> Normal:
    """The mode of the whole posterior, with the shape that a sample of the rows suggests."""
    rows = sample_of(table, rng)
    pilot, exact = Summed(table, rows), Summed(table)
    starts = find_starts(table.model, pilot.evaluate, _STARTS, rng)[0]
    table.check_separable(starts[0], rng)
    paths = [climb(pilot, start, steps=500, tolerance=1e-3) for start in starts]
    start = max(paths, key=lambda path: path.log_densities[-1]).positions[-1]
    frame = shape_at(pilot, start, Metric.diagonal(np.full(table.size, 0.01)))
    frame = shape_at(Summed(table, rows, table.count / len(rows)), start, frame, rounds=1)
    position, level = _by_newton(exact, start, frame)
    if level == -np.inf:  # the sample's mode is impossible for some other row
        start = find_starts(table.model, exact.evaluate, 1, rng)[0][0]
        position = summit(exact, start, frame)[0]
    return Normal(position, frame)
