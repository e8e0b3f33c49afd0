"""The program whose every draw moves each block of parameters in turn."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler.graph import Graph
from credibly.methods.mcmc.kernel import (
    UNEVALUATED,
    Kernel,
    Point,
    Stride,
    Transition,
    Uniforms,
    read_row,
    write_row,
)
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.mcmc.program import (
    STATISTICS,
    Program,
    Segment,
    Tuning,
    correction,
    fenced,
    refitted,
)
from credibly.methods.target import Target

_LEAST_SPREAD = 1e-12


class Turn(NamedTuple):
    """What a move is given besides the position. `operator` and `normals` are its block's."""

    functions: Sequence[Callable[..., Any]]
    fence: jax.Array | None
    operator: Any
    normals: jax.Array
    stride: Stride


class Moved(NamedTuple):
    """What a move returns. The last three are for one that knows them."""

    position: jax.Array
    uniforms: Uniforms
    evaluations: Any
    transition: Transition | None = None
    log_density: jax.Array | None = None
    gradient: jax.Array | None = None


class Move:
    """Leaves a block's distribution invariant, given the other blocks.

    Attributes:
        graphs: Those that `Turn.functions` will evaluate.
        key: Equal for two moves that can share a compiled program, if their graphs can.
    """

    graphs: Sequence[Graph]
    key: Hashable
    kernel: Kernel | None = None
    calls_python = False

    def __init__(self, target: Target, names: tuple[str, ...]) -> None:
        self.columns = np.flatnonzero(np.isin(target.model.layout.owners, names))

    def __call__(self, position: jax.Array, uniforms: Uniforms, turn: Turn) -> Moved:
        raise NotImplementedError

    def with_block(self, position: jax.Array, block: jax.Array) -> jax.Array:
        """By slices, which are quicker than a scatter."""
        breaks = [0, *np.flatnonzero(np.diff(self.columns) > 1) + 1, len(self.columns)]
        for start, end in itertools.pairwise(breaks):
            position = lax.dynamic_update_slice(position, block[start:end], (self.columns[start],))
        return position

    def block_of(self, position: jax.Array) -> jax.Array:
        runs = np.split(self.columns, np.flatnonzero(np.diff(self.columns) > 1) + 1)
        return jnp.concatenate([position[run[0] : run[-1] + 1] for run in runs])


