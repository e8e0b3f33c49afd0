"""Expectation propagation with a site for the prior, and one for each block of rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from credibly.compiler.simplify import trace
from credibly.methods.ep.loop import Match, Settled, settle
from credibly.methods.ep.points import points_for
from credibly.methods.ep.sites import Joint
from credibly.methods.ep.tilting import on_lowered, tilt
from credibly.methods.evaluator import Evaluator
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, collector_paused
from credibly.methods.target import Target
from credibly.methods.variational.normal import Normal
from credibly.modeling.precision import upcast
from credibly.modeling.prior_alone import PriorAlone
from credibly.modeling.rowwise import Rowwise
from credibly.modeling.tracing import tracing

_MOST_BLOCKS = 32
_TOLERANCE, _CHEAP_TOLERANCE, _CHEAP_WORK = 2e-3, 1e-7, 1e7
_SWEEPS_TO_ARRIVE = 12
_IMPOSSIBLE = -1e300


def _by_block(model: Rowwise, count: int) -> Evaluator:
    """Gives each block's log likelihood in place of a gradient.

    Rows are dealt in turn, as they may be sorted. An impossible block gets a finite value, or the
    evaluator would discard the others too.
    """

    def evaluate(position: jax.Array) -> Any:
        rows = model.evaluate_batch(position, upcast(model.columns())).astype(float)
        sums = jnp.pad(rows, (0, -len(rows) % count)).reshape(-1, count).sum(axis=0)
        return jnp.zeros(()), jnp.where(jnp.abs(sums) < -_IMPOSSIBLE, sums, _IMPOSSIBLE)

    with collector_paused(), tracing():
        return Evaluator(trace(evaluate, (model.layout.size,), final=True))


class Blocks:
    """All factors are tilted on the same points, so a sweep reads the data once for each point.

    Attributes:
        remarks: Sentences for the verdict.
    """

    def __init__(self, target: Target, power: float, run: Run, rng: np.random.Generator) -> None:
        model = target.model
        assert isinstance(model, Rowwise)
        self._target, self._power, self._run, self._sweeps = target, power, run, 0
        self._powers = np.full(1 + min(len(model.columns()[0]), _MOST_BLOCKS), float(power))
        self._prior, self._blocks = (
            Target(PriorAlone(model)),
            _by_block(model, len(self._powers) - 1),
        )
        self._points = points_for(target.size, target.work, rng)

    def _log_factors(self, positions: Floats) -> Floats:
        self._target.evaluations += len(positions)
        blocks = self._blocks(positions)[1].T
        blocks[blocks <= _IMPOSSIBLE] = -np.inf
        return np.vstack([self._prior.log_densities(positions), blocks])

    def _match(self, joint: Joint) -> Match:
        self._run.progress("Propagating", self._sweeps)
        self._sweeps += 1
        if self._sweeps <= _SWEEPS_TO_ARRIVE:  # a power that kept returning would make a cycle
            self._powers[:] = self._power
        factors = self._log_factors(joint.positions(self._points.standard))
        each = zip(factors[:, None], joint.to_standard(joint.sites), self._powers, strict=True)
        tilts = [tilt(self._points, *factor)[0] for factor in each]
        steps, self._powers = np.array([t.step for t in tilts]), np.array([t.power for t in tilts])
        step = joint.from_standard(steps)
        return Match(step, steps[:, :-1], joint.log_integral_after(step))

    def propagate(self, start: Normal) -> Settled[Joint]:
        joint = Joint.shared_out(start, self._prior, np.ones(len(self._powers)))
        is_cheap = self._target.work * len(self._points.standard) < _CHEAP_WORK
        is_exact = is_cheap and self._points.is_grid
        return settle(joint, self._match, _CHEAP_TOLERANCE if is_exact else _TOLERANCE)

    @property
    def remarks(self) -> tuple[str, ...]:
        return on_lowered(self._powers[1:], self._power, "blocks of rows")
