"""What a model offers. A method asks for these capabilities, never for a model's class."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from credibly.modeling.lattice import Lattice
from credibly.modeling.summaries import Summarizer

if TYPE_CHECKING:
    from credibly.modeling.latent.field import LatentField
    from credibly.modeling.nodes.graph import Graph


@dataclass(frozen=True)
class Layout:
    """Where each parameter lies in a *position*: one flat vector, free of constraints."""

    shapes: Mapping[str, tuple[int, ...]]
    lattices: Mapping[str, Lattice] = field(default_factory=dict)
    """Of the parameters that are discrete."""

    @property
    def size(self) -> int:
        return sum(prod(shape) for shape in self.shapes.values())

    @property
    def owners(self) -> NDArray[np.str_]:
        """The parameter of each coordinate."""
        return np.repeat(list(self.shapes), [prod(shape) for shape in self.shapes.values()])

    @property
    def smallest_first(self) -> NDArray[np.intp]:
        """The coordinates by the size of their parameter, so that scales and means come first."""
        sizes = [prod(shape) for shape in self.shapes.values()]
        return np.argsort(np.repeat(sizes, sizes), kind="stable")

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
class Density(Protocol):
    """A log density over positions. Call it with float64 enabled.

    It is `Differentiable` or `Opaque`, or else its likelihood is out of reach: `is_intractable`.
    """

    layout: Layout
    axes: Axes

    def centre(self) -> Any:
        """The position around which to look for a start."""

    def log_jacobian(self, position: jax.Array) -> Any:
        """What the log density of a position has beyond that of the natural parameters."""


@runtime_checkable
class Differentiable(Density, Protocol):
    """JAX can trace it."""

    def evaluate(self, position: jax.Array) -> Evaluation: ...


@runtime_checkable
class Opaque(Density, Protocol):
    """Any Python code, which gives a value and no gradient."""

    def constrain(self, position: jax.Array) -> Evaluation:
        """The part that JAX can trace: the parameters, with their Jacobians as the terms."""

    def log_density(self, params: Mapping[str, NDArray[np.float64]]) -> float: ...


class Intractable(Density, Protocol):
    """What is left of a density without its likelihood."""

    def evaluate_prior(self, position: jax.Array) -> Evaluation: ...


@runtime_checkable
class Estimating(Intractable, Protocol):
    """A likelihood that can be estimated without bias.

    Attributes:
        fewest_particles: With which an estimate is worth making.
    """

    fewest_particles: int

    def log_estimate(self, params: Mapping[str, Any], key: jax.Array, particles: int) -> jax.Array:
        """JAX can trace it. Its variance falls as `particles` grows."""


@runtime_checkable
class Unnormalized(Intractable, Protocol):
    """A likelihood with an unknown constant, and a way to draw from it. JAX can trace both.

    Attributes:
        sweeps: The fewest, if a draw is the end of a Markov chain; `None` if it is exact.
    """

    observed: Any
    sweeps: int | None

    def log_f(self, params: Mapping[str, Any], x: Any) -> jax.Array: ...

    def draw(self, params: Mapping[str, Any], key: jax.Array, sweeps: jax.Array) -> Any: ...


@runtime_checkable
class Simulating(Intractable, Protocol):
    """Only simulates.

    Attributes:
        observed: The data, as given.
        observed_summary: One vector. Without a summary, all numbers of the data.
        simulate: From parameters and a NumPy generator, or a key if `jittable`, to a data set.
        summarize: From a data set to a vector like `observed_summary`.
    """

    jittable: bool
    has_summary: bool
    observed: Any
    observed_summary: NDArray[np.float64]

    def draw_positions(self, key: jax.Array, count: int) -> jax.Array:
        """Of the prior. JAX can trace it."""

    simulate: Callable[[dict[str, Any], Any], Any]
    summarize: Summarizer


def is_intractable(model: Any) -> bool:
    return not hasattr(model, "evaluate") and isinstance(
        model, Estimating | Unnormalized | Simulating
    )


@runtime_checkable
class Invertible(Protocol):
    def position_of(self, params: Mapping[str, Any]) -> jax.Array:
        """From the natural scale, with a point in its cell for a discrete value; NaN if outside."""


class Placement(NamedTuple):
    """Of each coordinate of a position: its value as written, and its prior's place and width."""

    free: Any
    location: Any
    log_scale: Any


@runtime_checkable
class Hierarchical(Protocol):
    """Knows which of its priors have a location and a scale."""

    def evaluate_centred(self, position: jax.Array, centring: Any) -> tuple[Evaluation, Placement]:
        """As `evaluate`, in coordinates between the non-centred (0) and the centred (1) form."""


@runtime_checkable
class LatentGaussian(Protocol):
    """A normal field, of which each row's likelihood sees one linear function."""

    @property
    def latent_obstacle(self) -> str | None:
        """Why this model is not of that form after all, as a clause; usually `None`."""

    def latent_field(self) -> "LatentField": ...


