"""The one compiled program of a run: a loop of kernel steps.

The number of steps, the metric and the step size are arguments, so that the search for a start,
warm-up and sampling all share it.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler import xla
from credibly.compiler.graph import Graph
from credibly.compiler.loops import as_loop
from credibly.methods.mcmc.covariance_fit import best_step, fit_covariance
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
from credibly.methods.mcmc.metric import Dense, Floats, LowRank, Metric
from credibly.methods.mcmc.metric_fit import fit_metric
from credibly.methods.spread.resident import Resident
from credibly.methods.target import Target
from credibly.modeling.protocols import Opaque

STATISTICS = ("lp", "step_size", *Transition._fields)
"""What is recorded of each draw, under ArviZ's names."""

_DECAY = 0.6  # of the step size's corrections, as in Robbins and Monro's conditions
_LEAST_FIRST_STEP = 0.08
_WORK_OF_PYTHON, _ROWS_WITH_PYTHON = 50_000, 10  # few, so that Ctrl-C is prompt
_WORK_PER_COORDINATE = 100  # of the kernel itself, for each gradient

# Bounds on the work of one gradient, in additions; see `docs/sampler.md`.
_MOST_WORK_UNOPTIMISED = 2_500
_WORK_TO_OPTIMISE_FULLY, _SIZE_TO_OPTIMISE_FULLY = 250_000, 250


class Tuning(NamedTuple):
    """How a stretch of steps corrects its step size, and how much one step may cost."""

    effort: int
    gain: float = 0.0
    target_accept: float = 0.0
    least_effort: int = 1


class Segment(NamedTuple):
    """Consecutive draws of one chain, or those of several with a leading axis for the chain."""

    positions: Floats
    gradients: Floats
    statistics: Floats
    """`STATISTICS`, and then each block's step size if the chains move in blocks."""

    @classmethod
    def empty(cls, chains: int, count: int, size: int, blocks: int = 0) -> "Segment":
        return cls(*(np.empty((chains, count, n)) for n in (size, size, len(STATISTICS) + blocks)))

    @property
    def step_sizes(self) -> Floats:
        """Of the draw after each, with a last axis for the block if there are any."""
        of_blocks = self.statistics[..., len(STATISTICS) :]
        return of_blocks if of_blocks.shape[-1] else self.statistic("step_size")

    def statistic(self, name: str) -> Floats:
        return self.statistics[..., STATISTICS.index(name)]

    def part(self, index: Any) -> "Segment":
        return Segment(*(array[index] for array in self))

    @property
    def evaluations(self) -> int:
        return int(self.statistic("n_steps").sum())


class Mover(Protocol):
    """All that the driver asks of a program. `Program` says what each member does."""

    target: Target
    rows: int
    max_effort: int

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]: ...

    def run(
        self,
        position: Floats,
        metric: Metric,
        step_size: float,
        tuning: Tuning,
        count: int,
        rng: np.random.Generator,
    ) -> Iterator[Segment]: ...


def fenced(model: Callable[..., Any], fence: jax.Array | None) -> Callable[..., Any]:
    """With no density outside the box of `Program.fenced`."""

    def within(position: jax.Array) -> tuple[jax.Array, jax.Array]:
        assert fence is not None
        inside = jnp.all((position >= fence[0]) & (position <= fence[1]))
        log_density, gradient = model(jnp.where(inside, position, fence[2]))
        return jnp.where(inside, log_density, -np.inf), gradient

    return model if fence is None else within


def correction(gain: jax.Array, draw: jax.Array, surplus: jax.Array) -> jax.Array:
    """The factor for a step size whose acceptance rate was `surplus` too high in that draw."""
    return lax.exp(gain * lax.pow(lax.max(draw, 1.0), -_DECAY) * surplus)


