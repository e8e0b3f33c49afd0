"""Mean-field variational Bayes by coordinate ascent (Lim and Teh 2007), with learned priors.

Each user and each item has a normal with a full covariance. They, the two populations and the
noise are independent of one another.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from credibly.common.progress import Progress
from credibly.factorization.batched import inverse, solve_transposed
from credibly.factorization.model import Model, Normals, State, Sweep
from credibly.factorization.moments import pack
from credibly.factorization.predictive import Component, Traits
from credibly.methods.numerics import Floats, Stage, stream

_MOST_SWEEPS = 1000
_LEAST_GAIN = 2e-5  # of the ELBO in one sweep, in nats a rating


class Optimum(NamedTuple):
    sweep: Sweep
    sweeps: int
    has_converged: bool


def optimise(model: Model, seed: int, progress: Progress) -> Optimum:
    highest = -np.inf
    for count, sweep in enumerate(ascend(model, stream(seed, Stage.START)), 1):
        progress(f"Fitting, sweep {count}")
        previous, highest = highest, elbo(model, sweep)
        has_converged = bool(highest - previous < _LEAST_GAIN * model.count)
        if has_converged or count == _MOST_SWEEPS:
            break
    return Optimum(sweep, count, has_converged)


def ascend(model: Model, rng: np.random.Generator) -> Iterator[Sweep]:
    state = model.start(rng, _whole)
    while True:
        yield (sweep := model.sweep(state, _whole))
        populations = sweep.user_populations.expected(), sweep.item_populations.expected()
        state = State(sweep.items, *populations, sweep.noise.expected())


def elbo(model: Model, sweep: Sweep) -> float:
    """A conjugate factor that is at its optimum adds only the change in its log normaliser."""
    users = sweep.user_populations.log_normaliser - model.users.prior.log_normaliser
    items = sweep.item_populations.log_normaliser - model.items.prior.log_normaliser
    noise = sweep.noise.log_normaliser - model.noise_prior.log_normaliser
    return users + items + noise + sweep.entropy


def component(model: Model, sweep: Sweep) -> Component:
    return Component(
        Traits.uncertain(sweep.users, sweep.user_populations.newcomer(model.users.newcomer)),
        Traits.uncertain(sweep.items, sweep.item_populations.newcomer(model.items.newcomer)),
        sweep.noise.noise_variance,
    )


def _whole(_: int) -> Callable[[Normals], Floats]:
    return lambda found: pack(solve_transposed(found.lower, found.whitened), inverse(found.lower))
