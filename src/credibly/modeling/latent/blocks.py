"""The parts that a latent field is put together from. Given the hyperparameters, each is normal
with mean 0, and independent of the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from credibly.modeling.latent.selected import Array

Values = Mapping[str, Any]
"""The hyperparameters by name, in NumPy and on their natural scale."""


class Hyperparameter(NamedTuple):
    """A parameter outside the field.

    Attributes:
        constrain: From free coordinates of this `shape`, which are 0 near the posterior's bulk and
            of order 1, to the value and the log prior density of those coordinates. JAX traces it.
    """

    constrain: Callable[[Any], tuple[Any, Any]]
    shape: tuple[int, ...] = ()


class Precision(NamedTuple):
    """That of a `Markov` part, at some hyperparameters.

    Attributes:
        coefficients: Of its matrices.
        log_determinant: Of their sum, within the space that the constraints leave.
        pinning: Roughly 1 over the prior variance at a pin.
    """

    coefficients: Any
    log_determinant: float
    pinning: float = 1.0


@dataclass(frozen=True)
class Markov:
    """Many effects, whose precision is a weighted sum of fixed, sparse and symmetric `matrices`.

    Attributes:
        design: Sparse, from the effects to each row's linear predictor.
        constraints: Sparse rows whose product with the effects is 0.
        pins: Effects that make the precision positive definite when their diagonal grows.
    """

    design: Any
    matrices: Sequence[Any]
    precision: Callable[[Values], Precision]
    constraints: Any = None
    pins: Sequence[int] = ()


@dataclass(frozen=True)
class Expansion:
    """Few independent weights, of dense columns `(row, weight)`."""

    design: Array
    log_sds: Callable[[Values], Array]


@dataclass(frozen=True)
class Block:
    """One term of a model.

    Attributes:
        report: From draws of the `markov` effects, the `expansion`'s weights and the
            hyperparameters, each with the draw first, to the variables that a posterior shows.
        has_neighbours: Whether its effects are correlated over time or space, which slows chains.
    """

    report: Callable[[Array, Array, Values], Mapping[str, Array]]
    markov: Markov | None = None
    expansion: Expansion | None = None
    has_neighbours: bool = False
