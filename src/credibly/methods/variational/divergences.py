"""What variational inference minimises, as the `Variation` that it gives at some draws."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.special import softmax

from credibly.methods.mcmc.metric import Metric
from credibly.methods.mcmc.metric_fit import fit_metric
from credibly.methods.numerics import Floats
from credibly.methods.variational.family import Family, Variation
from credibly.methods.variational.normal import Normal

Measure = Callable[[Floats, np.random.Generator], tuple[Floats, Floats | None]]
"""The log densities of some positions, and their gradients if those are to be used."""

_JUDGING_DRAWS, _REMEMBERED_DRAWS = 256, 512
_MOST_DIRECTIONS = 64
_MOST_LOST = 3.0  # nats
_LEAST_USABLE = 0.25
_PLAIN = 3.0  # standard errors
_OWN_JITTER = 1 / 3  # of the distance between two rounds, as the later has twice the draws
_ANY_WORK = 1e9  # a pace is used once a step, so its own cost does not count


class Divergence(Protocol):
    appetite: int
    """How many times the usual draws a step needs."""
    is_unbiased: ClassVar[bool]
    """Whether small batches lead to the same optimum as large ones."""

    def variation(self, q: Family, positions: Floats, rng: np.random.Generator) -> Variation:
        """Raises `FloatingPointError` if few of the positions have a density."""

    def change(self, old: Family, new: Family) -> tuple[float, float]:
        """What a round has gained, in nats, and how far that may be off."""

    def prepared(self, q: Any) -> Any:
        """`q`, ready for the next round."""


def _penalised(logs: Floats, penalty: float) -> Floats:
    """A draw with no density counts as a very bad one, which keeps q off an undeclared limit."""
    usable = np.isfinite(logs)
    return np.where(usable, logs, logs[usable].sum() / max(usable.sum(), 1) - penalty)


class Renyi:
    """Of order `alpha` (Li and Turner 2016). 1 is KL, and -1 has the minimum of chi-squared.

    With w = p / q, the gain from mass at a point is w**(1 - alpha) / (1 - alpha), or log(w). The
    forces leave out the score term, so they vanish where q is exact (Roeder, Wu and Duvenaud 2017).
    Below order 0 a few far draws would carry all the force, so only the values are used.
    """

    is_unbiased: ClassVar[bool] = False
    _penalty = 10.0  # nats

    def __init__(self, measure: Measure, alpha: float, appetite: int, seed: int) -> None:
        self._measure, self._power, self._seed = measure, 1 - alpha, seed
        self.appetite, self._mass = appetite, -np.inf
        self._judged: list[tuple[Family, Floats]] = []

    def _log_weights(self, q: Family, positions: Floats, rng: Any) -> tuple[Floats, Floats | None]:
        log_densities, gradients = self._measure(positions, rng)
        return log_densities - q.log_density(positions), gradients

    def _seen(self, positions: Floats, gradients: Floats) -> None:
        """Only KL has a use for them."""

    def variation(self, q: Family, positions: Floats, rng: np.random.Generator) -> Variation:
        logs, gradients = self._log_weights(q, positions, rng)
        usable, values, forces = np.isfinite(logs), _penalised(logs, self._penalty), None
        if usable.mean() < _LEAST_USABLE or not np.isfinite(positions).all():
            raise FloatingPointError
        if gradients is not None and self._power <= 1 and (usable.all() or not self._power):
            self._seen(positions[usable], gradients[usable])
            scores = q.score(positions)
            forces = np.where(usable[:, None], gradients - scores, self._penalty * scores)
        if self._power:
            weights = len(values) * softmax(self._power * values)
            values = weights / self._power
            forces = None if forces is None else forces * weights[:, None]
        return Variation(positions, values, forces)

    def _on_common_noise(self, q: Family) -> Floats:
        for known, logs in self._judged:
            if known is q:
                return logs
        rng = np.random.default_rng(self._seed)
        logs = self._log_weights(q, q.draw(rng, _JUDGING_DRAWS, paired=True), rng)[0]
        self._judged = [*self._judged[-2:], (q, logs)]
        return logs

    def change(self, old: Family, new: Family) -> tuple[float, float]:
        """Uneven weights can lead q off the posterior's mass, which their sum then shows."""
        self._mass = max(self._mass, np.logaddexp.reduce(self._on_common_noise(old)))
        if not np.logaddexp.reduce(self._on_common_noise(new)) > self._mass - _MOST_LOST:
            return -np.inf, 0.0
        return unjudged_change(old, new, self._seed)

    def prepared(self, q: Any) -> Any:
        return replace(q, pace=None) if isinstance(q, Normal) and q.pace else q


