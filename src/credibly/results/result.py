"""What a method returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from credibly.common.executors import Lent
from credibly.modeling.protocols import Axes, Draws, Recipe


class Mode(NamedTuple):
    """A region of high density that the draws never visit."""

    log_odds: float
    """The log of its mass over that of the draws' region, roughly."""
    draws: Mapping[str, NDArray[Any]]
    position: NDArray[np.float64] | None = None
    """One in it, from which a later search can start."""
    is_neck: bool = False
    """Whether it adjoins the draws, as the narrow end of a funnel."""


class Origin(NamedTuple):
    """What checking, refining and compressing draws takes besides the draws.

    Attributes:
        positions: Free coordinates `(chain, n, size)` of each `step`-th draw, as far as they go.
        proposal: For an approximation, a distribution with a density that is like the draws.
    """

    positions: NDArray[np.float64]
    step: int = 1
    proposal: Any = None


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
        origin: Not stored.
        mixture: What the draws of a latent field came from, until they have been checked.
        lent: Where it ran. Not stored.
    """

    method: str
    draws: Mapping[str, NDArray[Any]]
    axes: Axes = field(default_factory=Axes)
    statistics: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    log_evidence: float | None = None
    missed_modes: tuple[Mode, ...] | None = None
    recipe: Recipe | None = None
    origin: Origin | None = None
    mixture: Any = None
    lent: Lent = field(default_factory=Lent, compare=False)

    @property
    def is_approximation(self) -> bool:
        """Whether the draws are of an approximation, so that no diagnostic of chains applies."""
        return bool(self.record.get("approximation"))

    @property
    def route(self) -> tuple[str, ...]:
        return tuple(self.record.get("route", [self.method]))

    @property
    def call(self) -> dict[str, Any]:
        """What was asked of `fit`, and then of each `refine`."""
        seed, options = self.record.get("seed", 0), self.record.get("options", {})
        alone = {"method": self.method, "seed": seed, "options": options, "refinements": []}
        return dict(self.record.get("call", alone))

    def noting(self, **entries: Any) -> "Result":
        """With more in its record."""
        return replace(self, record={**self.record, **entries})

    @property
    def count(self) -> int:
        """The draws of all chains together."""
        chains, draws = next(iter(self.draws.values())).shape[:2]
        return chains * draws

    def nested(self) -> "Result":
        """With the chains that share a start end to end, so that its R-hat is the nested one.

        Margossian, Hoffman, Sountsov, Riou-Durand, Vehtari and Gelman (2024).
        """
        if not (groups := self.record.get("superchains")):
            return self

        def joined(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
            return {
                k: v.reshape(groups, self.count // groups, *v.shape[2:]) for k, v in arrays.items()
            }

        return replace(self, draws=joined(self.draws), statistics=joined(self.statistics))

    def pooled(self, most: int | None = None) -> Draws:
        """The chains end to end, thinned evenly to at most so many draws."""
        kept: Any = slice(None)
        if most is not None and most < self.count:
            kept = np.arange(most) * self.count // most
        return {k: v.reshape(self.count, *v.shape[2:])[kept] for k, v in self.draws.items()}
