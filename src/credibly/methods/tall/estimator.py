"""The difference estimator of the log likelihood (Quiroz, Kohn, Villani and Tran 2019).

Each row's Taylor polynomial at the mode is its control variate. The polynomials sum to one
quadratic, so a batch has to estimate only the remainders, which shrink as the data grow.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from credibly.errors import InputError
from credibly.methods.numerics import Floats, Stage, collector_paused, stream
from credibly.methods.tall.anchor import Summed, rough_peak, secants, shape_at, summit
from credibly.methods.tall.table import Rows, Table
from credibly.methods.tall.taylor import PROBES, Taylor, remainders
from credibly.methods.target import Target
from credibly.methods.variational import curvature
from credibly.methods.variational.normal import Normal
from credibly.methods.variational.peak import DENSE_SIZE
from credibly.modeling.rowwise import Rowwise

_MOST_HEAVY, _ROWS_PER_HEAVY = 2**16, 8
_LEAST_SHARE = 0.1  # of a batch, for the heavy rows and for the others
_ROUNDS, _LEAST_RISE = 4, 0.1
_NEAR = 1.5  # the distance from the anchor to the mode, in standard deviations
_MOST_MISFIT = 2.0  # the ratio of the density's fall to a normal's
_MORE_PROBES, _NEGLIGIBLE_VARIANCE = 32, 1.0
_LARGEST = 1e100


class Quadratic(NamedTuple):
    """The Taylor polynomial of the log likelihood of all rows."""

    anchor: Floats
    level: float
    slope: Floats
    hessian: Floats

    def __call__(self, offsets: Any) -> Any:
        return self.level + (offsets * (self.slope + offsets @ self.hessian / 2)).sum(axis=-1)

    def remainders(self, rows: Callable[[Any], Any], offset: Any) -> Any:
        return remainders(rows, self.anchor, offset)


class Survey(NamedTuple):
    """What one pass over all rows finds at some positions.

    Attributes:
        log_densities: Exact ones.
        heavy: The rows with the largest remainders, the largest first.
        sizes: The root mean square of each of those.
        rest: The sum of the mean squares of the others.
    """

    log_densities: Floats
    heavy: Rows
    sizes: Floats
    rest: float


class Estimator:
    """The control variate, and how to draw batches for the remainders.

    Attributes:
        normal: Laplace's approximation.
        top: The log density at its mean.
        variance: That of the estimate from a single row, near the posterior.
    """

    normal: Normal

    def __init__(self, model: Rowwise, rng: np.random.Generator) -> None:
        if model.layout.size > DENSE_SIZE:
            raise InputError(
                f"The model has {model.layout.size:,} parameters, and a tall-data method takes at "
                f'most {DENSE_SIZE:,}. Use "nuts", or "vi" with batch_size.'
            )
        self.table = table = Table(model)
        with collector_paused():
            _ = table.prior.evaluator  # it compiles in the background
        self.taylor, self.exact = Taylor(table), Summed(table)
        rough = rough_peak(table, rng)
        self._expand(rough)
        probes = self.normal.draw(rng, PROBES)
        found = self.survey(probes)
        self.variance = max(self._allocate(found), self._variance_elsewhere(rng))
        if not self._falls_as_normal(probes, found.log_densities):
            anchor = self.quadratic.anchor
            self.normal = Normal(anchor, shape_at(self.exact, anchor, rough.metric))
        elif self.variance < _NEGLIGIBLE_VARIANCE:
            return
        # A row may matter only in the tails, so these probes go there.
        wide = self.normal.widened(1 + 1 / np.sqrt(table.size))
        self._allocate(self.survey(wide.draw(rng, _MORE_PROBES)))
        self.variance = self._variance_elsewhere(rng)

    def _expand(self, normal: Normal) -> None:
        table, position, frame = self.table, normal.mean, normal.metric
        for _ in range(_ROUNDS):
            (sums,), hessian = table.slopes(position[None]), self.taylor.hessian(position)
            if not np.isfinite([*sums, hessian.sum()]).all():
                raise InputError(
                    "The log likelihood has no finite second derivative at the mode. Make the "
                    'unused branch of any jnp.where safe, declare any limit, or use "nuts".'
                )
            self.quadratic = Quadratic(position, sums[0], sums[1:], hessian)
            metric = curvature.dense(self._product, frame)[0]
            (level,), (gradient,) = table.prior.evaluate(position[None])
            self.normal, self.top = Normal(position, metric), level + sums[0]
            step = metric.whiten_gradient(gradient + sums[1:])
            if np.linalg.norm(step) < _NEAR:
                self.normal = Normal(position + metric.colour(step), metric)
                self.top += step @ step / 2
                return
            position, higher = summit(self.exact, position, metric)
            if higher < self.top + _LEAST_RISE:
                return
            frame = metric

    def survey(self, positions: Floats) -> Survey:
        table, quadratic = self.table, self.quadratic
        offsets, most = (
            positions - quadratic.anchor,
            min(_MOST_HEAVY, table.count // _ROWS_PER_HEAVY),
        )
        levels = table.prior.log_densities(positions) + quadratic(offsets)
        heavy, squares, rest, done = np.zeros(0, np.intp), np.zeros(0), 0.0, 0
        for sums, more in self.taylor.remainders(quadratic.anchor, offsets):
            levels += sums
            heavy = np.append(heavy, np.arange(done, done := done + len(more)))
            squares = np.append(squares, np.fmin(more, _LARGEST))
            if len(heavy) > 2 * most or done == table.count:
                light, kept = np.split(np.argpartition(squares, -most - 1), [len(squares) - most])
                heavy, squares, rest = heavy[kept], squares[kept], rest + squares[light].sum()
        order = np.lexsort((heavy, -squares))
        levels = np.where(np.isfinite(levels), levels, -np.inf)
        return Survey(levels, heavy[order], np.sqrt(squares[order]), rest)

    def _product(self, rows: Floats) -> Floats:
        anchor, _, _, hessian = self.quadratic
        return secants(self.table.prior, anchor, rows) - rows @ hessian

    def _falls_as_normal(self, probes: Floats, log_densities: Floats) -> bool:
        """It does not if the rows have kinks, to which the Hessian is blind."""
        expected = -self.normal.log_volume - self.normal.log_density(probes)
        ratio = np.median((self.top - log_densities) / expected)
        return bool(1 / _MOST_MISFIT < ratio < _MOST_MISFIT)

    def _allocate(self, found: Survey) -> float:
        """Sets each row's chance, and gives the variance that the survey's probes would have."""
        self.heavy = found.heavy
        self._is_heavy = np.zeros(self.table.count, bool)
        self._is_heavy[self.heavy] = True
        # A few probes may understate a row, so none gets much less than its even chance.
        sizes = found.sizes + _LEAST_SHARE * found.sizes.sum() / max(len(self.heavy), 1) + 1e-300
        self._chances = sizes / sizes.sum()
        self._cumulative = np.cumsum(self._chances)
        noises = sizes.sum(), np.sqrt(self.table.count * found.rest)
        share = np.clip(noises[0] / sum(noises), _LEAST_SHARE, 1 - _LEAST_SHARE)
        self._share = share if len(self.heavy) else 0.0
        return float(sum(noises) ** 2)

    def _variance_elsewhere(self, rng: np.random.Generator) -> float:
        """At new probes, since those that chose the heavy rows flatter the choice."""
        rows, weights = self.batches(rng, self.table.chunk, 1)
        anchor = self.quadratic.anchor
        offsets = self.normal.draw(rng, _MORE_PROBES) - anchor
        ((_, squares),) = self.taylor.remainders(anchor, offsets, rows[:, 0])
        return float(np.mean(weights[:, 0] ** 2 * np.fmin(squares, _LARGEST)))

    def batches(self, rng: np.random.Generator, count: int, size: int) -> tuple[Rows, Floats]:
        """Rows `(count, size)`, and weights under which each batch's sum is unbiased.

        Heavy rows are drawn in proportion to their remainders, so that rare ones are not missed.
        """
        if size >= self.table.count:
            return np.tile(np.arange(size), (count, 1)), np.ones((count, size))
        rows = rng.integers(self.table.count, size=(count, size))
        weights = ~self._is_heavy[rows] * (self.table.count / (1 - self._share))
        marks = rng.random((count, size))
        chosen = marks < self._share
        ranks = np.searchsorted(self._cumulative[:-1], marks[chosen] / self._share)
        rows[chosen], weights[chosen] = self.heavy[ranks], 1 / (self._share * self._chances[ranks])
        return rows, weights / size


_estimators: WeakKeyDictionary[Target, Estimator] = WeakKeyDictionary()


def estimator_for(target: Target, seed: int) -> Estimator:
    """One for each fit, which its method and its check share."""
    if target not in _estimators:
        assert isinstance(target.model, Rowwise)
        _estimators[target] = Estimator(target.model, stream(seed, Stage.FITTING))
    return _estimators[target]
