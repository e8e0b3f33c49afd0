"""The mean and variance of new ratings. A draw and a variational fit are both a `Component`."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from credibly.factorization.moments import Codes, blocks, means_of, pack, product_moments
from credibly.methods.numerics import Floats


class Traits(NamedTuple):
    """Of every user or every item, and in one more row of a newcomer.

    Attributes:
        points: The first rows, which a draw fixes.
        moments: The others, packed: in a draw only the newcomer, and in a variational fit all.
    """

    points: Floats
    moments: Floats

    @classmethod
    def drawn(cls, moments: Floats, newcomer: Floats) -> Self:
        """Single precision halves the memory, and is far finer than the Monte Carlo error."""
        return cls(means_of(moments).astype(np.float32), newcomer)

    @classmethod
    def uncertain(cls, moments: Floats, newcomer: Floats) -> Self:
        return cls(means_of(moments)[:0].astype(np.float32), np.vstack([moments, newcomer]))

    def means(self, codes: Codes) -> Floats:
        fixed = len(self.points)
        if not fixed:
            return means_of(self.moments)[codes]
        means = self.points.take(codes, axis=0, mode="clip").astype(np.float64)
        means[codes >= fixed] = means_of(self.moments)[codes[codes >= fixed] - fixed]
        return means

    def packed(self, codes: Codes) -> Floats:
        packed, is_fixed = np.empty((len(codes), self.moments.shape[1])), codes < len(self.points)
        packed[is_fixed] = pack(self.points[codes[is_fixed]].T.astype(np.float64))
        packed[~is_fixed] = self.moments[codes[~is_fixed] - len(self.points)]
        return packed


class Component(NamedTuple):
    """Users, items and noise that are independent of one another."""

    users: Traits
    items: Traits
    noise_variance: float

    def means(self, users: Codes, items: Codes) -> Floats:
        """One user may stand for all."""
        left, right = self.users.means(users), self.items.means(items)
        return np.einsum("pk,pk->p", left[:, :-1], right[:, :-1]) + left[:, -1] + right[:, -1]

    def predict(self, users: Codes, items: Codes) -> tuple[Floats, Floats]:
        """The mean and the variance of a new rating for each pair."""
        means, variances = self.means(users, items), np.full(len(users), self.noise_variance)
        is_uncertain = (users >= len(self.users.points)) | (items >= len(self.items.points))
        uncertain = np.flatnonzero(is_uncertain)
        for block in blocks(len(uncertain), self.users.points.shape[1]):
            these = uncertain[block]
            left, right = self.users.packed(users[these]), self.items.packed(items[these])
            variances[these] += product_moments(left, right) - means[these] ** 2
        return means, variances


def predict(components: Sequence[Component], users: Codes, items: Codes) -> tuple[Floats, Floats]:
    """The mean and sd under an equal mixture."""
    first, second = np.zeros((2, len(users)))
    for block in blocks(len(users), components[0].users.points.shape[1], order=1):
        for component in components:
            means, variances = component.predict(users[block], items[block])
            first[block] += means / len(components)
            second[block] += (variances + means**2) / len(components)
    return first, np.sqrt(second - first**2)
