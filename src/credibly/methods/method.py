"""What `fit` and a method say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from credibly.common.progress import Progress
from credibly.results.result import Result


@dataclass(frozen=True)
class Run:
    """What every method is given besides the model and its own options.

    Attributes:
        check: Whether a verdict will follow, so that its evidence is worth gathering.
        shortfall: How many times the draws of a result it would take to stop; 1 or less if more
            would not help.
    """

    seed: int
    check: bool
    shortfall: Callable[[Result], float]
    progress: Progress
    checkpoint: Path | None


@runtime_checkable
class Method(Protocol):
    """A frozen dataclass of options."""

    name: ClassVar[str]
    needs: ClassVar[type]
    """The protocol that a model must follow."""

    def _solve(self, model: Any, run: Run) -> Result: ...
