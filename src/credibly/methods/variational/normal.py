"""The Gaussian families, from mean-field to full rank, and their natural gradient.

The covariance is a `Metric`: a scale for each coordinate, and `rank` directions that are wider or
narrower than the scales make them.
"""

from dataclasses import dataclass, replace

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.variational.family import Variation, falling_rates, noise

_STEPS, _LAST_RATE = 30, 1 / 14
_MOST_LONGER, _CHEAP_RANK = 4, 64  # more steps travel further than more draws, if steps are cheap
_FEWEST_DRAWS = 16
_MOST_LOG_CHANGE = 0.5  # of a standard deviation, in one step
_FRESH_DIRECTIONS, _IDLE = 2, 0.005


@dataclass(frozen=True)
class Normal:
    """A normal distribution.

    Attributes:
        rank: The most directions that a step may leave in the metric.
        pace: The shape of the posterior, if it is known better than `metric` can hold it. The mean
            steps by it, as a mean-field step would crawl along a ridge.
    """

    mean: Floats
    metric: Metric
    rank: int = 0
    pace: Metric | None = None

    def draw(self, rng: np.random.Generator, count: int, *, paired: bool = False) -> Floats:
        return self.mean + self.metric.colour(noise(rng, count, len(self.mean), paired))

    @property
    def log_volume(self) -> float:
        """Minus the log density at the mean."""
        return self.metric.log_volume + len(self.mean) * float(np.log(2 * np.pi)) / 2

    def log_density(self, positions: Floats) -> Floats:
        whitened = self.metric.whiten(positions - self.mean)
        return -np.einsum("ij,ij->i", whitened, whitened) / 2 - self.log_volume

    def score(self, positions: Floats) -> Floats:
        return -self.metric.colour_gradient(self.metric.whiten(positions - self.mean))

    def widened(self, factor: float) -> "Normal":
        return replace(self, metric=self.metric._replace(scale=self.metric.scale * factor))

    def plan(self, effort: int, *, small_batches: bool) -> tuple[Floats, int]:
        longer = min(effort, _MOST_LONGER) if small_batches and self.rank <= _CHEAP_RANK else 1
        draws = max(_FEWEST_DRAWS, self.rank + self.rank % 2) * effort // longer
        return falling_rates(_STEPS * longer, _LAST_RATE / longer), draws

    def stepped(self, variation: Variation, rate: float, shares: Floats | None = None) -> "Normal":
        """`shares` say how much each draw belongs to this normal, and sum to 1."""
        positions, values, forces = variation
        shares = np.full(len(positions), 1 / len(positions)) if shares is None else shares
        metric, size = self.metric, len(self.mean)
        whitened = metric.whiten(positions - self.mean)
        if forces is None:  # Stein's identity turns a value into a force
            forces = (values - shares @ values)[:, None] * metric.colour_gradient(whitened)
        forces = forces * (rate * shares)[:, None]

        pace = self.pace or metric
        step = pace.whiten_gradient(forces.sum(axis=0))
        step /= max(1.0, np.linalg.norm(step) / (1 + np.sqrt(size) / 2))
        pulls = metric.whiten_gradient(forces)
        if self.rank:
            # With fewer draws than coordinates, the noise of one step would feed that of the next.
            damping = min(1.0, 1.5 / (size * float(shares @ shares)))
            metric = _reshaped(metric, whitened, damping * pulls, self.rank)
        if self.rank < size:
            metric = _rescaled(metric, _factors(np.einsum("ij,ij->j", pulls, whitened) / 2))
        return replace(self, mean=self.mean + pace.colour(step), metric=metric)


def _factors(logs: Floats) -> Floats:
    return np.exp(logs.clip(-_MOST_LOG_CHANGE, _MOST_LOG_CHANGE))


def _stretching(metric: Metric, left: Floats, right: Floats) -> Floats:
    """Within a span, given the metric's directions in it as they act on either side."""
    return np.eye(left.shape[1]) + left.T @ ((metric.stretch - 1)[:, None] * right)


def _with_root(scale: Floats, span: Floats, root: Floats, rank: int) -> Metric:
    variances, directions = np.linalg.eigh(root @ root.T)
    stretch = np.sqrt(np.maximum(variances, 1e-15 * variances[-1]))
    return Metric(scale, directions.T @ span, stretch).truncated(rank)


def _rescaled(metric: Metric, factors: Floats) -> Metric:
    """Scales the noise and not the draws, so that a narrow direction does not hinder the step."""
    # A direction along one axis does what that axis's scale can, and takes up another's place.
    aslant = 1 - (metric.basis**2).max(axis=1)
    idle = aslant * (metric.stretch - 1 / metric.stretch) ** 2 < _IDLE * (aslant < _IDLE)
    if idle.any():
        scale = Metric(metric.scale, metric.basis[idle], metric.stretch[idle]).spread
        metric = Metric(scale, metric.basis[~idle], metric.stretch[~idle])
    if not len(metric.basis):
        return Metric.diagonal(metric.scale * factors)
    left, right = metric.basis / factors, metric.basis * factors
    span = np.linalg.qr(np.concatenate([left, right]).T)[0].T
    root = _stretching(metric, left @ span.T, right @ span.T)
    return _with_root(metric.scale * factors, span, root, len(metric.basis))


def _reshaped(metric: Metric, whitened: Floats, forces: Floats, rank: int) -> Metric:
    """A natural step of the covariance, within the directions that it has and those it tends to."""

    def tendency(rows: Floats) -> Floats:
        return ((rows @ whitened.T) @ forces + (rows @ forces.T) @ whitened) / 4

    size = len(metric.scale)
    if size <= 2 * rank + _FRESH_DIRECTIONS:
        span = np.eye(size)
    else:
        fresh = tendency(tendency(whitened[:_FRESH_DIRECTIONS]))
        span = np.linalg.qr(np.concatenate([metric.basis, tendency(metric.basis), fresh]).T)[0].T
    change = (whitened @ span.T).T @ (forces @ span.T) / 4
    logs, axes = np.linalg.eigh(change + change.T)
    within = metric.basis @ span.T
    root = (_stretching(metric, within, within) @ axes) * _factors(logs)
    return _with_root(metric.scale, span, root, rank)
