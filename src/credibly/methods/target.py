"""A model traced once, into the graphs that methods compile."""

from concurrent.futures import Future
from functools import cached_property
from math import prod
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from credibly.compiler import xla
from credibly.compiler.cost import operations
from credibly.compiler.graph import Graph
from credibly.compiler.simplify import trace
from credibly.errors import InputError
from credibly.methods.evaluator import Evaluator, by_differences
from credibly.methods.numerics import Floats
from credibly.modeling.protocols import Density, Opaque, total, traced_part
from credibly.modeling.tracing import tracing

_BUFFER_NUMBERS = 500_000
_WORK_PER_CALL = 2e8  # for each gradient of a draw: a few seconds, so that Ctrl-C is prompt
_FEWEST_ROWS, _MOST_ROWS = 4, 250
_MOST_BYTES = 64e9


class Target:
    """The density to draw from.

    Attributes:
        gradient: From a position to the log density and its gradient.
        work: The cost of one gradient, in additions.
        may_stall: Whether that cost depends on the position without limit, as an ODE solver's does.
        variables: The shape and type of each reported variable.
        rows: How many draws one call of a program makes.
        evaluations: Of the density, so far.
    """

    def __init__(self, model: Density, *, natural: bool = False) -> None:
        """`natural` leaves out the Jacobian, for the mode on the parameters' own scale."""
        self.model, self.size, self.evaluations = model, model.layout.size, 0
        self.has_gradient = not isinstance(model, Opaque)
        if self.size == 0:
            raise InputError("The model has no parameter to infer: every site is observed.")
        names: list[str] = []

        def evaluate(position: jax.Array) -> list[Any]:
            terms, values = traced_part(model)(position)
            names[:] = values
            log_density = total(terms) - model.log_jacobian(position) if natural else total(terms)
            return [log_density, *map(jnp.asarray, values.values())]

        with tracing():
            self._whole = whole = trace(evaluate, (self.size,))
            density = Graph(whole.inputs, whole.nodes, whole.outputs[:1])
            differentiated = jax.value_and_grad(lambda position: density.bind()(position)[0])
            self.gradient = trace(differentiated, (self.size,), final=True)
        costs = operations(self.gradient.nodes)
        self.work, self.may_stall = sum(costs.values()), "while" in costs
        self.variables = {
            name: jax.ShapeDtypeStruct(value.shape, value.dtype)
            for name, value in zip(names, whole.outputs[1:], strict=True)
        }
        self.draw_bytes = 8 * sum(prod(v.shape) for v in self.variables.values())
        rows = min(_BUFFER_NUMBERS / self.size, _WORK_PER_CALL / (self.work + 1))
        self.rows = int(np.clip(rows, _FEWEST_ROWS, _MOST_ROWS))

    def check_room(self, draws: int) -> None:
        if (size := draws * self.draw_bytes) > _MOST_BYTES:
            raise InputError(
                f"The draws would take {size / 1e9:,.0f} GB, and the limit is "
                f"{_MOST_BYTES / 1e9:.0f} GB. Ask for fewer, or remove large deterministic sites."
            )

    @cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.gradient)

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
            values = self.constrain(positions)
            for n in np.flatnonzero(np.isfinite(found)):
                found[n] += self.model.log_density({k: v[n] for k, v in values.items()})
        return np.where(np.isfinite(found), found, -np.inf)

    @cached_property
    def constrain(self) -> "Constrainer":
        return self.constrainer(self.rows)

    def constrainer(self, rows: int) -> "Constrainer":
        """Starts to compile the map from positions to variables, `rows` positions at a time."""
        return Constrainer(self._whole.select(self._whole.outputs[1:]), list(self.variables), rows)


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
