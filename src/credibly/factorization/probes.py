"""The predictions that a verdict examines, and what chains say about them.

Factors can be rotated without changing any rating, so only predictions can be compared.
"""

from typing import NamedTuple, Self

import numpy as np

from credibly.factorization.model import Model, Side
from credibly.factorization.moments import Codes
from credibly.factorization.predictive import Component
from credibly.methods.numerics import Floats
from credibly.trust.diagnostics import ess, halves

PROBES = 2000


class Probes(NamedTuple):
    """Random pairs. Half favour users and items by their ratings, as new ratings do."""

    users: Codes
    items: Codes

    @classmethod
    def draw(cls, model: Model, rng: np.random.Generator) -> Self:
        def codes(side: Side) -> Codes:
            active = rng.choice(len(side), PROBES // 2, p=side.activity / model.count)
            return np.r_[active, rng.integers(len(side) + 1, size=PROBES // 2)]

        return cls(codes(model.users), codes(model.items))

    def read(self, component: Component) -> Floats:
        """Means, then variances: of each pair's new rating, and last of the noise alone."""
        return np.column_stack([component.predict(*self), [0, component.noise_variance]])


class Estimate(NamedTuple):
    """For each probe, and last for the noise.

    Attributes:
        doubts: The standard errors of the mean, in sds, and of the log of the sd.
        r_hat: Of a new rating: its sd over all chains, against that within half a chain.
        memory: The share of the expected rating's variance that lies between half chains.
        by_chain: The `mean` and the `sd` that each chain gives alone.
    """

    mean: Floats
    sd: Floats
    doubts: Floats
    r_hat: Floats
    memory: Floats
    by_chain: Floats

    @classmethod
    def of(cls, readings: list[list[Floats]]) -> Self:
        """From what `Probes.read` gave for each draw of each chain."""
        centres, spreads = whole = np.transpose(readings, (2, 3, 0, 1))
        alone = centres.mean(axis=2), np.sqrt(centres.var(axis=2) + spreads.mean(axis=2))
        means, variances = map(halves, whole)
        mean = means.mean(axis=(1, 2))
        deviations = means - mean[:, None, None]
        squares = deviations**2 + variances
        variance = squares.mean(axis=(1, 2))
        doubts = (
            _standard_error(deviations) / variance**0.5,
            _standard_error(squares) / variance / 2,
        )
        between = means.mean(axis=2).var(axis=1, ddof=1)
        within = means.var(axis=2, ddof=1).mean(axis=1)
        r_hat = np.sqrt(variance / (means.var(axis=2) + variances.mean(axis=2)).mean(axis=1))
        memory = np.nan_to_num(between / (between + within))
        return cls(
            mean, variance**0.5, np.array(doubts), r_hat, memory, np.stack(alone).transpose(2, 0, 1)
        )

    def errors(self, reading: Floats) -> Floats:
        """Of the means and the sds in `reading`, as the verdict measures them."""
        return _errors(reading, self.mean, self.sd)

    def errors_by_chain(self, reading: Floats) -> list[Floats]:
        return [_errors(reading, mean, sd) for mean, sd in self.by_chain]


def _errors(reading: Floats, mean: Floats, sd: Floats) -> Floats:
    return np.abs([(reading[0] - mean) / sd, np.log(reading[1] ** 0.5 / sd)])


def _standard_error(split: Floats) -> Floats:
    """Short chains can seem antithetic by chance, so no draw counts for more than one."""
    return split.std(axis=(1, 2)) / np.sqrt(np.fmin(ess(split), split[0].size))
