"""Temper in rounds, each from a reference fitted to the last, until one is precise enough."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credibly.methods.mcmc.scouts import unbounded
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.smc.bridge import Bridge, Cloud
from credibly.methods.smc.loop import Passage, pooled_evidence, propagate
from credibly.methods.smc.reference import Reference
from credibly.methods.smc.survey import cushioned, may_stall
from credibly.methods.smc.tempering import LENGTH, MEMORY_TO_STOP, Midway, Tempering
from credibly.methods.target import Target
from credibly.methods.variational.beginning import other_modes
from credibly.methods.variational.climb import best_of
from credibly.methods.variational.normal import Normal

MOST_DIVERGENT, LEAST_EFFECTIVE = 0.0025, 0.05
_ACCEPT, _CAUTIOUS_ACCEPT = 0.85, 0.97
_EVIDENCE_ERROR_TO_STOP, _SHARE_ERROR_TO_STOP = 0.05, 0.0125
_FEWEST_PATHS, _MOST_ROUNDS, _MOST_GROWTH = 16, 6, 4.0
_FEWEST_EXPECTED = 4.0  # particles in a mode
_FIRST_SHARE = 0.1  # of the evaluations
_VISITED, _JUDGING_DRAWS, _APART = 1000, 64, 3.0


class Earlier(NamedTuple):
    """Draws `(population, draw, size)` of another target, with each population's log evidence."""

    target: Target
    positions: Floats
    log_evidences: Floats | None

    def covers(self, reference: Reference) -> bool:
        """Weights cannot tell that a mode has gained mass if next to no draw lies in it."""
        labels = reference.labels(np.concatenate(list(self.positions)))
        counts = np.bincount(labels, minlength=len(reference.parts))
        return bool(counts.min() >= _FEWEST_EXPECTED * len(self.positions))


@dataclass
class Round:
    """One passage to the posterior.

    Attributes:
        log_evidences: Each population's, up to a constant unless `is_normalised`.
        shares: As `(population, mode)`.
        missed: A normal and the log odds of each mode that has no particle; `None` before a search.
    """

    cloud: Cloud
    reference: Reference
    log_evidences: Floats
    is_normalised: bool
    shares: Floats
    notes: dict[str, Any]
    missed: list[tuple[Normal, float]] | None = None

    @property
    def share_errors(self) -> Floats:
        return self.shares.std(axis=0, ddof=1) / np.sqrt(len(self.shares))

    @property
    def growth(self) -> float:
        """How many times these particles it would take to be precise enough."""
        evidence = self.notes["evidence_spread"] / _EVIDENCE_ERROR_TO_STOP
        return float(max(evidence, self.share_errors.max() / _SHARE_ERROR_TO_STOP) ** 2)

    @property
    def has_diverged(self) -> bool:
        return bool(self.notes["divergent"] > MOST_DIVERGENT)

    @property
    def has_missed(self) -> bool:
        """A light mode has no particle by chance, and no further round would mend that."""
        least = np.log(_FEWEST_EXPECTED / len(self.cloud.positions))
        return any(log_odds > least for _, log_odds in self.missed or ())

    @property
    def is_enough(self) -> bool:
        has_mixed = self.notes["memory"] < MEMORY_TO_STOP
        has_collapsed = self.notes["extinct"] or self.notes["least_effective"] < LEAST_EFFECTIVE
        return has_mixed and self.growth <= 1 and not (self.has_diverged or has_collapsed)


class Plan(NamedTuple):
    """Of one round, which begins after the run has `spent` so many evaluations."""

    reference: Reference
    paths: int
    accept: float
    spent: int


class Standing(NamedTuple):
    """All that a run goes on from.

    Attributes:
        plan: Of the round that is next or `midway`; `None` after the last.
        finished, latest: The number of rounds that were finished, and the last of them.
        spent: The evaluations so far.
    """

    plan: Plan | None
    midway: Midway | None
    finished: int
    latest: Round | None
    spent: int