def unjudged_change(old: Family, new: Family, seed: int) -> tuple[float, float]:
    """For an objective that few draws estimate badly: no known gain, and the distance moved."""
    positions = new.draw(np.random.default_rng(seed), _JUDGING_DRAWS, paired=True)
    return 0.0, float(np.var(new.log_density(positions) - old.log_density(positions)) / 4)


class KL(Renyi):
    """KL(q || p), whose minimum is the ELBO's maximum."""

    is_unbiased = True

    def __init__(self, measure: Measure, appetite: int, seed: int) -> None:
        super().__init__(measure, 1.0, appetite, seed)
        self._recent: list[tuple[Floats, Floats]] = []

    def _seen(self, positions: Floats, gradients: Floats) -> None:
        kept = _REMEMBERED_DRAWS // len(positions) + 1
        self._recent = [*self._recent, (positions, gradients)][-kept:]

    def change(self, old: Family, new: Family) -> tuple[float, float]:
        before, after = self._on_common_noise(old), self._on_common_noise(new)
        if np.isfinite(after).mean() < _LEAST_USABLE:
            return -np.inf, 0.0
        gains = _penalised(after, self._penalty) - _penalised(before, self._penalty)
        return float(gains.mean()), float(gains.std() * np.sqrt(2 / len(gains)))

    def prepared(self, q: Any) -> Any:
        if not (isinstance(q, Normal) and q.rank < len(q.mean) and self._recent):
            return q
        positions, gradients = (np.concatenate(c)[None] for c in zip(*self._recent, strict=True))
        paced = replace(q, pace=fit_metric(positions, gradients, q.pace or q.metric, _ANY_WORK))
        self._judged = [(paced if known is q else known, logs) for known, logs in self._judged]
        return paced


class NoisyKL(KL):
    """On estimates of the density, whose noise hides all but a large gain."""

    _penalty = 2.0  # an estimate of 0 is more often bad luck than a limit

    def change(self, old: Family, new: Family) -> tuple[float, float]:
        gain, doubt = super().change(old, new)
        if abs(gain) > _PLAIN * doubt:
            return gain, doubt
        return 0.0, _OWN_JITTER * unjudged_change(old, new, self._seed)[1]


class Wasserstein:
    """The sliced 2-Wasserstein distance to a `pool` of draws (Bonneel et al. 2015).

    Along one direction the best transport is to match draws in sorted order. The directions are the
    axes of `frame` and random ones in turn; or only the axes, for a family without correlations.
    """

    appetite = 8
    is_unbiased: ClassVar[bool] = False

    def __init__(self, pool: Floats, frame: Metric, only_axes: bool, seed: int) -> None:
        self._pool, self._frame, self._only_axes = frame.whiten(pool), frame, only_axes
        self._sorted, self._seed = np.sort(self._pool, axis=0), seed

    def variation(self, q: Family, positions: Floats, rng: np.random.Generator) -> Variation:
        (count, size), whitened = positions.shape, self._frame.whiten(positions)
        directions, goals = None, self._sorted
        if not self._only_axes and rng.uniform() < 0.5:
            directions = np.linalg.qr(rng.standard_normal((size, min(size, _MOST_DIRECTIONS))))[0]
            whitened, goals = whitened @ directions, np.sort(self._pool @ directions, axis=0)
        order = np.argsort(whitened, axis=0)
        ranked = np.take_along_axis(whitened, order, axis=0)
        gaps = goals[((np.arange(count) + 0.5) * len(goals) / count).astype(int)] - ranked
        rises = np.diff(ranked, axis=0, prepend=ranked[:1]) * (gaps + np.roll(gaps, 1, axis=0)) / 2
        moves, potentials = np.empty((2, *gaps.shape))
        np.put_along_axis(moves, order, gaps, axis=0)
        np.put_along_axis(potentials, order, np.cumsum(rises, axis=0), axis=0)
        moves = moves if directions is None else moves @ directions.T
        return Variation(positions, potentials.sum(axis=1), self._frame.colour_gradient(moves))

    def change(self, old: Family, new: Family) -> tuple[float, float]:
        return unjudged_change(old, new, self._seed)

    def prepared(self, q: Any) -> Any:
        return q
