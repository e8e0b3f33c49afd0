"""The loop of the sequential samplers: weigh, resample, move, by the step of `feynman_kac`.

It runs several populations side by side that never exchange a particle. Their disagreement then
measures the error of anything that they estimate, whatever the moves.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from credibly.errors import InputError
from credibly.methods.feynman_kac import reweighed
from credibly.methods.numerics import Floats
from credibly.methods.weights import effective_size, resampled

Particles = TypeVar("Particles")


class Flow(Protocol[Particles]):
    """A sequence of distributions. Particles lie in one row, a population after another."""

    def weigh(self, particles: Particles) -> Floats | None:
        """The log weights that lead to the next distribution; `None` after the last."""

    def move(self, particles: Particles, weights: Floats, parents: NDArray[np.intp]) -> Particles:
        """Equally weighted offspring of `parents`, in their order. `weights` sum to 1."""


class Passage(NamedTuple):
    """What is left after a distribution.

    Attributes:
        log_evidences: Each population's log ratio of the last normalising constant to the first.
            It is `-inf` for one that died out, which goes on with the others' particles.
        least_effective: The lowest share of effective particles at any step.
    """

    particles: Any
    log_evidences: Floats
    least_effective: float

    @classmethod
    def of(cls, particles: Any, populations: int) -> "Passage":
        """Before the first step."""
        return cls(particles, np.zeros(populations), 1.0)


def propagate(
    flow: Flow[Particles], passage: Passage, parents: int, rng: np.random.Generator
) -> Iterator[Passage]:
    """The passage after each further step, at which each population picks so many `parents`.

    A weight that is NaN counts as 0.
    """
    particles, log_evidences, least = passage
    populations = len(log_evidences)
    while (found := flow.weigh(particles)) is not None:
        increments = found.reshape(populations, -1)
        count = increments.shape[1]
        # Resampling at every step leaves the old weights equal.
        step = reweighed(-np.log(count), increments)
        if not (alive := step.log_gain > -np.inf).any():
            raise InputError(
                f"The density is 0 or NaN at every one of {found.size:,} particles. Declare any "
                "hard limit as a support, and look for an observation that the model rules out."
            )
        log_evidences = log_evidences + step.log_gain
        pooled = (softmax(step.log_gain)[:, None] * step.weights).ravel()
        least = min(least, effective_size(pooled) / len(pooled))
        chosen = [
            n * count + resampled(row, parents, rng)
            if alive[n]
            else resampled(pooled, parents, rng)
            for n, row in enumerate(step.weights)
        ]
        particles = flow.move(particles, pooled, np.sort(chosen, axis=1).ravel())
        passage = Passage(particles, log_evidences, least)
        yield passage


def pooled_evidence(log_evidences: Floats) -> tuple[float, float]:
    """The log of the populations' mean evidence, and its standard error by the jackknife."""
    count, shares = len(log_evidences), softmax(log_evidences)
    without = np.log(np.maximum(1 - shares, np.finfo(float).eps))
    error = np.sqrt((count - 1) * without.var())
    return float(logsumexp(log_evidences) - np.log(count)), float(error)
