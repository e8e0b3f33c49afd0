"""The options that every sampler takes."""

from dataclasses import dataclass
from typing import ClassVar

from credibly.common.options import check_integer
from credibly.modeling.protocols import Differentiable

_MOST_CHAINS = 1024


@dataclass(frozen=True, kw_only=True)
class Sampler:
    name: ClassVar[str]
    needs: ClassVar[type] = Differentiable

    chains: int = 4
    draws: int | None = None
    max_evaluations: int = 2_000_000

    def __post_init__(self) -> None:
        check_integer("chains", self.chains, 1, _MOST_CHAINS)
        check_integer("max_evaluations", self.max_evaluations, 1)
        if self.draws is not None:
            check_integer("draws", self.draws, 1)
