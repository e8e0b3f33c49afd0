"""What `fit` and a method say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from credibly.errors import InputError
from credibly.methods.progress import Progress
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


def check_integer(name: str, value: Any, least: int, most: float = float("inf")) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        limits = f"of at least {least}" if most == float("inf") else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {limits}, not {value!r}.")


def check_fraction(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
