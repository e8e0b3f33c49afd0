"""A hierarchical model in other coordinates, with the same posterior and the same variables."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from credibly.compiler.graph import Constant
from credibly.compiler.simplify import trace
from credibly.methods.numerics import Floats, collector_paused
from credibly.methods.target import Constrainer, Target
from credibly.modeling.centring import centred_by
from credibly.modeling.protocols import Evaluation, Hierarchical, Placement
from credibly.modeling.tracing import tracing

_GRID = np.linspace(1, 0, 11)
_LEAST_VARIATION = 0.05  # of a log scale; one that is nearly known makes no funnel
_LEAST_GAIN, _GAIN_BY_CHANCE = 0.3, 0.01  # in nats; the second for each coordinate


class _Recentred:
    def __init__(self, model: Any, centring: Floats) -> None:
        self._model, self._centring = model, centring
        self.layout, self.axes, self.centre = model.layout, model.axes, model.centre

    def evaluate(self, position: jax.Array) -> Evaluation:
        return self._model.evaluate_centred(position, self._centring)[0]

    def log_jacobian(self, position: jax.Array) -> Any:
        raise NotImplementedError  # only chains use these coordinates


def _placer(target: Target) -> Constrainer | None:
    """From a position and a centring, end to end, to a `Placement`; `None` if no scale varies."""
    model, size = target.model, target.size
    if not isinstance(model, Hierarchical):
        return None
    with collector_paused(), tracing():
        graph = trace(
            lambda x: model.evaluate_centred(x[:size], x[size:])[1], (2 * size,), final=True
        )
    if isinstance(graph.outputs[-1], Constant):
        return None
    return Constrainer(graph.select(graph.outputs), list(Placement._fields), target.rows)


class Form:
    """The coordinates of one centring. Those of the model as written have 1 throughout."""

    def __init__(
        self, written: Target, centring: Floats, placer: Constrainer | None = None
    ) -> None:
        self.written, self.centring = written, centring
        self._placer = placer or _placer(written)

    @cached_property
    def target(self) -> Target:
        return Target(_Recentred(self.written.model, self.centring))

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

    def improved(self, positions: Floats) -> "Form | None":
        """The form in which these draws are nearest to independent normals, if it is much nearer.

        That maximises the same bound as Gorinova, Moore and Hoffman's, without an optimiser.
        """
        if self._placer is None:
            return None
        placed = self._placed(positions.reshape(-1, positions.shape[-1]), self.centring)

        def loss(centring: Any) -> Floats:
            width = np.log(centred_by(placed, centring).std(axis=0))
            return np.nan_to_num(width + (1 - centring) * placed.log_scale.mean(axis=0), nan=np.inf)

        varies = placed.log_scale.std(axis=0) > _LEAST_VARIATION
        best = np.where(varies, _GRID[np.argmin(list(map(loss, _GRID)), axis=0)], self.centring)
        gain = np.nansum(np.maximum(loss(self.centring) - loss(best) - _GAIN_BY_CHANCE, 0))
        return Form(self.written, best, self._placer) if gain > _LEAST_GAIN else None
