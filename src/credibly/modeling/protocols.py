"""What a model offers. A method asks for these capabilities, never for a model's class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
from jax import lax


@dataclass(frozen=True)
class Layout:
    """Where each parameter lies in a *position*: one flat vector, free of constraints."""

    shapes: Mapping[str, tuple[int, ...]]

    @property
    def size(self) -> int:
        return sum(prod(shape) for shape in self.shapes.values())

    def split(self, position: Any) -> dict[str, jax.Array]:
        parts, start = {}, 0
        for name, shape in self.shapes.items():
            end = start + prod(shape)
            parts[name] = lax.reshape(lax.slice(position, (start,), (end,)), shape)
            start = end
        return parts


@dataclass(frozen=True)
class Axes:
    """The names of each variable's axes, and the labels along each axis, where a model has any."""

    dims: Mapping[str, Sequence[str | None]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)


class Term(NamedTuple):
    """One summand of a log density. Its name and data serve to explain a failure."""

    name: str
    log_density: Any
    observed: Mapping[str, Any] | None = None


class Evaluation(NamedTuple):
    """A model at one position."""

    terms: list[Term]
    """They sum to the log density of the position, so they include the Jacobian."""
    values: dict[str, Any]
    """The parameters and deterministic sites on their natural scale."""


@runtime_checkable
class Differentiable(Protocol):
    """A log density that JAX can trace and differentiate. Call it with float64 enabled."""

    layout: Layout
    axes: Axes

    def evaluate(self, position: jax.Array) -> Evaluation: ...

    def centre(self) -> Any:
        """The position around which to look for a start."""