def refitted(
    kernel: Kernel, draws: tuple[Floats, Floats], metric: Metric, step_sizes: Floats, work: float
) -> tuple[Metric, Floats]:
    """From positions and their gradients to a better metric, and step sizes to go on with."""
    if kernel.uses_gradient:
        return fit_metric(*draws, metric, work), np.maximum(step_sizes, _LEAST_FIRST_STEP)
    metric = fit_covariance(draws[0], metric, float(np.median(step_sizes)))
    return metric, np.full_like(step_sizes, best_step(len(metric.scale)))


def _loop(
    kernel: Kernel,
    binds: Sequence[Callable[..., Any]],
    data: Any,
    fence: jax.Array | None,
    metric: Dense | LowRank,
    origin: jax.Array,
    normals: jax.Array,
    counter: jax.Array,
    settings: jax.Array,
) -> tuple[jax.Array]:
    """Row 0 of the result is the start, evaluated. Each later row is a draw."""
    count, done, first_step_size, effort, gain, target_accept, least = settings
    model = fenced(binds[0](data[0]), fence)

    def target(whitened: jax.Array) -> tuple[jax.Array, jax.Array]:
        log_density, gradient = model(origin + metric.colour(whitened))
        return log_density, metric.whiten_gradient(gradient) if kernel.uses_gradient else gradient

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        row, point, step_size, uniforms, rows = state
        moving = lax.convert_element_type(row > 0, np.float64)
        most = lax.max(moving * effort, 1.0).astype(np.int64)
        stride = Stride(moving * step_size, least.astype(np.int64), most)
        point, transition, uniforms = kernel.step(
            target, point, normals=read_row(normals, row), uniforms=uniforms, stride=stride
        )
        surplus = transition.acceptance_rate - target_accept
        step_size *= correction(moving * gain, done + row, surplus)
        statistics = jnp.stack([point.log_density, step_size, *transition], dtype=np.float64)
        record = jnp.concatenate([point.position, point.gradient, statistics])
        return row + 1, point, step_size, uniforms, write_row(rows, row, record)

    zeros = jnp.zeros_like(origin)
    rows = jnp.zeros((len(normals), 2 * len(origin) + len(STATISTICS)))
    start = Point(zeros, zeros, jnp.float64(UNEVALUATED))
    state = (jnp.int64(0), start, first_step_size, Uniforms(counter), rows)
    return (lax.while_loop(lambda state: state[0] <= count, advance, state)[-1],)


