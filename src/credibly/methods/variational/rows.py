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
from credibly.methods.tall.table import Table
from credibly.methods.target import Target
from credibly.modeling.protocols import total
from credibly.modeling.rowwise import Rowwise
from credibly.modeling.tracing import tracing


class Batches:
    """Call `anchor` first."""

    def __init__(self, target: Target, model: Rowwise, batch_size: int) -> None:
        table, size = Table(model), target.size

        def estimate(both: jax.Array) -> Any:
            batch = table.take_traced(both[size:].astype(int))  # a program takes one vector

            def at(position: jax.Array) -> Any:
                rows = table.count / batch_size * table.each(position, batch).sum()
                return total(model.evaluate_prior(position).terms) + rows

            return jax.value_and_grad(at)(both[:size])

        self._target, self._table, self._batch_size = target, table, batch_size
        with tracing():
            self._evaluate = Evaluator(trace(estimate, (size + batch_size,), final=True))

    def check_separable(self, position: Floats) -> None:
        self._table.check_separable(position, np.random.default_rng(0))

    def anchor(self, position: Floats) -> None:
        self._anchor = position
        (self._level,), (self._slope,) = self._target.evaluate(position[None])

    def __call__(self, positions: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Each pair of draws has a batch of its own."""
        pairs = -(-len(positions) // 2)
        rows = rng.integers(self._table.count, size=(pairs, self._batch_size))
        batch = np.arange(len(positions)) % pairs
        levels, slopes = self._evaluate(np.hstack([np.tile(self._anchor, (pairs, 1)), rows]))
        log_densities, gradients = self._evaluate(np.hstack([positions, rows[batch]]))
        tilt = self._slope - slopes[batch]
        shift = self._level - levels[batch] + ((positions - self._anchor) * tilt).sum(axis=1)
        return log_densities + shift, gradients + tilt


def batches_of(target: Target, batch_size: int | None) -> Batches | None:
    """`None` if a batch would be all the rows."""
    if batch_size is None:
        return None
    if not isinstance(model := target.model, Rowwise):
        raise InputError(
            "batch_size needs a model with rows, from from_formula or from_likelihood. "
            "Leave it out."
        )
    if batch_size >= len(model.columns()[0]):
        return None
    if not (target.has_gradient or getattr(model, "is_stepped", False)):
        raise InputError(
            "batch_size needs the gradient of the likelihood, which JAX cannot take through a "
            "while loop or a callback. Leave it out."
        )
    return Batches(target, model, int(batch_size))
