"""What a method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from credibly.modeling.protocols import Axes, Draws, Recipe


class Mode(NamedTuple):
    """A region of high density that the draws never visit."""

    log_odds: float
    """The log of its mass over that of the draws' region, roughly."""
    draws: Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Result:
    """Equally weighted draws, and all that is known of how they were made.

    Attributes:
        method: The name of the method that ran.
        draws: Each variable as `(chain, draw, ...)`, on its natural scale.
        axes: The names and labels of the axes after `draw`, as far as the model gives them.
        statistics: What a sampler recorded of each draw, as `(chain, draw)`, under ArviZ's names.
        record: The seed, the options and the counts of the run. JSON can hold it.
        log_evidence: An estimate of log p(data), where the method has one.
        missed_modes: What a search for other modes found; `None` without a search. It is evidence
            for the verdict, and is not stored.
        recipe: The model, if plain values can hold it.
    """

    method: str
    draws: Mapping[str, NDArray[Any]]
    axes: Axes = field(default_factory=Axes)
    statistics: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    log_evidence: float | None = None
    missed_modes: tuple[Mode, ...] | None = None
    recipe: Recipe | None = None

    @property
    def count(self) -> int:
        """The draws of all chains together."""
        chains, draws = next(iter(self.draws.values())).shape[:2]
        return chains * draws

    def pooled(self, most: int | None = None) -> Draws:
        """The chains end to end, thinned evenly to at most so many draws."""
        kept: Any = slice(None)
        if most is not None and most < self.count:
            kept = np.arange(most) * self.count // most
        return {k: v.reshape(self.count, *v.shape[2:])[kept] for k, v in self.draws.items()}
