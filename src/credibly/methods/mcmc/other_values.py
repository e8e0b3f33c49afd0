"""Weigh the values that a discrete entry hardly ever took.

Given the other parameters such a value may be all but impossible, and yet hold real mass once they
have followed it, as when an indicator chooses between a narrow spike and a slab.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.special import expit

from credibly.methods.evaluator import Evaluator
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.target import Target
from credibly.methods.variational.climb import climb
from credibly.methods.variational.peak import Peak, polish
from credibly.modeling.protocols import Layout
from credibly.results.result import Mode

_RARE, _EXCESS = 0.03, 5.0  # a share of the draws, and how many times that the true one must be
_WORK_OF_ALL, _FEWEST_PROBED, _MOST_PROBED, _MOST_SIZE = 2e6, 8, 64, 300
_DRAWS = 400


class _Held:
    """As much of a `Target` as finding a peak takes, with the discrete coordinates held."""

    def __init__(self, layout: Layout, evaluator: Evaluator, position: Floats) -> None:
        self._evaluator, self._position = evaluator, position
        self.moving = ~np.isin(layout.owners, list(layout.lattices))
        rest = Layout({k: v for k, v in layout.shapes.items() if k not in layout.lattices})
        self.size, self.model = rest.size, SimpleNamespace(layout=rest, centre=lambda: 0.0)

    def whole(self, parts: Floats) -> Floats:
        positions = np.tile(self._position, (len(parts), 1))
        positions[:, self.moving] = parts
        return positions

    def evaluate(self, parts: Floats) -> tuple[Floats, Floats]:
        levels, gradients = self._evaluator(self.whole(parts))
        return levels, gradients[:, self.moving]

    def log_densities(self, parts: Floats) -> Floats:
        return self.evaluate(parts)[0]

    def peak(self, spread: Floats, rng: np.random.Generator) -> Peak:
        target: Any = self
        start, frame = self._position[self.moving], Metric.diagonal(spread[self.moving])
        return polish(target, climb(target, start, frame, steps=50).positions[-1], frame, None, rng)


def _entries(
    layout: Layout, visited: Floats
) -> tuple[Floats, list[tuple[int, float, float, float]]]:
    """A position with each entry at its median; and of each rare neighbouring value, its column,
    its free coordinate, the log of its cell's width over the median's, and its share of the draws.
    """
    usual, rare = np.median(visited, axis=0), []
    for name, lattice in layout.lattices.items():
        columns, shape = np.flatnonzero(layout.owners == name), layout.shapes[name]
        values = np.floor(lattice.spread_out(visited[:, columns].reshape(-1, *shape))[0])
        medians = np.floor(np.median(values, axis=0))
        middles = lattice.free(medians + 0.5)
        usual[columns] = np.ravel(middles)
        for step in (-1, 1):
            free, shares = (
                lattice.free(medians + step + 0.5),
                np.mean(values == medians + step, axis=0),
            )
            widths = lattice.spread_out(middles)[1] - lattice.spread_out(free)[1]
            rows = zip(columns, *map(np.ravel, (free, widths, shares)), strict=True)
            rare += [row for row in rows if np.isfinite(row[1]) and row[3] < _RARE]
    order = np.argsort(layout.smallest_first)
    return usual, sorted(rare, key=lambda row: order[row[0]])


def missed_values(target: Target, visited: Floats, rng: np.random.Generator) -> tuple[Mode, ...]:
    """By Laplace's method, for as many entries as the model's cost allows."""
    layout = target.model.layout
    size = np.sum(~np.isin(layout.owners, list(layout.lattices)))
    if not (target.is_differentiable and layout.lattices and 0 < size <= _MOST_SIZE):
        return ()
    (usual, rare), spread = _entries(layout, visited), visited.std(axis=0)
    if not (rare and spread.all()):
        return ()
    evaluator, modes = Evaluator(target.gradient), []
    if (home := _Held(layout, evaluator, usual).peak(spread, rng)).failure:
        return ()
    count = int(np.clip(_WORK_OF_ALL / target.work, _FEWEST_PROBED, _MOST_PROBED))
    for column, free, log_width, share in rare[:count]:
        held = _Held(layout, evaluator, np.where(np.arange(target.size) == column, free, usual))
        other = held.peak(spread, rng)
        log_odds = other.log_density + other.normal.log_volume + log_width
        log_odds -= home.log_density + home.normal.log_volume
        if not other.failure and expit(log_odds) > _RARE + _EXCESS * share:
            positions = held.whole(other.normal.draw(rng, _DRAWS))
            modes.append(Mode(float(log_odds), target.constrain(positions[None]), positions[0]))
    return tuple(modes)
