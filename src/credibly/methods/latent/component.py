"""One point's normal field, and how far the posterior there departs from it."""

from functools import cached_property

import numpy as np

from credibly.methods.latent.conditional import Conditional
from credibly.methods.numerics import Floats
from credibly.modeling.latent.field import LatentField


class Component:
    """A *shift* is a field less the mean, with the draw first."""

    def __init__(self, model: LatentField, conditional: Conditional) -> None:
        self.conditional, self._model = conditional, model
        self.given = model.given(conditional.point)
        self.normal = self.given.normal(conditional.weights)

    @cached_property
    def _at_mean(self) -> tuple[Floats, Floats]:
        """Each row's predictor, and the prior's pull."""
        mean = self.conditional.mean
        return self._model.etas(mean), self.given.prior.times(mean)

    def log_weights(self, shifts: Floats, changes: Floats | None = None) -> Floats:
        """The log of the posterior over this part of the mixture, but for a common constant.

        The prior's squares cancel. `changes` are the shifts of the rows' predictors, if known.
        """
        (etas, pull), own = self._at_mean, self.conditional
        changes = self._model.etas(shifts) if changes is None else changes
        level = self.given.log_constant(self.normal) - own.height - own.mean @ pull / 2
        of_rows = self.given.response.log_density(etas + changes).sum(axis=1)
        return level + of_rows + changes**2 @ own.weights / 2 - shifts @ pull

    def in_noise(self, noise: Floats, weighed: bool) -> tuple[Floats, Floats]:
        """The log weights of what `noise` is coloured to, if `weighed`; and their gradients."""
        (etas, pull), shifts = self._at_mean, self.normal.colour(noise)
        changes = self._model.etas(shifts)
        slopes = self.given.response.slopes(etas + changes) + self.conditional.weights * changes
        gradients = self.normal.whiten_gradient(self._model.gather(slopes) - pull)
        return self.log_weights(shifts, changes) if weighed else np.zeros(0), gradients
