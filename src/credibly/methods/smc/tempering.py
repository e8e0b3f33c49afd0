"""Adaptive tempering with waste-free moves (Dau and Chopin 2022).

Few particles are resampled, each starts a long path, and every state of a path is a particle.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from credibly.common.progress import Progress
from credibly.methods.numerics import Floats
from credibly.methods.smc.bridge import Bridge, Cloud
from credibly.methods.smc.loop import Passage
from credibly.methods.smc.moves import Moves, Tuned
from credibly.methods.smc.reference import Reference
from credibly.methods.weights import effective_size, resampled

LENGTH = 16
"""The particles that one path gives."""
MEMORY_TO_STOP, _MEMORY_ON_THE_WAY = 0.2, 0.35
_EFFECTIVE_SHARE = 0.5
_MOST_STEPS, _TUNING_SAMPLE = 200, 1024
_SHARE_ON_THE_WAY, _LAST_SHARE = 0.05, 0.4  # of the evaluations left, to lengthen one step's paths


def _increase(log_ratios: Floats, most: float) -> float:
    """The largest rise in power that leaves half the particles effective, of those with weight."""
    log_ratios = log_ratios[np.isfinite(log_ratios)]

    def is_gentle(rise: float) -> bool:
        return effective_size(softmax(rise * log_ratios)) >= _EFFECTIVE_SHARE * len(log_ratios)

    if not len(log_ratios) or is_gentle(most):
        return most
    low, high = np.log(1e-300), np.log(most)
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if is_gentle(np.exp(middle)) else (low, middle)
    return float(np.exp(low))


def memory(values: Floats, labels: NDArray[np.intp]) -> Floats:
    """For each column, the share of its variance within modes that lies between paths.

    It is that of the location or the spread, whichever is more, and is robust to heavy tails.
    """
    squashed = np.zeros((2, *values.shape))
    for n in np.unique(labels):
        offsets = values[labels == n] - np.median(values[labels == n], axis=0)
        sizes = np.abs(offsets)
        offsets /= sizes + 4 * np.quantile(sizes, 0.68, axis=0) + 1e-300
        both = np.array([offsets, np.abs(offsets)])
        squashed[:, labels == n] = both - both.mean(axis=1, keepdims=True)
    between = squashed.reshape(2, -1, LENGTH, values.shape[1]).mean(axis=2).var(axis=1)
    return np.nan_to_num(between / squashed.var(axis=1)).max(axis=0)


class Midway(NamedTuple):
    """A `Tempering` between two steps, with the state of its random stream."""

    passage: Passage
    powers: list[float]
    memory: Floats
    tuned: Tuned
    stream: Mapping[str, Any]


class Tempering:
    """A flow along a bridge, which ends with paths at its far end.

    Attributes:
        powers: Those that were visited.
        memory: Of each coordinate and then the log density, in the latest paths.
    """

    def __init__(
        self,
        bridge: Bridge,
        reference: Reference,
        accept: float,
        limits: tuple[float, float],
        rng: np.random.Generator,
        progress: Progress,
    ) -> None:
        """Of the target's counts in `limits`, paths stop growing at one and steps at the other."""
        self._bridge, self._reference, self._rng = bridge, reference, rng
        (self._ample, self._most), self._progress = limits, progress
        self.moves = Moves(bridge, reference, accept, rng)
        self.powers: list[float] = []
        self.memory = np.zeros(0)

    def midway(self, passage: Passage) -> Midway:
        stream = self._rng.bit_generator.state
        return Midway(passage, list(self.powers), self.memory, self.moves.tuned, stream)

    def resume(self, midway: Midway) -> Passage:
        passage, self.powers, self.memory, tuned, self._rng.bit_generator.state = midway
        self._bridge = replace(self._bridge, power=self.powers[-1])
        self.moves.resume(tuned)
        return passage

    def weigh(self, particles: Cloud) -> Floats | None:
        if (power := self._bridge.power) == 1:
            return None
        log_ratios, rest = particles.levels[:, 1] - particles.levels[:, 0], 1 - power
        is_late = self._bridge.end.evaluations >= self._most or len(self.powers) >= _MOST_STEPS
        rise = rest if is_late else _increase(log_ratios, rest)
        self._bridge = replace(self._bridge, power=1.0 if rise == rest else power + rise)
        self.powers.append(self._bridge.power)
        return rise * log_ratios

    def move(self, particles: Cloud, weights: Floats, parents: NDArray[np.intp]) -> Cloud:
        bridge, is_last = self._bridge, self._bridge.power == 1
        sample = np.sort(resampled(weights, _TUNING_SAMPLE, self._rng))
        self.moves.tune(bridge, particles.part(sample))
        began = bridge.end.evaluations
        allowance = (self._ample - began) * (_LAST_SHARE if is_last else _SHARE_ON_THE_WAY)
        states, stride = self._extended([particles.part(parents)], 1), 1
        while True:
            cloud = Cloud.of_paths(states)
            values = np.column_stack([cloud.positions, bridge.level(cloud)])
            self.memory = memory(values, self._reference.labels(cloud.positions))
            has_mixed = self.memory.max() < (MEMORY_TO_STOP if is_last else _MEMORY_ON_THE_WAY)
            if has_mixed or bridge.end.evaluations - began > allowance:
                return cloud
            stride *= 2
            states = self._extended(states[1::2], stride)

    def _extended(self, states: list[Cloud], stride: int) -> list[Cloud]:
        while len(states) < LENGTH:
            state = states[-1]
            for _ in range(stride):
                self._progress("Tempering", int(100 * self._bridge.power), 100)
                state = self.moves.sweep(state)
            states.append(state)
        return states
