"""Given the items, each user's traits are a small linear regression, and the other way round."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import coo_array, csr_array

from credibly.factorization.batched import cholesky, solve_lower
from credibly.factorization.moments import (
    Codes,
    as_partner,
    blocks,
    packed_size,
    places,
    product_moments,
)
from credibly.factorization.priors import Gamma, NormalWishart, Population
from credibly.methods.numerics import Floats

Mapper = Callable[..., Iterable[Any]]
"""`map`, or that of a pool of threads."""
Block = tuple[slice, coo_array, coo_array]


class Cells(NamedTuple):
    """The number of ratings in each cell, their sum there, and the sum of all their squares."""

    counts: csr_array
    totals: csr_array
    squares: float

    @classmethod
    def of(cls, rows: Codes, columns: Codes, values: Floats) -> Self:
        at = rows.astype(np.int32), columns.astype(np.int32)
        squares = float(np.square(values).sum())
        return cls(csr_array((np.ones(len(values)), at)), csr_array((values, at)), squares)

    def transposed(self) -> "Cells":
        return Cells(self.counts.T.tocsr(), self.totals.T.tocsr(), self.squares)

    def block(self, rows: slice) -> Block:
        """Sorted by column: a product then reads in order, and writes to rows that are cached."""
        return rows, self.counts[rows].tocsc().tocoo(), self.totals[rows].tocsc().tocoo()


class Normals(NamedTuple):
    """The conditional distributions of some rows' traits, with the row as the last axis.

    Attributes:
        lower: The Cholesky factors of the precisions.
        whitened: The means, times the transposes of those.
    """

    rows: slice
    lower: Floats
    whitened: Floats


Summary = Callable[[int], Callable[[Normals], Floats]]
"""From a side's number of rows to what packs their normals: whole, or as one draw."""


class Update(NamedTuple):
    moments: Floats
    squared_error: float
    """Its expectation, summed over all ratings."""
    entropy: float
    """Of the conditional distributions."""


class State(NamedTuple):
    """All that a sweep needs. `items` are packed moments."""

    items: Floats
    user_population: Population
    item_population: Population
    noise_precision: float


class Sweep(NamedTuple):
    """The packed moments of all traits, and the distribution of the rest given those."""

    users: Floats
    items: Floats
    user_populations: NormalWishart
    item_populations: NormalWishart
    noise: Gamma
    entropy: float


class Side:
    """The users or the items, as the rows of cells whose columns are their partners."""

    def __init__(self, cells: Cells, size: int, mapper: Mapper) -> None:
        self.size, self._squares = size, cells.squares
        self.activity: Floats = cells.counts.sum(axis=1)
        logs = np.log(self.activity)
        self.covariates = np.column_stack([np.ones(len(logs)), logs - logs.mean()])
        # One with no rating is like the least active: the slope says nothing beyond them.
        self.newcomer = self.covariates[logs.argmin()]
        self.prior = NormalWishart.prior(self.covariates.shape[1], size)
        self._blocks = list(map(cells.block, blocks(len(logs), size)))
        self._map = mapper if len(self._blocks) > 1 else map

    def __len__(self) -> int:
        return len(self.activity)

    def update(
        self, partners: Floats, population: Population, noise_precision: float, summary: Summary
    ) -> Update:
        """Regress each row's ratings on the packed moments of its partners."""
        size, order = self.size, as_partner(self.size)
        partner_places = places(size)[np.ix_(order, order)]
        partners, summarise = np.ascontiguousarray(partners), summary(len(self))
        # A partner's factors and 1 are the predictors, and its bias, now last, is an offset.
        predictors = partners.take(places(size)[-1, order], axis=1)
        moments = np.empty((len(self), packed_size(size)))

        def regress(block: Block) -> tuple[float, float]:
            rows, counts, totals = block
            sums, products = counts @ partners, totals @ predictors
            by_entry = np.multiply(noise_precision, sums.T, order="C")
            precisions = by_entry[partner_places[:-1, :-1]]
            precisions += population.precision[..., None]
            pull = population.precision @ (self.covariates[rows] @ population.coefficients).T
            pull += noise_precision * products.T[:-1] - by_entry[partner_places[-1, :-1]]
            lower = cholesky(precisions)
            moments[rows] = found = summarise(Normals(rows, lower, solve_lower(lower, pull)))
            error = product_moments(moments[rows], sums).sum()
            error -= 2 * np.einsum("rk,rk->", products, found[:, -size - 1 :])
            return error, np.log(np.diagonal(lower)).sum()

        error, log_roots = np.sum(list(self._map(regress, self._blocks)), axis=0)
        entropy = len(self) * size * np.log(2 * np.pi * math.e) / 2 - log_roots
        return Update(moments, self._squares + error, entropy)


class Model:
    """Standardised ratings, by user and by item, and the sweep that both methods share."""

    def __init__(self, cells: Cells, rank: int, mapper: Mapper = map) -> None:
        self.size = rank + 1
        self.users = Side(cells, self.size, mapper)
        self.items = Side(cells.transposed(), self.size, mapper)
        self.count, self.noise_prior = round(self.users.activity.sum()), Gamma()

    def sweep(self, state: State, summary: Summary) -> Sweep:
        precision = state.noise_precision
        users = self.users.update(state.items, state.user_population, precision, summary)
        items = self.items.update(users.moments, state.item_population, precision, summary)
        return Sweep(
            users.moments,
            items.moments,
            self.users.prior.given(self.users.covariates, users.moments),
            self.items.prior.given(self.items.covariates, items.moments),
            self.noise_prior.given(self.count, items.squared_error),
            users.entropy + items.entropy,
        )
