"""The log density and its gradient at many positions: all that an approximation compiles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler import xla
from credibly.compiler.cost import operations
from credibly.compiler.graph import Graph
from credibly.compiler.loops import as_loop
from credibly.methods.mcmc.kernel import read_row, write_row
from credibly.methods.numerics import Floats
from credibly.methods.spread.resident import Resident
from credibly.methods.spread.team import current_team

Evaluate = Callable[[Floats], tuple[Floats, Floats]]

_BUFFER_NUMBERS, _WORK_PER_CALL, _MOST_ROWS = 16_000, 2e8, 256
_WORK_FOR_THREADS, _WORK_FOR_PROCESSES, _OUTPUTS_PER_INPUT = 2e6, 1e7, 16
_WORK_TO_OPTIMISE, _WORK_TO_OPTIMISE_FULLY = 5_000, 100_000
_RELATIVE_STEP = 1e-5


def _loop(bind: Any, size: int, data: Any, inputs: jax.Array, count: jax.Array) -> Any:
    function = bind(data)

    def advance(row: jax.Array, rows: jax.Array) -> jax.Array:
        log_density, gradient = function(read_row(inputs, row))
        return write_row(rows, row, jnp.concatenate([gradient, jnp.reshape(log_density, 1)]))

    return (lax.fori_loop(jnp.int64(0), count, advance, jnp.zeros((len(inputs), size + 1))),)


class Evaluator:
    """Of a graph from one vector to a log density and a gradient. It compiles in the background."""

    def __init__(self, graph: Graph) -> None:
        self._work = sum(operations(graph.nodes).values())
        (width,), (self._size,) = graph.inputs[0].shape, graph.outputs[1].shape
        numbers = max(width, self._size / _OUTPUTS_PER_INPUT)
        rows = min(_BUFFER_NUMBERS / numbers, _WORK_PER_CALL / (self._work + 1))
        self._shape = (int(np.clip(rows, 1, _MOST_ROWS)), width)
        whole = xla.suits_one_kernel(graph)
        bind = partial(graph.bind, stand_in=as_loop) if whole else graph.bind
        loop = partial(_loop, bind, self._size)
        self._program = Resident(
            ("evaluate", graph.structure),
            xla.as_one_kernel(loop) if whole else loop,
            graph.data,
            (np.zeros(self._shape), np.int64(0)),
            level=int(self._work >= _WORK_TO_OPTIMISE) + (self._work >= _WORK_TO_OPTIMISE_FULLY),
        )

    def _part(self, inputs: Floats) -> Floats:
        padded = np.zeros(self._shape)
        padded[: len(inputs)] = inputs
        return self._program(padded, np.int64(len(inputs)))[: len(inputs)]

    def _rows(self, inputs: Floats) -> Floats:
        team, is_costly = current_team(), len(inputs) * self._work > _WORK_FOR_THREADS
        threads = min(team.threads, len(inputs)) if is_costly else 1
        parts = np.array_split(inputs, max(-(-len(inputs) // self._shape[0]), threads))
        return np.concatenate(
            team.map(self._part, parts) if is_costly else [*map(self._part, parts)]
        )

    def unscreened(self, inputs: Floats) -> Floats:
        """Each gradient and then its log density, finite or not."""
        if len(inputs) * self._work > _WORK_FOR_PROCESSES:
            return current_team().divided(self._rows, inputs, self._size + 1)
        return self._rows(inputs)

    def __call__(self, inputs: Floats) -> tuple[Floats, Floats]:
        """The log density is `-inf`, and the gradient 0, where either is not finite."""
        rows = self.unscreened(inputs)
        return _screened(rows[:, -1], rows[:, :-1], np.isfinite(inputs).all(axis=1))


def _screened(log_densities: Floats, gradients: Floats, usable: Any) -> tuple[Floats, Floats]:
    usable = usable & np.isfinite(log_densities) & np.isfinite(gradients).all(axis=1)
    return np.where(usable, log_densities, -np.inf), np.where(usable[:, None], gradients, 0.0)


def by_differences(function: Callable[[Floats], Floats], at: Floats) -> tuple[Floats, Floats]:
    """As an `Evaluator`, for a function that has no gradient."""
    gradients, steps = np.empty_like(at), _RELATIVE_STEP * (1 + np.abs(at))
    for n, (position, step) in enumerate(zip(at, steps, strict=True)):
        moved = function(position + np.concatenate([np.diag(step), -np.diag(step)]))
        gradients[n] = np.subtract(*np.split(moved, 2)) / (2 * step)
    return _screened(function(at), gradients, True)
