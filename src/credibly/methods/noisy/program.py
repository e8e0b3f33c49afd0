"""The compiled loop of Metropolis-Hastings steps on a ratio that is simulated."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.compiler.cost import operations
from credibly.compiler.simplify import trace
from credibly.methods.mcmc.hastings import accept_or_stay
from credibly.methods.mcmc.kernel import UNEVALUATED, Uniforms, choose, write_row
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.mcmc.program import STATISTICS, Program, Segment, Tuning, correction
from credibly.methods.mcmc.random_walk import RandomWalk
from credibly.methods.numerics import collector_paused
from credibly.methods.target import Target
from credibly.modeling.seeds import SEEDS
from credibly.modeling.tracing import tracing

Ratio = Callable[[jax.Array, jax.Array, jax.Array, jax.Array], tuple[Any, Any]]
"""From `(there, here, seed, effort)` to the level of `there` and an adjustment. The log of the
acceptance ratio is that level, less the one that the chain holds, plus the adjustment."""

ROUGH_STEPS = 3
"""So few between two renewals that short steps pass `_ACCEPT`, however large the noise."""
_ACCEPT, _FREEDOM = 0.25, 6


class Setting(NamedTuple):
    """What the warm-up chose, besides the metric.

    Attributes:
        effort: The particles of an estimate, or the sweeps of a simulation.
        share: Of the proposals, those that are independent draws of a t around `centre`.
    """

    effort: int
    centre: Sequence[float] | None = None
    share: float = 0.0


def _log_t(whitened: jax.Array) -> jax.Array:
    return -(_FREEDOM + len(whitened)) / 2 * jnp.log1p(jnp.sum(whitened**2) / _FREEDOM)


def _propose(here: jax.Array, step_size: Any, share: Any, uniforms: Uniforms) -> tuple[Any, ...]:
    normals, uniforms = uniforms.normals(len(here) + _FREEDOM)
    (toss, uniforms), noise = uniforms.next(), normals[_FREEDOM:]
    far = noise * lax.rsqrt(jnp.mean(normals[:_FREEDOM] ** 2))
    walk = (here + step_size * noise, jnp.float64(0))
    return *choose(toss < share, (far, _log_t(here) - _log_t(far)), walk), uniforms


def _loop(
    binds: Sequence[Callable[..., Any]],
    data: Any,
    fence: None,
    metric: Any,
    origin: jax.Array,
    ends: jax.Array,
    counter: jax.Array,
    settings: jax.Array,
    *,
    rows: int,
) -> tuple[jax.Array]:
    """Row 0 of the result is the start `ends[0]`, with its adjustment for a move from `ends[1]`."""
    count, done, first_step_size, first_level, steps, gain, effort, share, period = settings
    ratio = binds[0](data[0])

    def draw(state: tuple[Any, ...]) -> tuple[Any, ...]:
        row, here, level, step_size, uniforms, records = state

        def step(n: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
            here, level, chances, proposals, _, uniforms = state
            renews = (row == 0) | (lax.rem(n + 1.0, period) == 0)
            there, hastings, uniforms = _propose(here, step_size, share, uniforms)
            there, (seed, uniforms) = choose(renews, here, there), uniforms.next()
            places = (origin + metric.colour(x) for x in (there, choose(row == 0, ends[1], here)))
            found, adjustment = ratio(*places, seed * SEEDS, effort)
            # Any finite estimate renews the old one.
            log_ratio = jnp.where(renews, jnp.abs(found), found - level + adjustment + hastings)
            (here, level), chance, uniforms = accept_or_stay(
                (here, level), (there, found), log_ratio, uniforms
            )
            chances, proposals = chances + ~renews * chance, proposals + ~renews
            return here, level, chances, proposals, adjustment, uniforms

        length = jnp.where(row > 0, steps, level <= UNEVALUATED).astype(np.int64)
        start = (here, level, *map(jnp.float64, (0, 0, 0)), uniforms)
        here, level, chances, proposals, adjustment, uniforms = lax.fori_loop(
            jnp.int64(0), length, step, start
        )
        rate = chances / jnp.maximum(proposals, 1)
        step_size *= correction(gain * (row > 0), done + row, rate - _ACCEPT)
        statistics = jnp.stack([level, step_size, rate, length, 0, adjustment], dtype=np.float64)
        records = write_row(records, row, jnp.concatenate([here, statistics]))
        return row + 1, here, level, step_size, uniforms, records

    records = jnp.zeros((rows + 1, len(origin) + len(STATISTICS)))
    state = (jnp.int64(0), ends[0], first_level, first_step_size, Uniforms(counter), records)
    return (lax.while_loop(lambda state: state[0] <= count, draw, state)[-1],)


class NoisyProgram(Program):
    """A draw is `least_effort` steps.

    Attributes:
        has_levels: Whether a level is an estimate of the log density, which a chain must keep.
    """

    kernel, uses_gradient, accept, max_effort = RandomWalk(), False, _ACCEPT, RandomWalk.max_effort
    varied = (*Program.varied, "setting", "_is_rough")

    def __init__(self, target: Target, ratio: Ratio, setting: Setting, has_levels: bool) -> None:
        self.setting, self.has_levels, self._is_rough = setting, has_levels, False
        with collector_paused(), tracing():
            graph = trace(ratio, (target.size,), (target.size,), (), (), final=True)
        work = sum(operations(graph.nodes).values())
        rows = target.rows_for(work)
        self._compile(target, ("noisy", rows), [graph], lambda *a: _loop(*a, rows=rows), work=work)
        self.recipe = partial(NoisyProgram, target, ratio, setting, has_levels)

    def _arguments(self) -> tuple[Any, ...]:
        operator, origin, _, counter, _ = super()._arguments()
        return operator, origin, np.zeros((2, self.target.size)), counter, np.zeros(9)

    def set_to(self, setting: Setting) -> Self:
        program = copy(self)
        program.setting = setting
        return program

    def rough(self) -> Self:
        """A random walk that renews its estimate. It is inexact, but no noise can hold it fast."""
        program = self.set_to(Setting(self.setting.effort))
        program._is_rough = self.has_levels
        return program

    def probe(self, there: Floats, here: Floats, counter: Any) -> tuple[float, float]:
        """The level, `-inf` unless it is finite, and the adjustment."""
        size = self.target.size
        settings = (0, 0, 0, UNEVALUATED, 0, 0, self.setting.effort, 0, np.inf)
        identity, ends = Metric.diagonal(np.ones(size)).operator(), np.array([there, here])
        record = self._call(identity, np.zeros(size), ends, counter, *settings)[0]
        return record[size] if record[size] > UNEVALUATED else -np.inf, record[-1]

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        """Always by the same random numbers, so that a checkpoint can know the model by it."""
        self.target.evaluations += len(positions)
        levels = [self.probe(x, x, n)[0] for n, x in enumerate(positions)]
        return np.array(levels), np.zeros_like(positions)

    def run(
        self,
        position: Floats,
        metric: Metric,
        step_size: float,
        tuning: Tuning,
        count: int,
        rng: np.random.Generator,
        level: float = UNEVALUATED,
    ) -> Iterator[Segment]:
        size, operator, (effort, centre, share) = self.target.size, metric.operator(), self.setting
        origin = position if centre is None else np.array(centre)
        here, steps, period = metric.whiten(position - origin), tuning.least_effort, np.inf
        if self._is_rough:
            steps, period = steps + steps // ROUGH_STEPS, ROUGH_STEPS + 1
        for done in range(0, count, self.rows):
            n, counter = min(self.rows, count - done), rng.integers(2**64, dtype=np.uint64)
            settings = (n, done, step_size, level, steps, tuning.gain, effort, share, period)
            drawn = self._call(operator, origin, np.array([here, here]), counter, *settings)
            whitened, statistics = np.hsplit(drawn[1 : n + 1].copy(), [size])
            piece = Segment(origin + metric.colour(whitened), np.zeros((n, size)), statistics)
            here, step_size, level = whitened[-1], piece.step_sizes[-1], piece.statistic("lp")[-1]
            piece.statistic("energy")[:] = np.nan
            if not self.has_levels:
                piece.statistic("lp")[:] = np.nan
            yield piece
