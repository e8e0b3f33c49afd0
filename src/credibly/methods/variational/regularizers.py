"""The expected loss plus a divergence from the prior (Knoblauch, Jewson and Damoulas 2022)."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.variational.divergences import KL, Measure, unjudged_change
from credibly.methods.variational.family import Variation
from credibly.methods.variational.normal import Normal
from credibly.modeling.prior_alone import PriorAlone, nearest_normals

_APPETITE, _DRAWS_TO_WEIGH = 4, 2000
_MEMORY = 0.7


class _Regularized(KL):
    """For a normal `q`. The loss is whatever the density has beyond the prior."""

    is_unbiased = False

    def __init__(self, target: Target, measure: Measure, appetite: int, seed: int) -> None:
        super().__init__(measure, _APPETITE * appetite, seed)
        self._prior, self._has_gradient = Target(PriorAlone(target.model)), True

    def _gains(self, q: Normal, positions: Floats, rng: Any) -> tuple[Floats, Floats]:
        """Minus the loss, and its gradient; without one, what has the same mean effect on `q`."""
        (levels, slopes), (priors, pulls) = (
            self._measure(positions, rng),
            self._prior.evaluate(positions),
        )
        gains = np.where(np.isfinite(levels), levels - priors, -np.inf)
        if slopes is not None:
            return gains, slopes - pulls
        self._has_gradient, usable = False, np.isfinite(gains)
        surplus = np.where(usable, gains - gains[usable].sum() / max(usable.sum(), 1), 0)
        return gains, -surplus[:, None] * q.score(positions)

    def _seen(self, positions: Floats, gradients: Floats) -> None:
        if self._has_gradient:
            super()._seen(positions, gradients)


class TowardsByRenyi(_Regularized):
    """The divergence is log ∫ q**alpha prior**(1 - alpha), over alpha (alpha - 1).

    As q**alpha is a normal too, the integral is an average of prior**(1 - alpha) over draws that
    are spread by 1 / root alpha. The objective is taken times alpha, so that a full step is right.
    """

    def __init__(self, alpha: float, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._alpha = alpha

    def _tilted(self, q: Normal, positions: Floats) -> tuple[float, Floats, Floats]:
        """The log of the average, each draw's weight in it, and the prior's gradients."""
        levels, slopes = self._prior.evaluate(q.mean + (positions - q.mean) / np.sqrt(self._alpha))
        logs = (1 - self._alpha) * levels
        log_mean = logsumexp(logs) - np.log(len(logs))
        return log_mean, np.exp(logs - log_mean), slopes

    def _log_weights(self, q: Any, positions: Floats, rng: Any) -> tuple[Floats, Floats]:
        alpha, (gains, slopes) = self._alpha, self._gains(q, positions, rng)
        log_mean, weights, pulls = self._tilted(q, positions)
        pulls = weights[:, None] * pulls
        pulls = pulls.mean(axis=0) + (pulls - pulls.mean(axis=0)) / np.sqrt(alpha)
        shares = (log_mean + weights - 1) / (1 - alpha)  # their spread gives the log's error
        return alpha * gains + shares - q.log_density(positions), alpha * slopes + pulls

    def effective_share(self, q: Normal, rng: np.random.Generator) -> float:
        """Of the draws that estimate the divergence."""
        return float(1 / np.mean(self._tilted(q, q.draw(rng, _DRAWS_TO_WEIGH))[1] ** 2))


class TowardsByWasserstein(_Regularized):
    """The squared 2-Wasserstein distance, for a mean-field `q` (Wild, Hu and Sejdinovic 2022).

    There is no entropy, so a width is not the inverse of the curvature, as a natural step assumes.
    The force on each width is divided by the curvature that the earlier steps met.
    """

    def __init__(self, target: Target, *arguments: Any) -> None:
        super().__init__(target, *arguments)
        self._mean, self._sd = nearest_normals(target.model)
        self._curvatures: Floats | None = None

    def variation(self, q: Any, positions: Floats, rng: np.random.Generator) -> Variation:
        gains, slopes = self._gains(q, positions, rng)
        if not np.isfinite(gains).all():
            raise FloatingPointError
        offsets, sd = positions - q.mean, q.metric.scale
        inward = slopes - 2 * (positions - self._mean)
        self._seen(positions, inward)
        mean_force, squares = inward.mean(axis=0), np.mean(offsets**2, axis=0)
        curvatures = -np.mean(inward * offsets, axis=0) / squares
        known = np.maximum(np.abs(curvatures), 2)
        known = (
            known
            if self._curvatures is None
            else _MEMORY * self._curvatures + (1 - _MEMORY) * known
        )
        self._curvatures = known
        widening = 2 * (2 * self._sd / sd - curvatures) / known
        return Variation(positions, gains, mean_force + widening * offsets / squares)

    def change(self, old: Any, new: Any) -> tuple[float, float]:
        return unjudged_change(old, new, self._seed)

    def prepared(self, q: Any) -> Any:
        """A prior that is wider than this one's pull would make the first steps too long."""
        if self._recent and self._has_gradient:
            return super().prepared(q)
        pace = q.pace or q.metric
        return replace(q, pace=pace._replace(scale=pace.scale / np.hypot(1, pace.spread)))
