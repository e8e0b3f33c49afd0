"""The optimisations that make a variational fit, each of which starts where the last one ended.

First comes a normal under KL. The richer family, the other divergence or the regularizer follow.
"""

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from credibly.errors import InputError
from credibly.methods.mcmc import short
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage
from credibly.methods.target import Target
from credibly.methods.variational import generalised
from credibly.methods.variational.approximation import Fit
from credibly.methods.variational.beginning import (
    first_mixture,
    first_normal,
    in_family,
    matching,
    other_modes,
)
from credibly.methods.variational.bounds import with_bound
from credibly.methods.variational.divergences import KL, Divergence, NoisyKL, Renyi, Wasserstein
from credibly.methods.variational.estimated import EstimatedTarget, begin, modes_beside
from credibly.methods.variational.importance import Importance
from credibly.methods.variational.loop import optimise
from credibly.methods.variational.normal import Normal
from credibly.methods.variational.peak import DENSE_SIZE
from credibly.methods.variational.rows import batches_of
from credibly.methods.weights import resampled
from credibly.modeling.protocols import is_intractable

if TYPE_CHECKING:
    from credibly.methods.variational.vi import VI

_DEFAULT_ALPHA, _DEFAULT_COMPONENTS, _LEAST_RANK = 0.5, 4, 4
_FULL_RANK_BASE = 64  # a mixture's parts and a flow's base have full rank up to this size
_SCORE_APPETITE, _WEIGHTED_APPETITE = 4, 2
_POOL, _POOL_WINDOWS = 8000, 4
_DETOUR = 8000  # draws


def _order(vi: "VI") -> float:
    """That of the Renyi divergence."""
    if vi.divergence == "renyi":
        return _DEFAULT_ALPHA if vi.alpha is None else float(vi.alpha)
    return -1.0 if vi.divergence == "chi2" else 1.0


def _rank(vi: "VI", size: int) -> int:
    if vi.family == "meanfield":
        return 0
    if vi.family == "fullrank" and size > DENSE_SIZE:
        raise InputError(
            f"family='fullrank' takes at most {DENSE_SIZE:,} parameters, and the model has "
            f"{size:,}. Use family='lowrank'."
        )
    if vi.family == "fullrank" or (vi.family != "lowrank" and size <= _FULL_RANK_BASE):
        return size
    return min(vi.rank or max(_LEAST_RANK, round(size**0.5)), size)


