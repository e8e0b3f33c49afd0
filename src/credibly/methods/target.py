"""A model traced once, into the graphs that methods compile."""

from concurrent.futures import Future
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
from credibly.modeling.protocols import Differentiable
from credibly.modeling.tracing import tracing


class Target:
    """The density to draw from.

    Attributes:
        gradient: From a position to the log density and its gradient.
        work: The cost of one gradient, in additions.
        may_stall: Whether that cost depends on the position without limit, as an ODE solver's does.
        variables: The shape and type of each reported variable.
    """

    def __init__(self, model: Differentiable) -> None:
        self.model, self.size = model, model.layout.size
        if self.size == 0:
            raise InputError("The model has no parameter to infer: every site is observed.")
        names: list[str] = []

        def evaluate(position: jax.Array) -> list[Any]:
            terms, values = model.evaluate(position)
            names[:] = values
            total = sum(jnp.sum(term.log_density, dtype=float) for term in terms)
            return [total, *map(jnp.asarray, values.values())]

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
