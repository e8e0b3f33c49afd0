"""The capability that tall data need: rows that are read a few at a time."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import jax
from numpy.typing import NDArray

from credibly.modeling.protocols import Differentiable, Evaluation


@runtime_checkable
class Rowwise(Differentiable, Protocol):
    """Its log density is that of `evaluate_prior`, plus `evaluate_batch` summed over all rows."""

    def columns(self) -> list[NDArray[Any]]:
        """The data, with the row on the first axis. They may be on disk, so read only parts."""

    def evaluate_prior(self, position: jax.Array) -> Evaluation:
        """As `evaluate`, without any row."""

    def evaluate_batch(self, position: jax.Array, batch: Sequence[Any]) -> jax.Array:
        """The log likelihood of each row of `batch`, which is some rows of `columns`."""