class Stages:
    """They share one budget of evaluations, and the noise on which rounds are compared."""

    def __init__(self, vi: "VI", target: Target, run: Run, rng: np.random.Generator) -> None:
        if vi.estimator == "reparameterised" and not target.has_gradient:
            raise InputError("This model has no gradient. Leave estimator out, or set 'score'.")
        self._vi, self._target, self._run, self._rng = vi, target, run, rng
        self._by_score = vi.estimator == "score" or not target.has_gradient
        self._appetite = _SCORE_APPETITE if self._by_score else 1
        self._rank = _rank(vi, target.size)
        self._batches = batches_of(target, vi.batch_size)
        self._spent, self._has_converged = 0, True
        self._first = self._begin()
        self._seed = int(rng.integers(2**63))

    def _begin(self) -> Normal:
        """For an estimated likelihood, this also replaces the target."""
        target, rng, particles = self._target, self._rng, self._vi.particles
        self._run.progress("Finding a start")
        # Scales and a few directions hinder each other, so a small model goes by way of full rank.
        rank = target.size if self._rank and target.size <= _FULL_RANK_BASE else self._rank
        if is_intractable(target.model):
            self._target, first = begin(target, particles, self._run, rng)
            return in_family(first, rank, rng)
        if particles is not None:
            raise InputError("particles is only for a likelihood that is estimated. Leave it out.")
        first = first_normal(target, rank, rng)
        if self._batches:
            self._batches.check_separable(first.mean)
        return first

    def _measure(self, positions: Floats, rng: np.random.Generator) -> tuple[Floats, Floats | None]:
        if self._batches:
            log_densities, gradients = self._batches(positions, rng)
            return log_densities, None if self._by_score else gradients
        if self._by_score:
            return self._target.log_densities(positions), None
        return self._target.evaluate(positions)

    def _minimise(self, divergence: Divergence, start: Any, most: float = np.inf) -> Any:
        if self._batches:
            self._batches.anchor(start.draw(self._rng, 16, paired=True).mean(axis=0))
        room = int(min(self._vi.max_evaluations - self._spent, most))
        found = optimise(start, divergence, room, self._rng, self._run.progress)
        self._spent, self._has_converged = self._spent + found.draws, found.converged
        return found.q

    def _by_kl(self, start: Any, most: float = np.inf) -> Any:
        kind = NoisyKL if isinstance(self._target, EstimatedTarget) else KL
        return self._minimise(kind(self._measure, self._appetite, self._seed), start, most)

    def _best_normal(self) -> Normal:
        q, target = self._first, self._target
        if q.rank != self._rank:
            q = in_family(self._by_kl(q, _DETOUR), self._rank, self._rng)
        if not (isinstance(target, EstimatedTarget) and self._vi.particles is None):
            return self._by_kl(q)
        target.quieten(q := self._by_kl(q, _DETOUR))  # most of the way with the pilot's particles
        return self._by_kl(q) if target.quieten(q := self._by_kl(q)) else q

    def _enriched(self, q: Normal) -> Any:
        vi, target, rng = self._vi, self._target, self._rng
        if vi.family == "flow":
            from credibly.methods.variational.flow import Flow  # optax is slow to import

            return Flow.on(q, rng)
        if vi.family == "mixture":
            find: Any = modes_beside if isinstance(target, EstimatedTarget) else other_modes
            count = int(vi.components or _DEFAULT_COMPONENTS)
            return first_mixture(q, find(target, q, rng), count, rng)
        return q

    def _by_divergence(self, q: Normal) -> Any:
        vi = self._vi
        if vi.divergence == "wasserstein":
            pool = _pool(self._target, self._enriched(q), q.mean, self._run, self._rng)
            q = matching(pool, self._rank)
            distance = Wasserstein(pool, q.metric, vi.family == "meanfield", self._seed)
            return self._minimise(distance, self._enriched(q))
        found = self._by_kl(self._enriched(q)) if vi.family in ("mixture", "flow") else q
        if (order := _order(vi)) == 1:
            return found
        appetite = self._appetite * _WEIGHTED_APPETITE
        return self._minimise(Renyi(self._measure, order, appetite, self._seed), found)

    def fit(self) -> Fit:
        vi, target, rng = self._vi, self._target, self._rng
        regularizer = generalised.regularizer_for(
            vi, target, self._measure, self._appetite, self._seed
        )
        q = self._best_normal()
        if regularizer:
            q = self._minimise(regularizer, q)
            return generalised.regularized_fit(regularizer, q, self._has_converged, rng)
        fit = with_bound(target, self._by_divergence(q), _order(vi), self._measure, rng)
        if isinstance(target, EstimatedTarget):
            fit = replace(fit, notes={"particles": target.estimates.particles})
        if self._has_converged:
            return fit
        cause = "max_evaluations" if self._spent >= vi.max_evaluations else "noise or overflow"
        remark = f"The optimiser had not converged when {cause} stopped it."
        return replace(fit, remarks=(remark, *fit.remarks))


def _pool(target: Target, q: Any, centre: Floats, run: Run, rng: np.random.Generator) -> Floats:
    """Draws of the posterior itself: resampled where that is reliable, and else by chains."""
    run.progress("Refining draws")
    importance = Importance(target, q, centre, rng)
    if importance.grow(_POOL // 8).are_reliable or not target.has_gradient:
        weights = importance.grow(_POOL)
        if weights.are_reliable or not target.has_gradient:
            return importance.positions[resampled(weights.values, _POOL, rng)]
    with short.crew_for(target, run.seed) as crew:
        windows = short.windows(
            crew, (Stage.FITTING,), importance.likeliest(short.CHAINS), q.metric
        )
        later = [segment.positions for _, segment in islice(windows, 1, _POOL_WINDOWS)]
    return np.concatenate(later, axis=1).reshape(-1, target.size)
