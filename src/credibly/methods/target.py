"""A model traced once, into the graphs that methods compile."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import cached_property, partial
from math import prod
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from credibly.compiler import xla
from credibly.compiler.cost import operations
from credibly.compiler.graph import Graph
from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.methods.callbacks import Callbacks
from credibly.methods.evaluator import Evaluate, Evaluator, by_differences
from credibly.methods.numerics import Floats, collector_paused
from credibly.methods.spread.team import current_team
from credibly.modeling.protocols import Density, Opaque, is_intractable, total, traced_part
from credibly.modeling.tracing import tracing

_BUFFER_NUMBERS = 500_000
_WORK_PER_CALL = 2e8  # for each gradient of a draw: a few seconds, so that Ctrl-C is prompt
_FEWEST_ROWS, _MOST_ROWS = 4, 250
_MOST_BYTES = 64e9


def check_room(size: float) -> None:
    """For draws of so many bytes."""
    if size > _MOST_BYTES:
        raise InputError(
            f"The draws would take {size / 1e9:,.0f} GB, and the limit is "
            f"{_MOST_BYTES / 1e9:.0f} GB. Ask for fewer, or remove large deterministic sites."
        )


@runtime_checkable
class Remote(Protocol):
    """A model whose likelihood is a call to other processes, so its graph does not show these."""

    work: float
    may_stall: bool

    def in_batches(self, evaluate: Evaluate) -> Evaluate:
        """The same function, with one call for all positions."""


class Target:
    """The density to draw from, or the prior of an intractable model. It is traced when needed.

    Attributes:
        evaluations: Of the density, so far.
    """

    def __init__(self, model: Density, *, natural: bool = False) -> None:
        """`natural` leaves out the Jacobian, for the mode on the parameters' own scale."""
        self.model, self.size, self.evaluations = model, model.layout.size, 0
        self._natural = natural
        self.callbacks = Callbacks()
        if self.size == 0:
            raise InputError("The model has no parameter to infer: every site is observed.")

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker, which traces it again."""
        return partial(Target, natural=self._natural), (self.model,)

    @cached_property
    def _traced(self) -> tuple[Graph, list[str]]:
        """From a position to the log density and then each variable; and the variables' names."""
        names: list[str] = []

        def evaluate(position: jax.Array) -> list[Any]:
            terms, values = traced_part(self.model)(position)
            names[:] = values
            jacobian = self.model.log_jacobian(position) if self._natural else 0.0
            return [total(terms) - jacobian, *map(jnp.asarray, values.values())]

        with collector_paused(), tracing():
            return trace(evaluate, (self.size,)), names

    @cached_property
    def density(self) -> Graph:
        """From a position to the log density."""
        whole = self._traced[0]
        return Graph(whole.inputs, whole.nodes, whole.outputs[:1])

    @cached_property
    def values(self) -> Graph:
        """From a position to each of the `variables`."""
        whole = self._traced[0]
        return whole.select(whole.outputs[1:])

    def _final(self, function: Callable[[jax.Array], Any]) -> Graph:
        with collector_paused(), tracing():
            return trace(function, (self.size,), final=True)

    @cached_property
    def _derivative(self) -> Graph | None:
        density = self.density
        try:
            return self._final(jax.value_and_grad(lambda position: density.bind()(position)[0]))
        except InputError:
            raise
        except (ValueError, NotImplementedError):  # a while loop, or a callback
            return None

    @cached_property
    def _flat(self) -> Graph:
        density = self.density
        return self._final(lambda position: (density.bind()(position)[0], np.zeros(self.size)))

    @property
    def is_differentiable(self) -> bool:
        """In the parameters that are continuous."""
        is_traced = not (isinstance(self.model, Opaque) or is_intractable(self.model))
        is_stepped = getattr(self.model, "is_stepped", False)
        return is_traced and not is_stepped and self._derivative is not None

    @property
    def has_gradient(self) -> bool:
        return not self.model.layout.lattices and self.is_differentiable

    @property
    def gradient(self) -> Graph:
        """From a position to the traced log density and its gradient, or 0 if there is none."""
        return (self.is_differentiable and self._derivative) or self._flat

    @cached_property
    def level(self) -> Graph:
        """As `gradient`, always with 0. That of an `Opaque` model makes `callbacks`."""
        if not isinstance(model := self.model, Opaque):
            return self._flat
        whole, names = self._traced

        def rest(jacobian: Floats, *values: Any) -> list[Any]:
            is_usable = np.isfinite(jacobian) and all(np.isfinite(v).all() for v in values)
            params = {name: value[()] for name, value in zip(names, values, strict=True)}
            return [jacobian + model.log_density(params) if is_usable else -np.inf]

        return self._final(
            lambda x: (*self.callbacks.call(rest, [()], *whole.bind()(x)), np.zeros(self.size))
        )

    @cached_property
    def work(self) -> float:
        """The cost of one gradient, in additions."""
        hidden = self.model.work if isinstance(self.model, Remote) else 0
        return sum(operations(self.gradient.nodes).values()) + hidden

    @cached_property
    def may_stall(self) -> bool:
        """Whether that cost depends on the position without limit, as an ODE solver's does."""
        is_hidden = isinstance(self.model, Remote) and self.model.may_stall
        return is_hidden or "while" in operations(self.gradient.nodes)

    @cached_property
    def variables(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shape and type of each reported variable."""
        whole, names = self._traced
        shapes = (jax.ShapeDtypeStruct(value.shape, value.dtype) for value in whole.outputs[1:])
        return dict(zip(names, shapes, strict=True))

    @property
    def draw_bytes(self) -> int:
        return 8 * sum(prod(v.shape) for v in self.variables.values())

    @cached_property
    def rows(self) -> int:
        """How many draws one call of a program makes."""
        return self.rows_for(self.work)

    def rows_for(self, work: float) -> int:
        rows = min(_BUFFER_NUMBERS / self.size, _WORK_PER_CALL / (work + 1))
        return int(np.clip(rows, _FEWEST_ROWS, _MOST_ROWS))

    def check_room(self, draws: int) -> None:
        check_room(draws * self.draw_bytes)

    @cached_property
    def evaluator(self) -> Evaluate:
        evaluator = Evaluator(self.gradient if self.has_gradient else self._flat)
        return self.model.in_batches(evaluator) if isinstance(self.model, Remote) else evaluator

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        """The log density and gradient at each position; `-inf` where either is not finite.

        A model without a gradient gets central differences.
        """
        if not self.has_gradient:
            return by_differences(self.log_densities, positions)
        self.evaluations += len(positions)
        return self.evaluator(positions)

    def log_densities(self, positions: Floats) -> Floats:
        self.evaluations += len(positions)
        found = self.evaluator(positions)[0]
        if isinstance(self.model, Opaque):
            usable = np.isfinite(found)
            found[usable] += current_team().divided(self._in_python, positions[usable], 1)[:, 0]
        return np.where(np.isfinite(found), found, -np.inf)

    def _in_python(self, positions: Floats) -> Floats:
        assert isinstance(self.model, Opaque)
        values = self.constrain(positions)
        each = ({k: v[n] for k, v in values.items()} for n in range(len(positions)))
        return np.array([[self.model.log_density(params)] for params in each])

    @cached_property
    def constrain(self) -> "Constrainer":
        return self.constrainer(self.rows)

    def constrainer(self, rows: int) -> "Constrainer":
        """Starts to compile the map from positions to variables, `rows` positions at a time."""
        return Constrainer(self.values, list(self.variables), rows)


class Constrainer:
    """From positions, on the last axis, to the variables on their natural scale."""

    def __init__(self, graph: Graph, names: list[str], rows: int) -> None:
        self._names, self._rows = names, rows
        self._data = jax.device_put(graph.data)
        batch = jax.ShapeDtypeStruct((rows, *graph.inputs[0].shape), np.float64)

        def constrain(data: Any, positions: jax.Array) -> Any:
            return jax.vmap(graph.bind(data))(positions)

        self._program: Future[Any] = xla.compiled(
            ("constrain", graph.structure, rows),
            lambda: jax.jit(constrain).lower(self._data, batch),
            level=0 if sum(operations(graph.nodes).values()) < 20_000 else 1,
        )

    def __call__(self, positions: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
        *leading, size = positions.shape
        flat, pieces = positions.reshape(-1, size), []
        for start in range(0, len(flat), self._rows):
            batch = flat[start : start + self._rows]
            padded = batch[np.minimum(np.arange(self._rows), len(batch) - 1)]
            values = self._program.result()(self._data, padded)
            pieces.append([np.asarray(value)[: len(batch)] for value in values])
        columns = map(np.concatenate, zip(*pieces, strict=True))
        return {
            name: column.reshape((*leading, *column.shape[1:]))
            for name, column in zip(self._names, columns, strict=True)
        }