class Program:
    """A kernel on a target. It compiles in the background, and any thread may then run it.

    Attributes:
        accept: The acceptance rate for the warm-up to steer by.
        work: The cost of one evaluation, in additions.
        blocks: How many step sizes a chain has, if it has an array of them.
        recipe: Makes it again in a worker.
        varied: The attributes in which a copy may differ from what `recipe` makes.
    """

    blocks: int | None = None
    recipe: Callable[[], "Program"] | None = None
    varied: tuple[str, ...] = ("_fence", "_is_scouting")

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.max_effort = kernel, kernel.max_effort
        self.uses_gradient, self.accept = kernel.uses_gradient, kernel.best_acceptance(target.size)
        graph = target.gradient if kernel.uses_gradient else target.level
        self._compile(target, kernel, [graph], partial(_loop, kernel))
        self.recipe = partial(Program, kernel, target)

    def _compile(
        self,
        target: Target,
        key: Hashable,
        graphs: Sequence[Graph],
        loop: Callable[..., Any],
        calls_python: bool = False,
        work: float | None = None,
    ) -> None:
        """`loop` takes a function that binds each graph, their data, and then `_arguments`.

        `work` is that of one evaluation, unless it is the target's own.
        """
        work = target.work if work is None else work
        self.target, self._is_scouting, self._fence = target, False, None
        self._calls_python = calls_python = calls_python or isinstance(target.model, Opaque)
        self.rows = _ROWS_WITH_PYTHON if calls_python else target.rows_for(work)
        if target.may_stall:
            self._fence = target.model.centre() + np.array([[-np.inf], [np.inf], [0]])

        own_work = _WORK_PER_COORDINATE * target.size
        work += own_work
        self.work = work + calls_python * _WORK_OF_PYTHON
        whole = not calls_python and all(xla.suits_one_kernel(g, own_work) for g in graphs)
        is_long = work >= _WORK_TO_OPTIMISE_FULLY or target.size >= _SIZE_TO_OPTIMISE_FULLY
        loop = partial(
            loop, [partial(g.bind, stand_in=as_loop) if whole else g.bind for g in graphs]
        )
        self._compiled = Resident(
            (key, *(graph.structure for graph in graphs)),
            xla.as_one_kernel(loop) if whole else loop,
            [graph.data for graph in graphs],
            (self._fence, *self._arguments()),
            level=2 if is_long else int(work >= _MOST_WORK_UNOPTIMISED),
            on_host=calls_python,
        )

    def _arguments(self) -> tuple[Any, ...]:
        """Of the right shapes."""
        size, settings = self.target.size, np.zeros(3 + len(Tuning._fields))
        operator = Metric.diagonal(np.ones(size)).operator()
        return operator, np.zeros(size), np.zeros((self.rows + 1, size)), np.uint64(0), settings

    def fenced(self, low: Floats, high: Floats, safe: Floats) -> "Program":
        """For scouts, which go where the user's code may fail: that then means no density.

        If the model may stall, it has none outside a box either; `safe` is evaluated instead.
        """
        program = copy(self)
        program._fence = None if self._fence is None else np.array([low, high, safe])
        program._is_scouting = True
        return program

    def refit(self, segment: Segment, metric: Metric, step_sizes: Floats) -> tuple[Metric, Floats]:
        """After a window of the warm-up."""
        return refitted(self.kernel, segment[:2], metric, step_sizes, self.target.work)

    def _call(self, operator: Any, origin: Floats, normals: Floats, *rest: Any) -> Floats:
        counter, *settings = rest
        arguments = (
            operator,
            origin,
            normals,
            np.uint64(counter),
            np.hstack(settings, dtype=float),
        )
        guard = self.target.callbacks.running(lenient=self._is_scouting)
        with guard if self._calls_python else nullcontext():
            return self._compiled(self._fence, *arguments)

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        """The log density and gradient at each position; `-inf` where either is not finite."""
        size = self.target.size
        identity = jax.device_put(Metric.diagonal(np.ones(size)).operator())
        normals = jax.device_put(np.zeros((self.rows + 1, size)))
        rows = np.array(
            [self._call(identity, x, normals, 0, 0, 0, 0, *Tuning(1))[0].copy() for x in positions]
        )
        self.target.evaluations += len(rows)
        log_density = rows[:, 2 * size]
        return np.where(log_density > UNEVALUATED, log_density, -np.inf), rows[:, size : 2 * size]

    def run(
        self,
        position: Floats,
        metric: Metric,
        step_size: float,
        tuning: Tuning,
        count: int,
        rng: np.random.Generator,
    ) -> Iterator[Segment]:
        """`count` draws of one chain, in pieces. Each `step_size` is the next draw's."""
        size, operator = self.target.size, metric.operator()
        for done in range(0, count, self.rows):
            n = min(self.rows, count - done)
            counter = rng.integers(2**64, dtype=np.uint64)
            normals = np.zeros((self.rows + 1, size))
            rng.standard_normal(out=normals[1 : n + 1])
            rows = self._call(operator, position, normals, counter, n, done, step_size, *tuning)
            drawn = rows[1 : n + 1]
            piece = Segment(
                position + metric.colour(drawn[:, :size]),
                metric.colour_gradient(drawn[:, size : 2 * size]),
                drawn[:, 2 * size :].copy(),
            )
            position, step_size = piece.positions[-1], piece.statistic("step_size")[-1]
            yield piece
