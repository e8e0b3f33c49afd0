"""A few points that stand for many draws, found from the draws alone.

Distances are between the draws' scalar entries, each in its own standard deviations. They are
computed a block at a time.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.results.result import Result
from credibly.results.scalars import Scalars

Floats = NDArray[np.float64]

_BLOCK_NUMBERS = 2_000_000
_CANDIDATES = 4000
_SWEEPS, _LLOYD_STEPS, _SETTLED = 8, 100, 1e-4


@dataclass(frozen=True)
class Compressed:
    """What `Posterior.compress` returns.

    Attributes:
        points: Each variable as `(n, ...)`.
        weights: Of the points. They sum to 1.
        discrepancy: What the method minimises: the energy distance to the draws, the 2-Wasserstein
            distance to them, or the kernel Stein discrepancy from the posterior itself.
    """

    points: Mapping[str, NDArray[Any]]
    weights: Floats
    discrepancy: float


def standardised(result: Result) -> Floats:
    """`(draw, entry)`, without the entries that are constant or not finite."""
    columns = [np.zeros((result.count, 1))]
    for values in Scalars(result).blocks():
        values = values.reshape(len(values), -1)
        values = values[np.isfinite(values).all(axis=1)]
        values = values[np.ptp(values, axis=1) > 1e-13 * np.abs(values).max(axis=1)].T
        columns.append((values - values.mean(axis=0)) / values.std(axis=0))
    return np.hstack(columns[1:] if any(c.size for c in columns[1:]) else columns[:1])


def squared_distances(left: Floats, right: Floats) -> Floats:
    norms = np.einsum("ij,ij->i", left, left)[:, None] + np.einsum("ij,ij->i", right, right)
    return np.maximum(norms - 2 * left @ right.T, 0)


def _blocks(left: Floats, right: Floats) -> Iterator[Floats]:
    """The squared distances from consecutive parts of `left` to all of `right`."""
    rows = max(1, _BLOCK_NUMBERS // len(right))
    for start in range(0, len(left), rows):
        yield squared_distances(left[start : start + rows], right)


def _mean_distances(points: Floats, draws: Floats) -> Floats:
    return np.concatenate([np.sqrt(block).mean(axis=1) for block in _blocks(points, draws)])


def herd(own: Floats, column: Callable[[int], Floats], count: int, *, distinct: bool) -> Any:
    """The candidates that minimise a kernel's sum over all pairs.

    `column` gives the kernel between one and all, and `own` is half its diagonal.
    They are added greedily, and then each is exchanged for the best while that helps.
    """
    costs, chosen, taken = own.copy(), np.full(count, -1), np.zeros(len(own), bool)
    for _ in range(_SWEEPS):
        before = chosen.copy()
        for place, old in enumerate(before):
            if old >= 0:
                costs, taken[old] = costs - column(old), False
            chosen[place] = new = int(np.argmin(np.where(taken, np.inf, costs)))
            costs, taken[new] = costs + column(new), distinct
        if (chosen == before).all():
            break
    return chosen


def support_points(result: Result, count: int, rng: np.random.Generator) -> Compressed:
    """Mak and Joseph (2018), among the draws, so that each point obeys the model's constraints."""
    draws = standardised(result)
    among = rng.permutation(len(draws))[: max(_CANDIDATES, 2 * count)]
    candidates = draws[among]
    pulls = _mean_distances(candidates, draws)

    def kernel(n: int) -> Floats:
        """The energy distance is its mean over all pairs of points."""
        distances = np.sqrt(squared_distances(candidates[n : n + 1], candidates)[0])
        return pulls + pulls[n] - pulls.mean() - distances

    chosen = herd(pulls - pulls.mean() / 2, kernel, count, distinct=True)
    energy = np.mean([kernel(n)[chosen].mean() for n in chosen])
    return among_draws(result, among[chosen], max(float(energy), 0.0))


def among_draws(result: Result, chosen: NDArray[np.intp], discrepancy: float) -> Compressed:
    points = {name: values[chosen] for name, values in result.pooled().items()}
    return Compressed(points, np.full(len(chosen), 1 / len(chosen)), discrepancy)


def _nearest(draws: Floats, centres: Floats) -> tuple[NDArray[np.intp], Floats]:
    found = [(block.argmin(axis=1), block.min(axis=1)) for block in _blocks(draws, centres)]
    cells, squares = map(np.concatenate, zip(*found, strict=True))
    return cells, squares


def quantised(result: Result, count: int, rng: np.random.Generator) -> Compressed:
    """Lloyd's algorithm, seeded as by Arthur and Vassilvitskii (2007). A point is a cell's mean."""
    from scipy.sparse import csr_array

    draws = standardised(result)
    seeds, squares = [], np.full(len(draws), 1e300 / len(draws))
    for _ in range(count):
        seeds.append(rng.choice(len(draws), p=(squares + 1e-300) / (squares + 1e-300).sum()))
        squares = np.minimum(squares, squared_distances(draws[seeds[-1:]], draws)[0])
    centres, cost = draws[seeds], np.inf
    for _ in range(_LLOYD_STEPS):
        cells, squares = _nearest(draws, centres)
        sizes = np.bincount(cells, minlength=count)
        for empty in np.flatnonzero(sizes == 0):
            # It takes the worst served draw that can be spared.
            moved = np.argmax(np.where(sizes[cells] > 1, squares, -1))
            sizes[cells[moved]] -= 1
            cells[moved], sizes[empty] = empty, 1
        means = csr_array((1 / sizes[cells], (cells, np.arange(len(draws)))))
        centres, before = means @ draws, cost
        cost = float(((draws - centres[cells]) ** 2).sum(axis=1).mean())
        if cost >= before * (1 - _SETTLED):
            break
    points = {
        name: (means @ values.reshape(len(draws), -1).astype(float)).reshape(
            count, *values.shape[1:]
        )
        for name, values in result.pooled().items()
    }
    return Compressed(points, sizes / len(draws), float(np.sqrt(cost)))
