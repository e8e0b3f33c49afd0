"""A hierarchical model in other coordinates, with the same posterior and the same variables."""

from copy import copy
from typing import Any

import jax
import numpy as np

from credibly.compiler.graph import Constant
from credibly.compiler.simplify import trace
from credibly.methods.hierarchy import Guessed, guess_hierarchy, standard
from credibly.methods.numerics import Floats, collector_paused
from credibly.methods.target import Constrainer, Target
from credibly.modeling.centring import centred_by, misfit
from credibly.modeling.protocols import Evaluation, Hierarchical, Placement
from credibly.modeling.tracing import tracing

_GRID = np.linspace(1, 0, 11)
_LEAST_VARIATION = 0.05  # of a log scale; one that is nearly known makes no funnel
_MOST_COLUMNS, _LEAST_LINK = 256, 0.5
_LEAST_GAIN, _GAIN_BY_CHANCE = 0.3, 0.01  # in nats; the second for each coordinate


class _Recentred:
    def __init__(self, model: Any, hierarchy: Hierarchical, centring: Floats) -> None:
        self._hierarchy, self._centring = hierarchy, centring
        self.layout, self.axes, self.centre = model.layout, model.axes, model.centre

    def evaluate(self, position: jax.Array) -> Evaluation:
        return self._hierarchy.evaluate_centred(position, self._centring)[0]


def _placer(hierarchy: Any, target: Target) -> Constrainer | None:
    """From a position and a centring, end to end, to a `Placement`; `None` if no scale varies."""
    if not isinstance(hierarchy, Hierarchical):
        return None
    size = target.size
    with collector_paused(), tracing():
        graph = trace(
            lambda x: hierarchy.evaluate_centred(x[:size], x[size:])[1], (2 * size,), final=True
        )
    if isinstance(graph.outputs[-1], Constant):
        return None
    return Constrainer(graph.select(graph.outputs), list(Placement._fields), target.rows)


class Form:
    """The coordinates of one centring, which is 1 throughout for the model as written.

    Attributes:
        guess: The hierarchy, unless it is the one that the model declares.
    """

    _target: Target | None

    def __init__(self, written: Target, centring: Floats, guess: Floats | None = None) -> None:
        self._written, self.centring, self.guess = written, centring, guess
        self._hierarchy: Any = written.model if guess is None else Guessed(written.model, guess)
        self._placer, self._target = _placer(self._hierarchy, written), None

    @classmethod
    def declared(cls, target: Target) -> "Form | None":
        return form if (form := cls(target, np.ones(target.size)))._placer else None

    @classmethod
    def as_written(cls, target: Target, positions: Floats, gradients: Floats) -> "Form | None":
        """With the model's hierarchy, or else one that these draws suggest, if there is either."""
        if form := cls.declared(target):
            return form
        guess = guess_hierarchy(target.model.layout, positions, gradients)
        return None if guess is None else cls(target, np.ones(target.size), guess)

    @property
    def target(self) -> Target:
        model: Any = _Recentred(self._written.model, self._hierarchy, self.centring)
        self._target = self._target or Target(model)
        return self._target

    def _placed(self, positions: Floats, centring: Any) -> Placement:
        if not positions.size:
            return Placement(positions, positions, positions)
        assert self._placer
        both = np.concatenate([positions, np.broadcast_to(centring, positions.shape)], axis=-1)
        return Placement(**self._placer(both))

    def outward(self, positions: Floats) -> Floats:
        """To the model's own coordinates."""
        return self._placed(positions, self.centring).free

    def inward(self, positions: Floats) -> Floats:
        return centred_by(self._placed(positions, 1.0), self.centring)

    def log_jacobians(self, positions: Floats) -> Floats:
        """Of `outward`."""
        return np.asarray(self._placed(positions, self.centring).log_scale @ (1 - self.centring))

    def _centred(self, centring: Floats) -> "Form":
        form = copy(self)
        form.centring, form._target = centring, None
        return form

    def non_centred(self, written: Floats) -> tuple["Form", list[tuple[int, float]]]:
        """The form with no centring where a scale varies in these draws.

        Also the columns that set those scales, the most varied first, each with the sign of its
        effect on them.
        """
        log_scales = self._placed(written, 1.0).log_scale
        spreads = log_scales.std(axis=0)
        moved = np.argsort(-spreads, kind="stable")[: np.sum(spreads > _LEAST_VARIATION)]
        centring = np.where(spreads > _LEAST_VARIATION, 0.0, 1.0)
        layout = self._written.model.layout
        can_slide = (centring == 1) & ~np.isin(layout.owners, list(layout.lattices))
        columns = layout.smallest_first[can_slide[layout.smallest_first]][:_MOST_COLUMNS]
        links = standard(written[:, columns]).T @ standard(log_scales[:, moved]) / len(written)
        scales = {
            int(columns[n]): float(np.sign(link[n]))
            for link in (links.T if len(columns) else ())
            if abs(link[n := np.abs(link).argmax()]) > _LEAST_LINK
        }
        return self._centred(centring), list(scales.items())

    def improved(self, positions: Floats) -> "Form | None":
        """The form in which these draws are nearest to independent normals, if it is much nearer.

        That maximises the same bound as Gorinova, Moore and Hoffman's, without an optimiser.
        """
        placed = self._placed(positions.reshape(-1, positions.shape[-1]), self.centring)
        best = _GRID[np.argmin([misfit(placed, centring) for centring in _GRID], axis=0)]
        best = np.where(placed.log_scale.std(axis=0) > _LEAST_VARIATION, best, self.centring)
        gains = misfit(placed, self.centring) - misfit(placed, best)
        if not np.nansum(np.maximum(gains - _GAIN_BY_CHANCE, 0)) > _LEAST_GAIN:
            return None
        return self._centred(best)
