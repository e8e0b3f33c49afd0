"""Stochastic expectation propagation (Li, Hernández-Lobato and Turner 2015).

All factors of the likelihood share one site. Each batch of them pulls it towards the sites that
they would have on their own, and those are then forgotten.
"""

import numpy as np

from credibly.methods.ep.loop import Settled, advance, unsettled
from credibly.methods.ep.points import points_for
from credibly.methods.ep.sites import Joint
from credibly.methods.ep.sums import FactorSums
from credibly.methods.ep.tilting import on_lowered, tilt
from credibly.methods.method import Run
from credibly.methods.numerics import Floats
from credibly.methods.tall.table import Rows, Table
from credibly.methods.target import Target
from credibly.methods.variational.normal import Normal
from credibly.modeling.rowwise import Rowwise

_MOST_FACTORS, _BATCH = 128, 32
_MOST_PASSES, _LONG_MEMORY = 150, 4
_TOLERANCE, _STILL = 0.01, 0.001  # of a pass's move, once its noise is averaged and before
_THRIFT = 32  # every batch has fresh points, so each needs fewer


class SharedSite:
    """A factor is one row, or a few if there are many. They are dealt anew for every pass."""

    def __init__(self, target: Target, power: float, run: Run, rng: np.random.Generator) -> None:
        assert isinstance(target.model, Rowwise)
        self._target, self._power, self._run, self._rng = target, power, run, rng
        self._table = table = Table(target.model)
        self._factors = min(table.count, _MOST_FACTORS)
        self._batch_count = max(self._factors // _BATCH, 1)
        self._rows = FactorSums(table, -(-table.count // self._batch_count))
        self._powers: list[float] = []

    def _batches(self) -> list[list[Rows]]:
        factors = np.array_split(self._rng.permutation(self._table.count), self._factors)
        return [factors[n :: self._batch_count] for n in range(self._batch_count)]

    def _step(self, joint: Joint, factors: list[Rows]) -> Floats:
        """To the prior's site, and to the mean of these factors' sites."""
        points = points_for(joint.size, _THRIFT * self._target.work, self._rng)
        positions = joint.positions(points.standard)
        self._target.evaluations += len(positions) // self._batch_count
        groups = self._table.prior.log_densities(positions)[None], self._rows(positions, factors)
        each = zip(groups, joint.to_standard(joint.sites), strict=True)
        (of_prior,), of_rows = (tilt(points, *group, self._power) for group in each)
        self._powers = [*self._powers, *(found.power for found in of_rows)][-self._factors :]
        shared = np.mean([found.step for found in of_rows], axis=0)
        return joint.from_standard(np.array([of_prior.step, shared]))

    def _pass(self, joint: Joint, memory: int) -> Joint:
        """The sites so far count as `memory` passes.

        All new ones count alike, so the noise of the batches has cancelled by the end.
        """
        weight = memory * self._factors
        for factors in self._batches():
            weight += len(factors)
            joint = advance(joint, self._step(joint, factors), len(factors) / weight)[0]
        return joint

    def propagate(self, start: Normal) -> Settled[Joint]:
        table = self._table
        table.check_separable(start.mean, self._rng)
        joint = Joint.shared_out(start, table.prior, np.array([1.0, self._factors]))
        memory, last_move = 1, np.zeros_like(joint.sites)
        for number in range(_MOST_PASSES):
            self._run.progress("Propagating", number)
            try:
                before, joint = joint, self._pass(joint, memory)
                change, move = before.distance(joint), joint.sites - before.sites
                if change < (_TOLERANCE if memory >= _LONG_MEMORY else _STILL):
                    return Settled(joint, self._log_evidence(joint))
            except np.linalg.LinAlgError as error:
                return Settled(joint, np.nan, str(error))
            # Steps shrink only when they turn back, so that a slow drift goes on (Kesten 1958).
            this, last = joint.to_standard(np.tensordot([move, last_move], joint.counts, (1, 0)))
            memory, last_move = memory + int(np.vdot(this[:-1], last[:-1]) < 0), move
        return Settled(joint, np.nan, unsettled(f"{_MOST_PASSES} passes", change))

    def _log_evidence(self, joint: Joint) -> float:
        """With each factor's own site, from one more pass. The shared one would overstate it."""
        step = sum(len(factors) * self._step(joint, factors) for factors in self._batches())
        return joint.log_integral_after(np.asarray(step) / self._factors)

    @property
    def remarks(self) -> tuple[str, ...]:
        """On the last pass."""
        factors = "rows" if self._factors == self._table.count else "groups of rows"
        return on_lowered(np.array(self._powers), self._power, factors)
