"""The one compiled program of a run: a loop of kernel steps.

The number of steps, the metric and the step size are arguments, so that the search for a start,
warm-up and sampling all share it.
"""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler import xla
from credibly.compiler.loops import as_loop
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
from credibly.methods.target import Target

STATISTICS = ("lp", "step_size", *Transition._fields)
"""What is recorded of each draw, under ArviZ's names."""

_DECAY = 0.6  # of the step size's corrections, as in Robbins and Monro's conditions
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

    @classmethod
    def empty(cls, chains: int, count: int, size: int) -> "Segment":
        return cls(*(np.empty((chains, count, n)) for n in (size, size, len(STATISTICS))))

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


def _loop(
    kernel: Kernel,
    bind: Callable[..., Any],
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
    model = bind(data)

    def target(whitened: jax.Array) -> tuple[jax.Array, jax.Array]:
        position = origin + metric.colour(whitened)
        if fence is None:
            log_density, gradient = model(position)
        else:
            inside = jnp.all((position >= fence[0]) & (position <= fence[1]))
            log_density, gradient = model(jnp.where(inside, position, fence[2]))
            log_density = jnp.where(inside, log_density, -np.inf)
        return log_density, metric.whiten_gradient(gradient)

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        row, point, step_size, uniforms, rows = state
        moving = lax.convert_element_type(row > 0, np.float64)
        most = lax.max(moving * effort, 1.0).astype(np.int64)
        stride = Stride(moving * step_size, least.astype(np.int64), most)
        point, transition, uniforms = kernel.step(
            target, point, normals=read_row(normals, row), uniforms=uniforms, stride=stride
        )
        rate = moving * gain * lax.pow(lax.max(done + row, 1.0), -_DECAY)
        step_size *= lax.exp(rate * (transition.acceptance_rate - target_accept))
        statistics = jnp.stack([point.log_density, step_size, *transition], dtype=np.float64)
        record = jnp.concatenate([point.position, point.gradient, statistics])
        return row + 1, point, step_size, uniforms, write_row(rows, row, record)

    zeros = jnp.zeros_like(origin)
    rows = jnp.zeros((len(normals), 2 * len(origin) + len(STATISTICS)))
    start = Point(zeros, zeros, jnp.float64(UNEVALUATED))
    state = (jnp.int64(0), start, first_step_size, Uniforms(counter), rows)
    return (lax.while_loop(lambda state: state[0] <= count, advance, state)[-1],)


class Program:
    """A kernel on a target. It compiles in the background, and any thread may then run it."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.kernel, self.target, self.rows = kernel, target, target.rows
        self.max_effort, self._data = kernel.max_effort, jax.device_put(target.gradient.data)
        self._fence = None
        if target.may_stall:
            self._fence = target.model.centre() + np.array([[-np.inf], [np.inf], [0]])

        self.work = work = target.work + _WORK_PER_COORDINATE * target.size
        whole = work < xla.MOST_WORK_IN_ONE_KERNEL and xla.fits_one_kernel(target.gradient)
        is_long = work >= _WORK_TO_OPTIMISE_FULLY or target.size >= _SIZE_TO_OPTIMISE_FULLY
        self._compiled = xla.compiled(
            (kernel, target.gradient.structure),
            lambda: self._lower(whole),
            level=2 if is_long else int(work >= _MOST_WORK_UNOPTIMISED),
        )

    def fenced(self, low: Floats, high: Floats, safe: Floats) -> "Program":
        """If the model may stall, with no density outside a box; `safe` is evaluated instead."""
        program = copy(self)
        program._fence = None if self._fence is None else np.array([low, high, safe])
        return program

    def _lower(self, as_one_kernel: bool) -> Any:
        bind = self.target.gradient.bind
        loop = partial(
            _loop, self.kernel, partial(bind, stand_in=as_loop) if as_one_kernel else bind
        )
        size = self.target.size
        return jax.jit(xla.as_one_kernel(loop) if as_one_kernel else loop).lower(
            self._data,
            self._fence,
            Metric.diagonal(np.ones(size)).operator(),
            np.zeros(size),
            np.zeros((self.rows + 1, size)),
            np.uint64(0),
            np.zeros(3 + len(Tuning._fields)),
        )

    def _call(self, operator: Any, origin: Floats, normals: Floats, *rest: Any) -> Floats:
        counter, *settings = rest
        arguments = (operator, origin, normals, np.uint64(counter), np.array(settings, np.float64))
        return xla.first_result(self._compiled, self._data, self._fence, *arguments)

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
