"""The Gibbs sampler of Salakhutdinov and Mnih (2008), with biases and a learned noise level."""

from collections.abc import Callable

import numpy as np

from credibly.factorization.batched import cholesky, solve_transposed
from credibly.factorization.model import Model, Normals, State, Sweep
from credibly.factorization.moments import blocks, covariances_of, means_of, pack
from credibly.factorization.predictive import Component, Traits
from credibly.methods.numerics import Floats


class Chain:
    """It starts from a draw of `fit`, a sweep of coordinate ascent."""

    def __init__(self, model: Model, rng: np.random.Generator, fit: Sweep) -> None:
        self.model, self.rng = model, rng
        items = means_of(fit.items).T.copy()
        normals = rng.standard_normal(items.shape)
        for rows in blocks(len(model.items), model.size):
            lower = cholesky(covariances_of(fit.items[rows]))
            items[:, rows] += np.einsum("ikr,kr->ir", lower, normals[:, rows])
        self._complete(fit._replace(items=pack(items)))

    def step(self) -> Component:
        sweep = self.model.sweep(self.state, self._drawn)
        self._complete(sweep)
        _, users, items, precision = self.state
        return Component(
            Traits.drawn(sweep.users, users.newcomer(self.model.users.newcomer)),
            Traits.drawn(sweep.items, items.newcomer(self.model.items.newcomer)),
            1 / precision,
        )

    def _complete(self, sweep: Sweep) -> None:
        populations = sweep.user_populations.draw(self.rng), sweep.item_populations.draw(self.rng)
        self.state = State(sweep.items, *populations, sweep.noise.draw(self.rng))

    def _drawn(self, rows: int) -> Callable[[Normals], Floats]:
        """Drawing for all blocks beforehand keeps their order, and so threads, from mattering."""
        normals = self.rng.standard_normal((self.model.size, rows))
        return lambda found: pack(
            solve_transposed(found.lower, found.whitened + normals[:, found.rows])
        )