def traced_part(model: Any) -> Callable[[jax.Array], Evaluation]:
    if is_intractable(model):
        return model.evaluate_prior
    return model.constrain if isinstance(model, Opaque) else model.evaluate


def total(terms: Iterable[Term]) -> Any:
    return sum(jnp.sum(term.log_density, dtype=float) for term in terms)


Draws = Mapping[str, NDArray[Any]]
"""Each variable on its natural scale, with one leading axis for the draw."""


@runtime_checkable
class Conjugate(Protocol):
    """A graph of conjugate nodes, whose parameters are arrays `(draw, plate, ...)`.

    Attributes:
        log_units: What the log density of the data has beyond that in the graph.
    """

    graph: "Graph"
    axes: Axes
    log_units: float

    def report(self, values: Draws) -> dict[str, Any]:
        """The variables that a posterior shows."""

    def recover(self, draws: Draws) -> dict[str, Any]:
        """The inverse of `report`."""


@runtime_checkable
class Scoring(Protocol):
    """Averages over draws for each row: the fitted rows, unless there are `new_data`."""

    def responsibilities(self, draws: Draws, new_data: Any) -> NDArray[np.float64]: ...

    def log_predictive(self, draws: Draws, new_data: Any) -> NDArray[np.float64]: ...


class Observations(NamedTuple):
    """What a model explains.

    Attributes:
        values: One number for each row. Two fits are of the same data if these are equal.
        is_discrete: Whether the likelihood is a probability and not a density, where known.
        name_row: From a row's place in `values` to words such as `row 7 of cars.csv`.
        family: That of a formula.
        predictors: The columns of numbers that a formula explains it by.
        groups: Each row's group, in each of a formula's groupings.
        has_factors: Whether the density has further terms, which may or may not hold data.
        labels: Each row's level, where `values` are only places among the levels.
    """

    name: str
    values: NDArray[Any]
    is_discrete: bool | None = None
    name_row: Callable[[int], str] = "row {} (counting from 0)".format
    family: str | None = None
    predictors: Mapping[str, NDArray[Any]] = MappingProxyType({})
    groups: Mapping[str, NDArray[np.intp]] = MappingProxyType({})
    has_factors: bool = False
    labels: NDArray[Any] | None = None


def one_number_per_row(values: Any, rows: int) -> Any:
    """For `Observations.values`. If a row has several numbers, their order matters to it."""
    table = values.reshape(rows, -1)
    return table @ np.sqrt(np.arange(1, table.shape[1] + 1))


def row_namer(shapes: Mapping[str, tuple[int, ...]]) -> Callable[[int], str]:
    """For `Observations.name_row`, if the rows are those of several variables, end to end."""
    starts = np.cumsum([0, *map(prod, shapes.values())])

    def name_row(row: int) -> str:
        which = int(np.searchsorted(starts, row, side="right")) - 1
        name, shape = list(shapes.items())[which]
        index = tuple(map(int, np.unravel_index(row - starts[which], shape or (1,))))
        return f"row {index[0] if len(index) == 1 else index} of {name} (counting from 0)"

    return name_row


@runtime_checkable
class Pointwise(Protocol):
    """A likelihood that is a product over rows."""

    def observations(self) -> Observations: ...

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """As `(draw, row)`."""


@runtime_checkable
class Replicating(Pointwise, Protocol):
    """Can simulate its own observations again."""

    @property
    def has_rows(self) -> bool: ...

    def replicate(
        self, draws: Draws, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The expectation of each row, or NaN, and a replicate; both as `(draw, row)`."""


@runtime_checkable
class Predicting(Protocol):
    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        """Draws `(draw, row, ...)` of the response or its `mean`; a dict if there are several."""


@runtime_checkable
class WithPriors(Protocol):
    def log_priors(self, draws: Draws) -> dict[str, NDArray[np.float64]]:
        """At each draw, the log density of each prior that has no parameter of its own."""


@runtime_checkable
class Borrowing(Protocol):
    """Reads data that its user may change at any time."""

    def checksum(self) -> int: ...


class Recipe(NamedTuple):
    """A model as plain values for a file: what JSON can hold, and columns of equal length."""

    description: Mapping[str, Any]
    arrays: Mapping[str, NDArray[Any]]

    @property
    def _graphs(self) -> dict[str, Any]:
        graphs = self.description.get("graphs", {})
        return {name: (graph["regions"], graph["edges"]) for name, graph in graphs.items()}

    def matches(self, other: "Recipe | None") -> bool:
        """Whether the same draws mean the same under both."""
        return (
            other is not None
            and all(self.description[key] == other.description[key] for key in ("family", "link"))
            and self._graphs == other._graphs
            and all(
                np.array_equal(self.arrays[name], other.arrays.get(name, ()))
                for name in self.description["columns"]
            )
        )
