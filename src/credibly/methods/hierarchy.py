"""Read a hierarchy off draws, for a model that does not declare its locations and scales.

In free coordinates, a prior's location is mostly another parameter or 0, and its log scale is plus
or minus all or half of another. Any guess gives exact draws; a good one gives them sooner.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.methods.numerics import Floats
from credibly.modeling.centring import as_written, misfit
from credibly.modeling.protocols import Evaluation, Layout, Placement, Term

_MOST_SCALES, _MOST_LOCATIONS = 256, 12
_LEAST_CORRELATION, _LEAST_GAIN = 0.2, 0.05
_NONE = -1


def _placement(position: Any, guess: Floats, xp: Any) -> Placement:
    locations, scales = guess[:2].astype(int)
    location = xp.where(locations == _NONE, 0, position[..., np.maximum(locations, 0)])
    return Placement(position, location, guess[2] * position[..., scales])


class Guessed:
    """A `Hierarchical` view. `guess` has each coordinate's location, scale and power of that."""

    def __init__(self, model: Any, guess: Floats) -> None:
        self._model, self._guess = model, guess

    def evaluate_centred(self, position: jax.Array, centring: Any) -> tuple[Evaluation, Placement]:
        _, location, log_scale = _placement(position, self._guess, jnp)
        free, log_jacobian = as_written(position, centring, location, log_scale)
        terms, values = self._model.evaluate(free)
        return Evaluation([*terms, Term("centring", log_jacobian)], values), Placement(
            free, location, log_scale
        )


def standard(columns: Floats) -> Floats:
    return np.nan_to_num((columns - columns.mean(axis=0)) / columns.std(axis=0))


def guess_hierarchy(layout: Layout, positions: Floats, gradients: Floats) -> Floats | None:
    """A coordinate's scale is the one that best foretells how steep the density is along it."""
    size, every = layout.size, np.arange(layout.size)
    positions, gradients = positions.reshape(-1, size), gradients.reshape(-1, size)
    scales = layout.smallest_first[:_MOST_SCALES]
    steepness = standard(np.log(np.abs(gradients) + 1e-300))
    links = (
        standard(positions[:, scales]).T @ steepness / len(positions) * (scales[:, None] != every)
    )
    link = links[best := np.abs(links).argmax(axis=0), every]
    sign = -np.sign(link) * (np.abs(link) > _LEAST_CORRELATION)
    if not sign.any():
        return None

    guess, gains = (
        np.array([np.full(size, _NONE), scales[best], np.zeros(size)]),
        np.full(size, _LEAST_GAIN),
    )
    written = np.log(positions.std(axis=0))
    for location in (_NONE, *layout.smallest_first[:_MOST_LOCATIONS]):
        for power, centring in ((1, 0), (0.5, 0), (1, 0.7)):
            tried = np.array([np.full(size, location), scales[best], sign * power])
            gain = written - misfit(_placement(positions, tried, np), centring)
            is_better = (gain > gains) & (sign != 0) & (every != location)
            guess[:, is_better], gains[is_better] = tried[:, is_better], gain[is_better]

    # What places another coordinate must itself stay, or the map would have no simple inverse.
    moved, placing = set[int](), set[int]()
    for n in np.argsort(-gains, kind="stable"):
        parents = set(guess[:2, n].astype(int).tolist())
        if guess[2, n] and n not in placing and moved.isdisjoint(parents):
            moved.add(n)
            placing |= parents
        else:
            guess[0, n], guess[2, n] = _NONE, 0
    return guess if moved else None
