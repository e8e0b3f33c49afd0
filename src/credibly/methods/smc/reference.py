"""The normalised density that tempering starts from: a normal with heavy tails at each mode."""

from dataclasses import dataclass, replace
from math import lgamma

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, log_softmax, softmax

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.variational.family import noise
from credibly.methods.variational.mixture import Mixture
from credibly.methods.variational.normal import Normal

_HEAVY_SHARE = 0.1
_EVEN_SHARE = 0.3  # of the draws go to all modes alike, in case the odds of one are far off
_MOST_DENSE = 500
_SHRINKAGES = (1.0, 0.5, 0.1, 0.001)
_FEWEST_TO_FIT, _FARTHEST = 32, 4.0


def _log_student(squares: Floats, size: int, freedom: float) -> Floats:
    """Less the constant of a normal."""
    constant = lgamma((freedom + size) / 2) - lgamma(freedom / 2) - size / 2 * np.log(freedom / 2)
    return constant - (freedom + size) / 2 * np.log1p(squares / freedom)


@dataclass(frozen=True)
class Cushioned(Normal):
    """A normal with some of its mass in Student's t, which keeps importance weights bounded.

    A few draws are far out in all coordinates, and a few in one: a tail of either kind is far
    heavier than one of the other, in its own directions.
    """

    freedom: float = 1.0

    def draw(self, rng: np.random.Generator, count: int, *, paired: bool = False) -> Floats:
        whitened, nu = noise(rng, count, len(self.mean), paired), self.freedom
        wholly = rng.uniform(size=count) < _HEAVY_SHARE
        singly = (rng.uniform(size=whitened.shape) < _HEAVY_SHARE / len(self.mean)) & ~wholly[
            :, None
        ]
        whitened[wholly] *= np.sqrt(nu / rng.chisquare(nu, (wholly.sum(), 1)))
        whitened[singly] *= np.sqrt(nu / rng.chisquare(nu, singly.sum()))
        return self.mean + self.metric.colour(whitened)

    def _whitened(self, positions: Floats) -> tuple[Floats, Floats]:
        """The log density, and its gradient in whitened coordinates."""
        whitened, size, nu = self.metric.whiten(positions - self.mean), len(self.mean), self.freedom
        squares = whitened**2
        radii, share = squares.sum(axis=1), _HEAVY_SHARE / size
        single = np.log(share) + _log_student(squares, 1, nu)
        odds = np.exp(np.log1p(-share) - squares / 2 - single)
        apart = np.log1p(-_HEAVY_SHARE) + (single + np.log1p(odds)).sum(axis=1)
        whole = np.log(_HEAVY_SHARE) + _log_student(radii, size, nu)
        pull = expit(apart - whole)[:, None] * (odds + (nu + 1) / (nu + squares)) / (odds + 1)
        pull += (expit(whole - apart) * (nu + size) / (nu + radii))[:, None]
        return np.logaddexp(apart, whole) - self.log_volume, -pull * whitened

    def log_density(self, positions: Floats) -> Floats:
        return self._whitened(positions)[0]

    def level_and_score(self, positions: Floats) -> tuple[Floats, Floats]:
        levels, gradients = self._whitened(positions)
        return levels, self.metric.colour_gradient(gradients)

    def score(self, positions: Floats) -> Floats:
        return self.level_and_score(positions)[1]

    def fitted(self, rows: Floats) -> "Cushioned":
        """To particles, with as many of their correlations as hold in the half not fitted to."""
        if len(rows) < _FEWEST_TO_FIT:
            return self
        first, second = np.array_split(rows, 2)
        shrinkages = _SHRINKAGES if len(self.mean) <= _MOST_DENSE else _SHRINKAGES[:1]
        plain = replace(self, metric=Metric.diagonal(self.metric.spread))
        ways = [(plain, 1.0), *((self, shrinkage) for shrinkage in shrinkages)]
        tried = [self, *(frame._matching(first, shrinkage) for frame, shrinkage in ways)]
        best = int(
            np.argmax([np.nan_to_num(q.log_density(second).mean(), nan=-np.inf) for q in tried])
        )
        return ways[best - 1][0]._matching(rows, ways[best - 1][1]) if best else self

    def _matching(self, rows: Floats, shrinkage: float) -> "Cushioned":
        middle = np.median(rows, axis=0)
        whitened = self.metric.whiten(rows - middle)
        # One far draw of a heavy tail would otherwise set the scale.
        radii = np.linalg.norm(whitened, axis=1, keepdims=True)
        whitened *= np.minimum(1, _FARTHEST * np.median(radii) / (radii + 1e-300))
        centre, variances = whitened.mean(axis=0), whitened.var(axis=0)
        if not ((variances > 0) & (variances < np.inf)).all():
            return self
        if shrinkage == 1 and not len(self.metric.basis):
            metric = Metric.diagonal(self.metric.scale * np.sqrt(variances))
        elif len(centre) > _MOST_DENSE:
            metric = self.widened(np.sqrt(variances.mean())).metric
        else:
            covariance = (1 - shrinkage) * np.cov(whitened.T, ddof=0)
            root = np.linalg.cholesky(covariance + shrinkage * np.diag(variances))
            metric = Metric.from_root(self.metric.colour(root.T))
        return replace(self, mean=middle + self.metric.colour(centre), metric=metric)


class Reference(Mixture):
    """Its parts are `Cushioned`, and they also divide the space between the modes."""

    @classmethod
    def of(cls, parts: list[Cushioned], log_masses: Floats) -> "Reference":
        shares = softmax(np.nan_to_num(log_masses, nan=-1e300, neginf=-1e300))
        return cls(parts, np.log((1 - _EVEN_SHARE) * shares + _EVEN_SHARE / len(parts)))

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        """The log density and its gradient."""
        found = [part.level_and_score(positions) for part in self.parts]
        if len(found) == 1:
            return found[0]
        joint = np.array([level for level, _ in found]) + self.log_shares[:, None]
        levels = np.logaddexp.reduce(joint, axis=0)
        return levels, np.einsum("ki,kij->ij", np.exp(joint - levels), [s for _, s in found])

    def log_memberships(self, positions: Floats) -> Floats:
        """As `(part, position)`."""
        if len(self.parts) == 1:
            return np.zeros((1, len(positions)))
        return log_softmax(self._joint(positions), axis=0)

    def labels(self, positions: Floats) -> NDArray[np.intp]:
        return np.argmax(self.log_memberships(positions), axis=0)

    def fitted(self, positions: Floats) -> "Reference":
        """To equally weighted particles. A mode that has none keeps its part."""
        labels = self.labels(positions)
        parts = [part.fitted(positions[labels == n]) for n, part in enumerate(self.parts)]
        return Reference.of(parts, np.log(np.bincount(labels, minlength=len(parts)) + 0.5))

    def joined(self, parts: list[Cushioned], log_odds: list[float]) -> "Reference":
        """With more modes, whose odds are against all of these together."""
        return Reference.of([*self.parts, *parts], np.append(self.log_shares, log_odds))