class Rounds:
    """Keeps the latest round that was finished, for an interrupted run to return.

    It counts evaluations from when it is made, and calls `note` wherever a run could be resumed.
    """

    def __init__(
        self,
        target: Target,
        run: Run,
        populations: int,
        draws: int | None,
        most: int,
        note: Callable[[Standing], None],
    ) -> None:
        """`draws` fixes the number of particles."""
        self._target, self._run, self._populations, self._draws = target, run, populations, draws
        self._before, self._most, self._note = target.evaluations, target.evaluations + most, note
        self.latest: Round | None = None
        self.count = 0

    @property
    def spent(self) -> int:
        return self._target.evaluations - self._before

    def run(self, reference: Reference, earlier: Earlier | None) -> None:
        paths = max(_FEWEST_PATHS, -(-(self._draws or 0) // LENGTH))
        plan = Plan(reference, paths, _ACCEPT, self.spent)
        self._mark(plan)
        self._follow(plan, None, earlier if earlier and earlier.covers(reference) else None)

    def resume(self, standing: Standing) -> None:
        self.count, self.latest = standing.finished, standing.latest
        self._target.evaluations = self._before + standing.spent
        self._follow(standing.plan, standing.midway, None)

    def _mark(self, plan: Plan | None, midway: Midway | None = None) -> None:
        self._note(Standing(plan, midway, self.count, self.latest, self.spent))

    def _follow(self, plan: Plan | None, midway: Midway | None, earlier: Earlier | None) -> None:
        while plan:
            self.latest = self._round(plan, midway, earlier)
            self.count, midway, earlier = self.count + 1, None, None
            plan = self._next(plan, self.latest)
            self._mark(plan)

    def _next(self, plan: Plan, last: Round) -> Plan | None:
        """`None` if `last` will do, or no better can be had."""
        target, draws, reference, paths = self._target, self._draws, last.reference, plan.paths
        room = (self._most - target.evaluations) / (self.spent - plan.spent)
        is_final = room < 1 or self.count == _MOST_ROUNDS or last.notes["unbounded"]
        is_hopeless = last.has_diverged and plan.accept == _CAUTIOUS_ACCEPT
        if is_final or is_hopeless or last.is_enough or (draws and self.count > 1):
            if self._run.check:
                self._search(last)
            if is_final or not last.has_missed:
                return None
        if last.missed and last.has_missed:
            parts = [cushioned(target, normal) for normal, _ in last.missed]
            reference = reference.joined(parts, [odds for _, odds in last.missed])
        elif self.count > 1 and not draws:  # the first refit is often enough
            paths = int(paths * np.clip(min(1.5 * last.growth, room / 2), 1, _MOST_GROWTH))
        accept = _CAUTIOUS_ACCEPT if last.has_diverged else plan.accept
        return Plan(reference, paths, accept, self.spent)

    def _starts(self, plan: Plan, earlier: Earlier | None, rng: np.random.Generator) -> Floats:
        reference, count = plan.reference, plan.paths * LENGTH
        if earlier:
            starts = earlier.positions
        else:
            starts = np.array([reference.draw(rng, count) for _ in range(self._populations)])
        # In this order, systematic resampling keeps each mode's share.
        ordered = [rows[np.argsort(reference.labels(rows), kind="stable")] for rows in starts]
        return np.concatenate(ordered)

    def _round(self, plan: Plan, midway: Midway | None, earlier: Earlier | None) -> Round:
        target, populations, reference = self._target, self._populations, plan.reference
        rng = stream(self._run.seed, Stage.SAMPLING, self.count)
        bridge = Bridge(earlier.target if earlier else reference, target)
        carried = earlier.log_evidences if earlier else np.zeros(populations)
        # Long paths would be wasted on a poor first reference.
        left = self._most - self._before - plan.spent
        limits = self._most - (not self.count) * (1 - _FIRST_SHARE) * left, self._most
        flow = Tempering(bridge, reference, plan.accept, limits, rng, self._run.progress)
        if midway:
            passage = flow.resume(midway)
        else:
            passage = Passage.of(bridge.at(self._starts(plan, earlier, rng)), populations)
        steps = propagate(flow, passage, plan.paths, rng)
        for passage in steps:
            self._mark(plan, flow.midway(passage))
        positions = passage.particles.positions
        log_evidences = passage.log_evidences + (0 if carried is None else carried)
        labels = reference.labels(positions).reshape(populations, -1, 1)
        middle, spread = np.median(positions, axis=0), positions.std(axis=0)
        names = [*target.model.layout.owners.tolist(), "the log density"]
        notes = {
            "powers": flow.powers,
            "unbounded": []
            if may_stall(target)
            else unbounded(target, target.evaluate, middle, spread),
            "least_effective": passage.least_effective,
            "extinct": int(np.isinf(passage.log_evidences).sum()),
            "evidence_spread": pooled_evidence(log_evidences)[1],
            "memory": float(flow.memory.max()),
            "slowest": names[np.argmax(flow.memory)],
            "divergent": flow.moves.divergences / max(flow.moves.trajectories, 1),
        }
        return Round(
            passage.particles,
            reference.fitted(positions),
            log_evidences,
            carried is not None,
            (labels == np.arange(len(reference.parts))).mean(axis=1),
            notes,
        )

    def _search(self, last: Round) -> None:
        """The shared search, from starts of its own; and any known mode that lost its particles."""
        self._run.progress("Looking for other modes")
        target, rng = self._target, stream(self._run.seed, Stage.SEARCH, self.count)
        positions, shares = last.cloud.positions, last.shares.mean(axis=0)
        visited, heaviest = positions[:: -(-len(positions) // _VISITED)], int(np.argmax(shares))
        home, seed = last.reference.parts[heaviest], rng.integers(2**63)
        home = Normal(home.mean, home.metric)
        log_mass = pooled_evidence(last.log_evidences)[0]
        if not last.is_normalised:
            log_mass = best_of(target, [home], seed, _JUDGING_DRAWS)[1] - np.log(shares[heaviest])
        parts = [Normal(q.mean, q.metric) for q in last.reference.parts]
        # These climbs have no fence, as the survey's have.
        found = [] if may_stall(target) else other_modes(target, home, rng, visited)
        missed = []
        for normal in [*parts, *(q for q, _ in found)]:
            distances = np.linalg.norm(normal.metric.whiten(positions - normal.mean), axis=1)
            if distances.min() > _APART + np.sqrt(target.size):
                elbo = best_of(target, [normal], seed, _JUDGING_DRAWS)[1]
                missed.append((normal, elbo - log_mass))
        last.missed = missed
