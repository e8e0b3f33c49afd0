"""What `fit` and a method say to each other."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from credibly.common.progress import Progress
from credibly.errors import InputError
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.target import Target
from credibly.results.result import Result


@dataclass(frozen=True)
class Run:
    """What every method is given besides the model and its own options.

    Attributes:
        check: Whether a verdict will follow, so that its evidence is worth gathering.
        shortfall: How many times the draws of a result it would take to stop; 1 or less if more
            would not help.
        start: Draws of an approximation and its shape, for chains to start from.
        elsewhere: Positions in modes that an earlier search found, for this one to visit.
    """

    seed: int
    check: bool
    shortfall: Callable[[Result], float]
    progress: Progress
    checkpoint: Path | None
    start: tuple[Floats, Metric] | None = None
    elsewhere: tuple[Floats, ...] = ()

    def refuse_checkpoint(self, method: str) -> None:
        if self.checkpoint:
            raise InputError(
                f"{method!r} has no chains to resume, so it takes no checkpoint. Keep its result "
                "with post.save(path)."
            )


@runtime_checkable
class Method(Protocol):
    """A frozen dataclass of options."""

    name: ClassVar[str]
    needs: ClassVar[type]
    """The protocol that a model must follow."""

    def _solve(self, target: Target, run: Run) -> Result: ...


def plain_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {k if isinstance(k, str) else ", ".join(k): plain_value(v) for k, v in value.items()}
    if isinstance(value, Method):
        return {value.name: plain(value)}
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return value.item() if isinstance(value, np.generic) else value


def plain(method: Any) -> dict[str, Any]:
    """The options as JSON can hold them. A function is its name."""
    return {field.name: plain_value(getattr(method, field.name)) for field in fields(method)}
