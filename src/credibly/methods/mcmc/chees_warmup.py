"""Tune chains in lockstep by the ChEES criterion (Hoffman, Radul and Sountsov 2021).

The criterion is the expected squared change in the squared distance from the mean. Here it is
measured in the metric's coordinates, where the best time is near 2.2 whatever the model.
"""

from dataclasses import replace

import numpy as np

from credibly.common.progress import Progress
from credibly.methods.mcmc.lockstep import Flight, LockstepCrew, Swarm, segment_of, shares
from credibly.methods.mcmc.metric import Metric
from credibly.methods.mcmc.program import STATISTICS, Segment
from credibly.methods.mcmc.warmup import Chains, adapted, is_normal_under, memory
from credibly.methods.numerics import Stage

# Transitions in each window, and the most gradients for each.
_WINDOWS = (
    (4, 4),
    (4, 4),
    (4, 8),
    (4, 8),
    (6, 16),
    (8, 32),
    (12, 64),
    (18, 128),
    (28, 256),
    (44, 1023),
    (70, 1023),
    (110, 1023),
    (180, 1023),
)
_FIRST_TO_END, _SETTLING = 4, 8
_FIRST_TIME, _TIME_RATE, _MEMORY_OF_SQUARES = 2.5, 0.1, 0.9
_ACCEPT, _GAIN, _LEAST_CHANCE = 0.8, 1.2, 0.05
_MOST_MEMORY, _MOST_RISE = 0.25, 0.2
_MOST_STRANDED = 16
_CUT, _MOST_CUTS, _MOST_DIVERGENT = 0.7, 4, 0.001


def _slope(before: Swarm, flight: Flight, metric: Metric) -> float:
    """Of the criterion in the time of one trajectory."""
    chances = flight.statistics[:, STATISTICS.index("acceptance_rate")]
    if not (kept := chances > 0).any():
        return 0.0
    old = metric.whiten(before.positions - before.positions.mean(axis=0))[kept]
    new = metric.whiten(flight.proposals[kept] - flight.swarm.positions.mean(axis=0))
    change = (new**2 - old**2).sum(axis=1) * (new * flight.momenta[kept]).sum(axis=1)
    return float(np.nan_to_num(np.average(change, weights=chances[kept])))


class _Tuner:
    def __init__(self, crew: LockstepCrew) -> None:
        self._program, self._rng = crew.program, crew.rng(Stage.WARM_UP)
        self._shares = shares(self._rng)
        self.step_size, self.time, self._squares = 0.3, _FIRST_TIME, 0.0

    def run(self, chains: Chains, count: int, most: int, gain: float) -> Segment:
        metric, flights = chains.metric, []
        swarm = self._program.swarm_at(chains.positions, metric)
        for _, share in zip(range(count), self._shares, strict=False):
            wanted = np.ceil(share * self.time / self.step_size)
            flight = self._program.fly(
                swarm, metric, self.step_size, int(min(wanted, most)), self._rng
            )
            if gain and wanted <= most:
                slope = share * _slope(swarm, flight, metric)
                self._squares += (1 - _MEMORY_OF_SQUARES) * (slope * slope - self._squares)
                change = np.nan_to_num(slope / np.sqrt(np.float64(self._squares))).clip(-1, 1)
                self.time = max(self.time * np.exp(_TIME_RATE * gain * change), _FIRST_TIME)
            # The harmonic mean shortens the step until the stragglers can move too.
            chances = flight.statistics[:, STATISTICS.index("acceptance_rate")]
            rate = 1 / np.mean(1 / np.maximum(chances, _LEAST_CHANCE))
            self.step_size *= np.exp(gain * (rate - _ACCEPT))
            flights.append(flight)
            swarm = flight.swarm
        return segment_of(flights, metric)


def _has_forgotten(window: Segment) -> bool:
    """Few draws follow, so it is the warm-up that must make the chains forget their starts."""
    levels = window.statistic("lp")
    early, late = np.array_split(levels, 2, axis=1)
    has_arrived = late.mean() - early.mean() < _MOST_RISE * late.std()
    return bool(has_arrived and memory(np.dstack([window.positions, levels])) < _MOST_MEMORY)


def warm_up(crew: LockstepCrew, chains: Chains, progress: Progress) -> Chains:
    tuner, done, total = _Tuner(crew), 0, sum(count for count, _ in _WINDOWS)
    for window, (count, most) in enumerate(_WINDOWS):
        progress("Warming up", done, total)
        segment, metric, done = tuner.run(chains, count, most, _GAIN), chains.metric, done + count
        chains = adapted(crew.program, chains, segment, window)
        tuner.step_size = max(tuner.step_size, 0.1)
        if window >= _FIRST_TO_END and (
            is_normal_under(metric, segment) or _has_forgotten(segment)
        ):
            break
    most = crew.program.max_effort
    segment = tuner.run(chains, _SETTLING, most, _GAIN / 2)
    chains = chains.after(segment)
    tuner.step_size = np.exp(np.log(segment.step_sizes[0, _SETTLING // 2 :]).mean())
    for _ in range(_MOST_CUTS):
        if segment.statistic("diverging").mean() <= _MOST_DIVERGENT:
            break
        tuner.step_size *= _CUT
        chains = chains.after(segment := tuner.run(chains, _SETTLING, most, 0.0))
    return replace(
        chains,
        step_sizes=np.full(len(chains.positions), tuner.step_size),
        least_effort=int(np.clip(round(tuner.time / tuner.step_size), 2, most)),
        stranded=chains.stranded[:: max(len(chains.stranded) // _MOST_STRANDED, 1)],
    )
