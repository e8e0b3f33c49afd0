"""Estimate the density from a batch of rows, with a control variate.

A batch estimates only how the density departs from its tangent at an anchor, so its noise is small
near the posterior however many rows there are (Johnson and Zhang 2013).
"""

from typing import Any

import jax
import numpy as np

from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.methods.evaluator import Evaluator
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.modeling.protocols import Subsampling, total
from credibly.modeling.tracing import tracing


class Batches:
    """Call `anchor` first."""

    def __init__(self, target: Target, batch_size: int) -> None:
        model, size = target.model, target.size
        if not isinstance(model, Subsampling):
            raise InputError(
                "batch_size needs a model with rows, from from_formula or from_likelihood. "
                "Leave it out."
            )

        def estimate(both: jax.Array) -> Any:
            rows = both[size:].astype(int)  # a program takes one vector
            differentiated = jax.value_and_grad(lambda x: total(model.evaluate_rows(x, rows).terms))
            return differentiated(both[:size])

        self._target, self._rows, self._batch_size = target, model.row_count, batch_size
        with tracing():
            self._evaluate = Evaluator(trace(estimate, (size + batch_size,), final=True))

    def anchor(self, position: Floats) -> None:
        self._anchor = position
        (self._level,), (self._slope,) = self._target.evaluate(position[None])

    def __call__(self, positions: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Each pair of draws has a batch of its own."""
        pairs = -(-len(positions) // 2)
        rows = rng.integers(self._rows, size=(pairs, self._batch_size))
        batch = np.arange(len(positions)) % pairs
        levels, slopes = self._evaluate(np.hstack([np.tile(self._anchor, (pairs, 1)), rows]))
        log_densities, gradients = self._evaluate(np.hstack([positions, rows[batch]]))
        tilt = self._slope - slopes[batch]
        shift = self._level - levels[batch] + ((positions - self._anchor) * tilt).sum(axis=1)
        return log_densities + shift, gradients + tilt
