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
from credibly.factorization.priors import Population
from credibly.methods.numerics import Floats, Stage, stream

_FIRST_VARIANCE, _FIRST_SWEEPS, _MOST_SWEEPS = 0.25, 20, 1000
_LEAST_GAIN = 2e-5  # of the ELBO in one sweep, in nats a rating


class Optimum(NamedTuple):
    sweep: Sweep
    sweeps: int
    has_converged: bool


def optimise(model: Model, seed: int, progress: Progress) -> Optimum:
    sweeps, highest = ascend(model, start(model, stream(seed, Stage.START), progress)), -np.inf
    for count, sweep in enumerate(sweeps, 1):
        progress(f"Fitting, sweep {count}")
        previous, highest = highest, elbo(model, sweep)
        has_converged = bool(highest - previous < _LEAST_GAIN * model.count)
        if has_converged or count == _MOST_SWEEPS:
            break
    return Optimum(sweep, count, has_converged)


def start(model: Model, rng: np.random.Generator, progress: Progress) -> Sweep:
    """From random items, some sweeps under wide priors and little noise.

    Priors that were learned at once would shrink away factors that had yet to find their signal.
    """
    wide = Population(model.users.prior.coefficients, np.eye(model.size) / _FIRST_VARIANCE)
    items = pack(rng.normal(0, _FIRST_VARIANCE**0.5, (model.size, len(model.items))))
    for done in range(_FIRST_SWEEPS):
        progress("Starting", done, _FIRST_SWEEPS)
        sweep = model.sweep(State(items, wide, wide, 1 / _FIRST_VARIANCE), _whole)
        items = sweep.items
    return sweep


def ascend(model: Model, sweep: Sweep) -> Iterator[Sweep]:
    while True:
        populations = sweep.user_populations.expected(), sweep.item_populations.expected()
        sweep = model.sweep(State(sweep.items, *populations, sweep.noise.expected()), _whole)
        yield sweep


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
