"""Moves that leave a bridge's density as it is, made for all paths at once and tuned by them all.

A jump proposes a draw of the reference, and so crosses between modes. A local move first draws
the mode that a particle belongs to, and then takes that mode's shape and step size.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from credibly.methods.mcmc.metric import Metric
from credibly.methods.mcmc.metric_fit import fit_metric
from credibly.methods.numerics import Floats
from credibly.methods.smc.bridge import Bridge, Cloud
from credibly.methods.smc.reference import Reference

Labels = NDArray[np.intp]
Proposal = tuple[Cloud, Floats | float]
"""With the log of its Hastings ratio."""

_ACCEPT_WITHOUT_GRADIENT = 0.3
_FUTILE_JUMPS, _AMPLE_JUMPS, _SELDOM = 0.02, 0.6, 4
_FEWEST_TO_TUNE, _BULK = 32, 0.97
_DURATION, _MOST_LEAPS = 2.0, 32
_DIVERGENT, _AT_A_LIMIT = 1000.0, 2.0


def _by_mode(
    metrics: list[Metric], labels: Labels, change: Callable[[Metric, Floats], Floats], rows: Floats
) -> Floats:
    if len(metrics) == 1:
        return change(metrics[0], rows)
    changed = np.empty_like(rows)
    for n in np.unique(labels):
        changed[labels == n] = change(metrics[n], rows[labels == n])
    return changed


def _halved_squares(rows: Floats) -> Floats:
    return np.einsum("ij,ij->i", rows, rows) / 2


class Tuned(NamedTuple):
    """All that `Moves` have learnt and counted."""

    metrics: list[Metric]
    steps: Floats
    widths: Floats
    sweeps: int
    jump_rate: float
    trajectories: int
    divergences: int


class Moves:
    """Hamiltonian moves aim at the acceptance rate `accept`.

    Attributes:
        trajectories, divergences: Counts since the last `tune`.
    """

    def __init__(
        self, bridge: Bridge, reference: Reference, accept: float, rng: np.random.Generator
    ) -> None:
        self._bridge, self._reference, self._rng = bridge, reference, rng
        self._metrics: list[Metric] = [part.metric for part in reference.parts]
        size, self._sweeps, self._jump_rate = bridge.end.size, 0, 0.5
        if bridge.end.has_gradient:
            self._kinds, self._accept, first = [self._glide], accept, [size**-0.25]
        else:
            self._kinds = [self._walk, self._contract, self._nudge]
            self._accept, first = _ACCEPT_WITHOUT_GRADIENT, [2 * size**-0.5, 0.5, 1 / size]
        self._steps = np.outer(first, np.ones(len(self._metrics)))
        self._widths = np.ones(len(self._metrics))
        self.trajectories = self.divergences = 0

    @property
    def tuned(self) -> Tuned:
        shapes = list(self._metrics), self._steps.copy(), self._widths.copy()
        return Tuned(*shapes, self._sweeps, self._jump_rate, self.trajectories, self.divergences)

    def resume(self, tuned: Tuned) -> None:
        self._metrics, self._steps, self._widths, self._sweeps, self._jump_rate = tuned[:5]
        self.trajectories, self.divergences = tuned.trajectories, tuned.divergences

    def tune(self, bridge: Bridge, sample: Cloud) -> None:
        """For the density of `bridge`, from an equally weighted sample of it."""
        self._bridge, self.trajectories, self.divergences = bridge, 0, 0
        labels = self._reference.labels(sample.positions)
        for n, part in enumerate(self._reference.parts):
            own = sample.part(labels == n)
            if len(np.unique(own.levels[:, 1])) < _FEWEST_TO_TUNE:
                continue
            if not bridge.end.has_gradient:
                self._metrics[n] = part.fitted(own.positions).metric
                continue
            offsets = own.positions - np.median(own.positions, axis=0)
            radii = _halved_squares(self._metrics[n].whiten(offsets))
            own = own.part(radii <= np.quantile(radii, _BULK))
            fitted = own.positions[None], bridge.gradient(own)[None]
            self._metrics[n] = metric = fit_metric(*fitted, self._metrics[n], bridge.end.work)
            self._widths[n] = metric.whiten(own.positions).std(axis=0).max()

    def sweep(self, cloud: Cloud) -> Cloud:
        """A kind of move that is of little use is made only now and then."""
        is_due, self._sweeps = self._sweeps % _SELDOM == 0, self._sweeps + 1
        if is_due or self._jump_rate > _FUTILE_JUMPS:
            cloud, rates = self._decide(cloud, *self._jump(cloud))
            self._jump_rate += (rates.mean() - self._jump_rate) / 2
        if is_due or self._jump_rate < _AMPLE_JUMPS:
            for kind, steps in zip(self._kinds, self._steps, strict=True):
                cloud = self._locally(cloud, kind, steps)
        return cloud

    def _decide(
        self, cloud: Cloud, proposed: Cloud, hastings: Floats | float
    ) -> tuple[Cloud, Floats]:
        log_ratios = self._bridge.level(proposed) - self._bridge.level(cloud) + hastings
        rates = np.nan_to_num(np.exp(np.minimum(log_ratios, 0)))
        return cloud.where(self._rng.uniform(size=len(rates)) < rates, proposed), rates

    def _jump(self, cloud: Cloud) -> Proposal:
        there = self._reference.draw(self._rng, len(cloud.positions))
        hastings = self._reference.log_density(cloud.positions) - self._reference.log_density(there)
        return self._bridge.at(there), hastings

    def _locally(
        self, cloud: Cloud, kind: Callable[[Cloud, Labels, Floats], Proposal], steps: Floats
    ) -> Cloud:
        """Corrects `steps` in place, by so many paths that none has a say in its own."""
        before = self._reference.log_memberships(cloud.positions)
        labels = np.argmax(before + self._rng.gumbel(size=before.shape), axis=0)
        proposed, hastings = kind(cloud, labels, steps[labels, None])
        change = self._reference.log_memberships(proposed.positions) - before
        cloud, rates = self._decide(cloud, proposed, hastings + change[labels, range(len(labels))])
        if self._bridge.end.has_gradient:  # a shorter step would meet a hard limit all the same
            rates[np.isinf(proposed.levels[:, 1])] = 1 - _AT_A_LIMIT * (1 - self._accept)
        counts = np.maximum(np.bincount(labels, minlength=len(steps)), _FEWEST_TO_TUNE)
        excess = np.bincount(labels, rates - self._accept, len(steps)) / counts
        gain = 0.5 / min(self._accept, 1 - self._accept) ** 0.5
        steps[:] = (steps * np.exp(gain * excess)).clip(1e-6, 3)
        return cloud

    def _glide(self, cloud: Cloud, labels: Labels, steps: Floats) -> Proposal:
        """A Hamiltonian trajectory, about as long as the mode is wide."""
        bridge, metrics = self._bridge, self._metrics
        leaps = _DURATION * np.median(self._widths[labels] / steps[:, 0])
        steps = steps * self._rng.uniform(0.3, 1.2, steps.shape)
        momenta = self._rng.standard_normal(cloud.positions.shape)
        kinetic, diverged = _halved_squares(momenta), np.zeros(len(labels), bool)
        energy = kinetic - bridge.level(cloud)
        force = _by_mode(metrics, labels, Metric.whiten_gradient, bridge.gradient(cloud))
        for _ in range(int(np.clip(np.ceil(np.nan_to_num(leaps)), 1, _MOST_LEAPS))):
            momenta += steps / 2 * force
            cloud = bridge.at(
                cloud.positions + _by_mode(metrics, labels, Metric.colour, steps * momenta)
            )
            force = _by_mode(metrics, labels, Metric.whiten_gradient, bridge.gradient(cloud))
            momenta += steps / 2 * force
            errors = _halved_squares(momenta) - bridge.level(cloud) - energy
            diverged |= (errors > _DIVERGENT) & (errors < np.inf)  # a hard limit hides nothing
        self.trajectories += len(labels)
        self.divergences += int(diverged.sum())
        return cloud, kinetic - _halved_squares(momenta)

    def _noise(self, cloud: Cloud) -> Floats:
        """Of several magnitudes, as a mode may be narrower in one place than in another."""
        count, size = cloud.positions.shape
        return self._rng.standard_normal((count, size)) * np.exp(
            self._rng.uniform(-1, 1, (count, 1))
        )

    def _walk(self, cloud: Cloud, labels: Labels, steps: Floats) -> Proposal:
        offsets = _by_mode(self._metrics, labels, Metric.colour, steps * self._noise(cloud))
        return self._bridge.at(cloud.positions + offsets), 0.0

    def _contract(self, cloud: Cloud, labels: Labels, steps: Floats) -> Proposal:
        """It keeps the mode's normal as it is, so it need not shrink with the dimension."""
        parts, steps = self._reference.parts, np.minimum(steps, 1)
        metrics, means = [q.metric for q in parts], np.array([q.mean for q in parts])[labels]
        here = _by_mode(metrics, labels, Metric.whiten, cloud.positions - means)
        there = np.sqrt(1 - steps**2) * here + steps * self._rng.standard_normal(here.shape)
        proposed = self._bridge.at(means + _by_mode(metrics, labels, Metric.colour, there))
        return proposed, _halved_squares(there) - _halved_squares(here)

    def _nudge(self, cloud: Cloud, labels: Labels, steps: Floats) -> Proposal:
        """A long step, as a discrete parameter needs, in the share `steps` of the coordinates."""
        keys = self._rng.uniform(size=cloud.positions.shape)
        moved = keys <= np.maximum(steps, keys.min(axis=1, keepdims=True))
        spreads = np.array([metric.spread for metric in self._metrics])[labels]
        return self._bridge.at(cloud.positions + 2 * moved * spreads * self._noise(cloud)), 0.0