class ByKernel(Move):
    kernel: Kernel

    def __init__(self, target: Target, names: tuple[str, ...], kernel: Kernel) -> None:
        super().__init__(target, names)
        self.kernel, self.key = kernel, (kernel, self.columns.tobytes())
        self.graphs = [target.gradient if kernel.uses_gradient else target.level]

    def __call__(self, position: jax.Array, uniforms: Uniforms, turn: Turn) -> Moved:
        model, operator, origin = (
            fenced(turn.functions[0], turn.fence),
            turn.operator,
            self.block_of(position),
        )

        def moved(whitened: jax.Array) -> jax.Array:
            return self.with_block(position, origin + operator.colour(whitened))

        def target(whitened: jax.Array) -> tuple[jax.Array, jax.Array]:
            log_density, gradient = model(moved(whitened))
            return log_density, operator.whiten_gradient(self.block_of(gradient))

        def advance(is_moving: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
            """The other blocks have moved, so the first step only evaluates."""
            step_size, least, most = turn.stride
            stride = Stride(is_moving * step_size, least, lax.max(is_moving * most, np.int64(1)))
            return self.kernel.step(
                target, state[0], normals=turn.normals, uniforms=state[2], stride=stride
            )

        zeros, blank = jnp.zeros_like(origin), Transition(*map(jnp.asarray, (0.0, 0, False, 0.0)))
        start = (Point(zeros, zeros, jnp.float64(UNEVALUATED)), blank, uniforms)
        point, transition, uniforms = lax.fori_loop(jnp.int64(0), jnp.int64(2), advance, start)
        return Moved(
            moved(point.position),
            uniforms,
            transition.n_steps + 1,
            transition,
            point.log_density,
            point.gradient,
        )


def _loop(
    moves: Sequence[Move],
    binds: Sequence[Callable[..., Any]],
    data: Any,
    fence: jax.Array | None,
    operators: Sequence[Any],
    origin: jax.Array,
    normals: jax.Array,
    counter: jax.Array,
    settings: jax.Array,
) -> tuple[jax.Array]:
    """Each row is a draw: its position, each block's whitened gradient, and its statistics."""
    count, done, effort, gain, _, least = settings[: -len(moves)]
    functions = (bind(own) for bind, own in zip(binds, data, strict=True))
    own_functions = [[next(functions) for _ in move.graphs] for move in moves]
    last_level = next(functions, None)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        row, position, step_sizes, uniforms, rows = state
        noise, gradient, step_sizes = (
            read_row(normals, row),
            jnp.zeros_like(origin),
            list(step_sizes),
        )
        transitions, evaluations = [], 0
        for n, move in enumerate(moves):
            most = lax.min(effort, float(move.kernel.max_effort)) if move.kernel else effort
            fewest = 1.0 if move.kernel and move.kernel.uses_gradient else least
            stride = Stride(step_sizes[n], jnp.int64(fewest), most.astype(np.int64))
            turn = Turn(own_functions[n], fence, operators[n], move.block_of(noise), stride)
            moved = move(position, uniforms, turn)
            position, uniforms, evaluations = (
                moved.position,
                moved.uniforms,
                evaluations + moved.evaluations,
            )
            transitions += [moved.transition] if moved.transition else []
            if move.kernel and moved.transition and moved.gradient is not None:
                gradient = move.with_block(gradient, moved.gradient)
                surplus = moved.transition.acceptance_rate - move.kernel.best_acceptance(
                    len(move.columns)
                )
                step_sizes[n] *= correction(gain, done + row + 1, surplus)
        log_density: Any = (
            fenced(last_level, fence)(position)[0] if last_level else moved.log_density
        )
        rates = [t.acceptance_rate for t in transitions] or [jnp.ones(())]
        diverging = sum(jnp.float64(t.diverging) for t in transitions) > 0
        whole = Transition(
            jnp.asarray(sum(rates) / len(rates)),
            jnp.asarray(evaluations),
            jnp.asarray(diverging),
            jnp.float64(np.nan),
        )
        statistics = jnp.stack([log_density, step_sizes[-1], *whole, *step_sizes], dtype=np.float64)
        record = jnp.concatenate([position, gradient, statistics])
        return row + 1, position, step_sizes, uniforms, write_row(rows, row, record)

    rows = jnp.zeros((len(normals), 2 * len(origin) + len(STATISTICS) + len(moves)))
    state = (jnp.int64(0), origin, list(settings[-len(moves) :]), Uniforms(counter), rows)
    return (lax.while_loop(lambda state: state[0] < count, advance, state)[-1],)


def _within(metric: Metric, columns: np.ndarray) -> Metric:
    """A block of a metric whose every direction lies in one block."""
    own = metric.basis[:, columns].any(axis=1)
    return Metric(metric.scale[columns], metric.basis[own][:, columns], metric.stretch[own])


class Sweep(Program):
    """Its chains have a step size for each move, and a metric that joins no two blocks."""

    def __init__(
        self, moves: Sequence[Move], target: Target, recipe: Callable[[], Program]
    ) -> None:
        self.recipe = recipe
        self.moves, kernels = moves, [move.kernel for move in moves if move.kernel]
        self.blocks, self.accept = len(moves), np.nan  # each block steers by its own kernel's
        self.max_effort = max((kernel.max_effort for kernel in kernels), default=1)
        self.uses_gradient = all(kernel.uses_gradient for kernel in kernels)
        graphs = [graph for move in moves for graph in move.graphs]
        graphs += [] if moves[-1].kernel else [target.level]
        calls_python = any(move.calls_python for move in moves)
        key = tuple(move.key for move in moves)
        self._compile(target, key, graphs, partial(_loop, moves), calls_python)
        _ = target.evaluator

    def _operators(self, metric: Metric) -> list[Any]:
        return [_within(metric, m.columns).operator() if m.kernel else None for m in self.moves]

    def _arguments(self) -> tuple[Any, ...]:
        size, settings = self.target.size, np.zeros(2 + len(Tuning._fields) + len(self.moves))
        operators = self._operators(Metric.diagonal(np.ones(size)))
        return operators, np.zeros(size), np.zeros((self.rows, size)), np.uint64(0), settings

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        if self.target.has_gradient:
            return self.target.evaluate(positions)
        return self.target.log_densities(positions), np.zeros_like(positions)

    def refit(self, segment: Segment, metric: Metric, step_sizes: Floats) -> tuple[Metric, Floats]:
        """A block without a kernel gets its draws' spread, by which scouts measure distances."""
        scale = np.maximum(segment.positions.std(axis=(0, 1)), _LEAST_SPREAD * metric.scale)
        step_sizes, bases, stretches = step_sizes.copy(), [metric.basis[:0]], [metric.stretch[:0]]
        for n, move in enumerate(self.moves):
            if move.kernel:
                draws = segment.positions[..., move.columns], segment.gradients[..., move.columns]
                block, step_sizes[:, n] = refitted(
                    move.kernel,
                    draws,
                    _within(metric, move.columns),
                    step_sizes[:, n],
                    self.target.work,
                )
                bases.append(np.zeros((len(block.basis), len(scale))))
                scale[move.columns], bases[-1][:, move.columns] = block.scale, block.basis
                stretches.append(block.stretch)
        return Metric(scale, np.concatenate(bases), np.concatenate(stretches)), step_sizes

    def run(
        self,
        position: Floats,
        metric: Metric,
        step_size: Any,
        tuning: Tuning,
        count: int,
        rng: np.random.Generator,
    ) -> Iterator[Segment]:
        size, operators = self.target.size, self._operators(metric)
        for done in range(0, count, self.rows):
            n, counter = min(self.rows, count - done), rng.integers(2**64, dtype=np.uint64)
            normals = np.zeros((self.rows, size))
            rng.standard_normal(out=normals[:n])
            rows = self._call(operators, position, normals, counter, n, done, *tuning, step_size)[
                :n
            ]
            gradients = metric.colour_gradient(rows[:, size : 2 * size])
            piece = Segment(rows[:, :size].copy(), gradients, rows[:, 2 * size :].copy())
            position, step_size = piece.positions[-1], piece.step_sizes[-1]
            yield piece
