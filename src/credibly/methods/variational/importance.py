"""Weighted draws of the posterior, from an approximation of it."""

import numpy as np

from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.variational.family import Distribution
from credibly.methods.variational.mixture import Mixture
from credibly.methods.variational.normal import Normal
from credibly.methods.weights import Weights, smoothed

_DEFENSIVE_SHARE = 0.2


class Importance:
    """A pool that grows. A fifth of it is from a wider normal, which probes the tails."""

    def __init__(
        self, target: Target, proposal: Distribution, centre: Floats, rng: np.random.Generator
    ) -> None:
        wide = Normal(centre, proposal.metric).widened(1 + 2 / np.sqrt(target.size))
        shares = np.log([1 - _DEFENSIVE_SHARE, _DEFENSIVE_SHARE])
        self._target, self._rng, self._proposal = target, rng, Mixture([proposal, wide], shares)
        self.positions, self.log_densities = np.zeros((0, target.size)), np.zeros(0)
        self.log_weights = np.zeros(0)

    def grow(self, count: int) -> Weights:
        """To `count` draws."""
        if count > len(self.positions):
            more = self._proposal.draw(self._rng, count - len(self.positions))
            self.positions = np.concatenate([self.positions, more])
            self.log_densities = np.append(self.log_densities, self._target.log_densities(more))
        self.log_weights = self.log_densities - self._proposal.log_density(self.positions)
        return smoothed(self.log_weights)

    def likeliest(self, count: int) -> Floats:
        """Draws by weight and without replacement, which makes them good starts for chains."""
        keys = np.nan_to_num(self.log_weights, nan=-np.inf) + self._rng.gumbel(
            size=len(self.positions)
        )
        return self.positions[np.argsort(-keys)[:count]]
