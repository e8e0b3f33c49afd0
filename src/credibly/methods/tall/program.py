"""A loop of kernel steps, each on a batch of its own.

The host reads the batches, so the compiled program never sees the data, nor how many they are.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler import xla
from credibly.compiler.cost import operations
from credibly.compiler.graph import Graph
from credibly.compiler.loops import as_loop
from credibly.compiler.simplify import trace
from credibly.methods.mcmc.kernel import UNEVALUATED, choose, read_row, write_row
from credibly.methods.mcmc.metric import Metric
from credibly.methods.mcmc.program import STATISTICS, Segment, Tuning
from credibly.methods.numerics import Floats
from credibly.methods.tall.estimator import Estimator
from credibly.modeling.tracing import tracing

MOST_STEPS = 64
"""For one draw."""
_BUFFER_NUMBERS, _MOST_STEPS_PER_CALL = 2**19, 512
_DRAWS_PER_CHUNK = 250
_LONGEST_MOVE = 100.0  # standard deviations; a longer one has blown up

Estimate = Callable[[jax.Array], list[jax.Array]]
"""From a whitened position to the estimated log density, and its gradient or else its variance."""


class State(NamedTuple):
    """In whitened coordinates, where the mode is 0. `memory` starts as a standard normal."""

    position: jax.Array
    memory: jax.Array
    log_density: jax.Array


class Noise(NamedTuple):
    normals: jax.Array
    uniform: jax.Array
    is_odd: jax.Array


class Visit(NamedTuple):
    """What a step records."""

    position: jax.Array
    gradient: jax.Array
    log_density: jax.Array
    acceptance_rate: Any = 1.0


class BatchKernel(Protocol):
    _uses_gradient: ClassVar[bool]

    @staticmethod
    def _step(
        estimate: Estimate, state: State, noise: Noise, step_size: jax.Array
    ) -> tuple[State, Visit]: ...


def _estimate_graph(estimator: Estimator, size: int, uses_gradient: bool) -> Graph:
    table, quadratic = estimator.table, estimator.quadratic
    root, rows = estimator.normal.metric.colour(np.eye(table.size)), table.graph(size)
    centre = estimator.normal.mean - quadratic.anchor

    def estimate(whitened: jax.Array, weights: jax.Array, *batch: jax.Array) -> Any:
        offset, each = centre + whitened @ root, rows.bind()
        terms = weights * quadratic.remainders(lambda x: each(x, *batch)[0], offset)
        (prior,) = table.prior.density.bind()(quadratic.anchor + offset)
        variance = jnp.sum((terms - terms.mean()) ** 2) if size < table.count else jnp.zeros(())
        return prior + quadratic(offset) + terms.sum(), variance

    def with_gradient(*arguments: jax.Array) -> Any:
        return jax.value_and_grad(lambda *given: estimate(*given)[0])(*arguments)

    shapes = (table.size,), (size,), *table.shapes(size)
    with tracing():
        return trace(with_gradient if uses_gradient else estimate, *shapes, final=True)


def _loop(
    step: Any,
    bind: Any,
    data: Any,
    start: jax.Array,
    noises: jax.Array,
    batches: Any,
    settings: jax.Array,
) -> tuple[jax.Array]:
    """A row for each step, and a last one for the state to go on from."""
    (count, step_size), size, function = settings, noises.shape[1] - 1, bind(data)

    def advance(row: jax.Array, carry: Any) -> Any:
        state, rows = carry
        batch, drawn = [read_row(part, row) for part in batches], read_row(noises, row)
        noise = Noise(drawn[:size], drawn[size], lax.bitwise_and(row, np.int64(1)) == 1)
        moved, visit = step(lambda x: function(x, *batch), state, noise, step_size)
        is_sound = jnp.sum((moved.position - state.position) ** 2) < _LONGEST_MOVE**2 * size
        is_sound &= jnp.isfinite(visit.log_density)
        afresh = State(jnp.zeros(size), noise.normals, jnp.float64(UNEVALUATED))
        scalars = jnp.stack([visit.log_density, visit.acceptance_rate, is_sound], dtype=float)
        record = jnp.concatenate([visit.position, visit.gradient, scalars])
        return choose(is_sound, moved, afresh), write_row(rows, row, record)

    first = State(start[:size], start[size : 2 * size], start[2 * size])
    rows = jnp.zeros((len(noises) + 1, 2 * size + 3))
    last, rows = lax.fori_loop(jnp.int64(0), count.astype(np.int64), advance, (first, rows))
    ending = jnp.concatenate([last.position, last.memory, jnp.full(3, last.log_density)])
    return (write_row(rows, len(noises), ending),)


class BatchProgram:
    """A `Mover`. Its metric is the estimator's, and a draw takes `tuning.least_effort` steps."""

    rows, max_effort = _DRAWS_PER_CHUNK, MOST_STEPS + 1

    def __init__(self, kernel: BatchKernel, estimator: Estimator, batch_size: int) -> None:
        table = estimator.table
        self.target, self.estimator, self.batch_size = table.prior, estimator, batch_size
        fitting = _BUFFER_NUMBERS // (batch_size * (table.width + 1))
        self._room = room = int(np.clip(fitting // 2 * 2, 2, _MOST_STEPS_PER_CALL))
        graph = _estimate_graph(estimator, batch_size, kernel._uses_gradient)
        self._data, self.work = jax.device_put(graph.data), sum(operations(graph.nodes).values())
        whole = xla.suits_one_kernel(graph)
        bind = partial(graph.bind, stand_in=as_loop) if whole else graph.bind
        loop = partial(_loop, kernel._step, bind)
        batches = [np.zeros((room, *value.shape)) for value in graph.inputs[1:]]
        given = np.zeros(2 * table.size + 3), np.zeros((room, table.size + 1)), batches, np.zeros(2)
        self._compiled = xla.compiled(
            (kernel._step, graph.structure, tuple(table.shapes(batch_size))),
            lambda: jax.jit(xla.as_one_kernel(loop) if whole else loop).lower(self._data, *given),
            level=1,
        )

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        return self.estimator.exact.evaluate(positions)

    def _steps(
        self, start: Floats, step_size: float, count: int, rng: np.random.Generator
    ) -> Iterator[Floats]:
        size, room = len(start), self._room
        state = np.concatenate([start, rng.standard_normal(size), np.full(3, UNEVALUATED)])
        for done in range(0, count, room):
            noises = np.column_stack([rng.standard_normal((room, size)), rng.random(room)])
            rows, weights = self.estimator.batches(rng, room, self.batch_size)
            settings = np.array([min(room, count - done), step_size], np.float64)
            batches = [weights, *self.estimator.table.take(rows)]
            found = xla.first_result(self._compiled, self._data, state, noises, batches, settings)
            state = found[-1]
            yield found[: int(settings[0])]

    def run(
        self,
        position: Floats,
        metric: Metric,
        step_size: float,
        tuning: Tuning,
        count: int,
        rng: np.random.Generator,
    ) -> Iterator[Segment]:
        """The chains keep only their positions, so one draw is spent to settle the rest again."""
        normal, size, steps = self.estimator.normal, len(position), tuning.least_effort
        start = normal.metric.whiten(position - normal.mean)
        pending, skipped = np.zeros((0, 2 * size + 3)), 1
        for more in self._steps(start, step_size, (count + 1) * steps, rng):
            pending = np.concatenate([pending, more])
            whole, pending = np.split(pending, [len(pending) // steps * steps])
            draws = whole.reshape(-1, steps, 2 * size + 3)[skipped:]
            skipped = skipped if not len(whole) else 0
            last, is_sound = draws[:, -1], draws[..., -1].all(axis=1)
            statistics = {
                "lp": np.where(last[:, -1], last[:, -3], self.estimator.top),
                "step_size": step_size,
                "acceptance_rate": draws[:, (steps - 1) % 2 :: 2, -2].mean(axis=1),
                "n_steps": steps,
                "diverging": ~is_sound,
                "energy": np.nan,
            }
            last = np.where(last[:, -1:], last, 0.0)  # a step that blew up ends at the mode
            yield Segment(
                normal.mean + normal.metric.colour(last[:, :size]),
                normal.metric.colour_gradient(last[:, size : 2 * size]),
                np.column_stack(np.broadcast_arrays(*(statistics[name] for name in STATISTICS))),
            )
