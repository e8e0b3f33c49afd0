"""What a term offers to a regression: a normal prior of its effects, given a few parameters.

`xp` is NumPy or its likeness in JAX, so that one statement of a prior serves every method.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from numpyro import distributions as dist
from scipy import linalg, sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.expressions import Values as Cells
from credibly.modeling.formula.syntax import Call
from credibly.modeling.latent.blocks import Block, Expansion, Markov, Precision, Values
from credibly.modeling.protocols import Draws


class Parameter(NamedTuple):
    """A default prior, and a value at which to start looking, on the scale free of bounds."""

    prior: Any
    start: float = 0.0


class Structure(ABC):
    """The effects are the first entries of a Markov field, plus `columns` times some weights.

    Attributes:
        labels: Of the effects, along the `axis`.
        facts: What was learnt from the data, for a reader.
        matrices, constraints, pins: Of the field, as in `Markov`. The constraints are orthonormal.
        log_determinant: Of the first matrix, within the constraints.
        mode_count: Of the `modes`, if any diagonalise the field whatever its parameters.
        is_chain: Whether each effect has only the few before and after it as neighbours.
        is_scale_family: Whether the field's parameters change nothing but its scale.
    """

    labels: Sequence[Any]
    facts: str
    matrices: Sequence[Any] = ()
    constraints: Any = None
    pins: Sequence[int] = ()
    log_determinant: float
    mode_count: int | None = None
    is_chain = False
    is_scale_family = False

    def __init__(self, call: Call, spread: float) -> None:
        """`spread` is that of the linear predictor, as for all default priors."""
        self.call, self.name, self.sd_name = call, call.name, f"{call.name}_sigma"
        self.axis = ",".join(factor.name for factor in call.inputs)
        self.parameters = {self.sd_name: Parameter(dist.Exponential(1 / spread), np.log(spread))}
        self.cautions: list[str] = []

    @abstractmethod
    def place(self, cells: Cells) -> "Placed": ...

    def extend(self, new: Array, draws: Draws, rng: np.random.Generator) -> Array:
        """Effects `(draw, time)` at the `new` times of a `Placed`, given those of the fit."""
        raise NotImplementedError

    def precision(self, values: Values, xp: Any) -> Precision:
        """Of a field with one matrix, unless a term says otherwise."""
        inverse, rank = values[self.sd_name] ** -2.0, self.field_size - len(self.pins)
        log_determinant = self.log_determinant + rank * xp.log(inverse)
        return Precision(xp.stack([inverse]), log_determinant, inverse)

    @cached_property
    def columns(self) -> Array:
        """As `(effect, weight)`."""
        return np.zeros((len(self.labels), 0))

    def log_sds(self, values: Values, xp: Any) -> Any:
        """Of the weights."""
        return np.zeros(0)

    @property
    def field_size(self) -> int:
        return self.matrices[0].shape[0] if self.matrices else 0

    @cached_property
    def _eigen(self) -> tuple[Array, Array]:
        """Of the first matrix, within the constraints. It is dense, so only for a small field."""
        if not self.matrices:
            return np.zeros(0), np.zeros((len(self.labels), 0))
        size = len(self.labels)
        free = linalg.null_space(self.constraints.toarray()[:, -size:])
        values, vectors = np.linalg.eigh(free.T @ (self.matrices[0][-size:, -size:] @ free))
        return values, free @ vectors

    @property
    def modes(self) -> Array:
        """Orthonormal `(effect, mode)`, along which the field's share of the effects is free."""
        return self._eigen[1]

    def log_mode_sds(self, values: Values, xp: Any) -> Any:
        return xp.log(values[self.sd_name]) - np.log(self._eigen[0]) / 2

    def effects(self, fields: Array, weights: Array) -> Array:
        """From vectors along the last axis."""
        if not self.matrices:
            return weights @ self.columns.T
        effects = fields[..., : len(self.labels)]
        return effects + weights @ self.columns.T if self.columns.size else effects.copy()


@dataclass(frozen=True)
class Placed:
    """A term in some rows. Each row has one of its effects, or else a mixture of all.

    Attributes:
        index: Each row's place among the effects, and then among `new`.
        mixture: As `(row, effect)`.
        new: Times that the fit has no effect for.
    """

    structure: Structure
    index: NDArray[np.intp] | None = None
    mixture: Array | None = None
    new: Array = field(default_factory=lambda: np.zeros(0))

    @cached_property
    def design(self) -> Any:
        """From the effects to each row's share of the linear predictor. It may be sparse."""
        if self.index is None:
            return self.mixture
        rows, size = len(self.index), len(self.structure.labels) + len(self.new)
        return sparse.csr_array((np.ones(rows), self.index, np.arange(rows + 1)), (rows, size))

    def rows(self, chosen: Any) -> "Placed":
        if self.index is not None:
            return replace(self, index=self.index[chosen])
        return replace(self, mixture=self.design[chosen])

    def shares(self, effects: Array) -> Array:
        """From `(draw, effect)` to `(draw, row)`."""
        return effects @ self.design.T if self.index is None else effects[:, self.index]

    @cached_property
    def block(self) -> Block:
        of, markov, expansion = self.structure, None, None
        if of.matrices:
            design = self.design @ sparse.eye_array(len(of.labels), of.field_size, format="csr")
            precision = partial(of.precision, xp=np)
            markov = Markov(design, of.matrices, precision, of.constraints, of.pins)
        if of.columns.size:
            expansion = Expansion(self.design @ of.columns, partial(of.log_sds, xp=np))
        return Block(
            lambda x, weights, _: {of.name: of.effects(x, weights)},
            markov,
            expansion,
            has_neighbours=True,
        )
