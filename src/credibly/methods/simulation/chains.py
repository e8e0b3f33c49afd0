"""ABC-MCMC (Marjoram, Molitor, Plagnol and Tavaré 2003), with many chains side by side.

Pilot rounds fix the distance and the tolerance and give the starts, so the chains need no warm-up
(Wegmann, Leuenberger and Excoffier 2009). Each step is one batch of simulations.
"""

import numpy as np
from scipy.special import softmax

from credibly.methods.simulation.campaign import Campaign
from credibly.methods.simulation.pool import Pool
from credibly.methods.simulation.proposal import Proposal
from credibly.methods.weights import resampled

_STEPS, _FEWEST_CHAINS, _MOST_STEPS = 40, 10, 400
_ACCEPTANCE, _ACCEPTANCE_UNADJUSTED = 0.4, 0.1
_WALK = 0.5  # of the proposal's width


class Chains:
    """They alternate draws of `proposal`, which cross between modes, with a random walk."""

    def __init__(
        self, campaign: Campaign, proposal: Proposal, budget: int, rng: np.random.Generator
    ) -> None:
        self._campaign, self._proposal, self._left, self._rng = campaign, proposal, budget, rng
        pilot = campaign.rounds.pool()
        self._metric = campaign.metric(pilot)
        distances = self._metric(pilot.features).distances
        share = _ACCEPTANCE if campaign.is_adjusted else _ACCEPTANCE_UNADJUSTED
        usual = np.quantile(distances[pilot.recent], share, method="lower")
        self._tolerance = min(usual, distances[np.isfinite(distances)].max())
        inside = np.flatnonzero(distances <= self._tolerance)
        weights = softmax(pilot.log_weights(pilot.positions[inside]))
        starts = inside[resampled(weights, max(_FEWEST_CHAINS, budget // _STEPS), rng)]
        # Chains with one start are one group, as they need not have forgotten it.
        self._states = [(pilot.positions[starts], pilot.features[starts], starts)]
        self._positions, self._groups = pilot.positions[starts], starts
        self._log_priors = campaign.prior.log_density(self._positions)
        self._visits = [np.arange(len(starts))]
        self._made = len(starts)

    def _step(self, is_walk: bool) -> None:
        rng, proposal, (count, size) = self._rng, self._proposal, self._positions.shape
        if is_walk:
            root = proposal.parts[rng.integers(len(proposal.parts))].root
            tried = self._positions + _WALK * rng.normal(size=(count, size)) @ root.T
            log_ratios = np.zeros(count)
        else:
            tried = proposal.draw(rng, count)
            log_ratios = proposal.log_density(self._positions) - proposal.log_density(tried)
        log_priors = self._campaign.prior.log_density(tried)
        # A move that the prior refuses costs no simulation.
        passed = np.flatnonzero(
            -rng.exponential(size=count) < log_ratios + log_priors - self._log_priors
        )
        passed, visit = passed[: self._left], self._visits[-1].copy()
        if len(passed):
            features = self._campaign.simulate(tried[passed])
            self._left -= len(passed)
            kept = np.flatnonzero(np.isfinite(features[:, 0]))
            kept = kept[self._metric(features[kept]).distances <= self._tolerance]
            moved, features = passed[kept], features[kept]
            self._states.append((tried[moved], features, self._groups[moved]))
            self._positions[moved], self._log_priors[moved] = tried[moved], log_priors[moved]
            visit[moved] = self._made + np.arange(len(moved))
            self._made += len(moved)
        self._visits.append(visit)

    def run(self) -> None:
        while self._left and len(self._visits) <= _MOST_STEPS:
            self._step(is_walk=len(self._visits) % 3 == 0)

    def pool(self) -> Pool:
        """Every state, with how long its chain stayed there."""
        positions, features, groups = map(np.concatenate, zip(*self._states, strict=True))
        counts = np.bincount(np.concatenate(self._visits), minlength=len(groups)).astype(float)
        kept, log_density = counts > 0, self._campaign.prior.log_density
        return Pool(
            positions[kept],
            features[kept],
            counts[kept],
            groups[kept],
            kept[kept],
            lambda at: np.where(log_density(at) > -np.inf, 0.0, -np.inf),
        )
