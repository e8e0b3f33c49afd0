"""A mixture of distributions. One of normals is a family."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.variational.family import Variation
from credibly.methods.weights import resampled

_DRAWS_FOR_A_FULL_STEP = 16
_LEAST_LOG_SHARE = -12.0


@dataclass(frozen=True)
class Mixture:
    parts: Sequence[Any]
    log_shares: Floats

    @property
    def metric(self) -> Metric:
        return self.parts[int(np.argmax(self.log_shares))].metric

    def draw(self, rng: np.random.Generator, count: int, *, paired: bool = False) -> Floats:
        """Each part gets its share of the draws, to within one draw or pair."""
        owners = resampled(np.exp(self.log_shares), -(-count // (1 + paired)), rng)
        owners, draws = np.resize(owners, count), np.empty((count, len(self.metric.scale)))
        for n, part in enumerate(self.parts):
            own = owners == n
            if paired:  # each draw keeps its noise as the shares change
                draws[own] = part.draw(rng, count, paired=True)[own]
            elif own.any():
                draws[own] = part.draw(rng, own.sum())
        return draws

    def _joint(self, positions: Floats) -> Floats:
        densities = np.array([part.log_density(positions) for part in self.parts])
        return densities + self.log_shares[:, None]

    def log_density(self, positions: Floats) -> Floats:
        return np.logaddexp.reduce(self._joint(positions), axis=0)

    def score(self, positions: Floats) -> Floats:
        scores = [part.score(positions) for part in self.parts]
        return np.einsum("ki,kij->ij", softmax(self._joint(positions), axis=0), scores)

    def plan(self, effort: int, *, small_batches: bool) -> tuple[Floats, int]:
        rates, draws = self.parts[0].plan(effort, small_batches=small_batches)
        return rates, draws * len(self.parts)

    def stepped(self, variation: Variation, rate: float) -> "Mixture":
        """Each part steps by the draws that it is responsible for (Lin, Khan and Schmidt 2019)."""
        owed = softmax(self._joint(variation.positions), axis=0) + 1e-300
        counts = owed.sum(axis=1)
        rates = rate * np.minimum(counts / _DRAWS_FOR_A_FULL_STEP, 1)
        shares = owed / counts[:, None]
        parts = [
            p.stepped(variation, r, s) for p, r, s in zip(self.parts, rates, shares, strict=True)
        ]
        gains = shares @ (variation.values - variation.values.mean())
        log_shares = log_softmax(self.log_shares + (rates * gains).clip(-0.5, 0.5))
        return Mixture(parts, log_softmax(np.maximum(log_shares, _LEAST_LOG_SHARE)))
