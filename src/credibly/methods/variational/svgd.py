"""The method `"svgd"`: Stein variational gradient descent (Liu and Wang 2016)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from credibly.common.options import check_integer
from credibly.methods.method import Run
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.variational.approximation import Approximation, Fit
from credibly.methods.variational.beginning import first_normal, matching
from credibly.methods.variational.divergences import KL
from credibly.methods.variational.loop import optimise
from credibly.modeling.protocols import Differentiable
from credibly.results.compression import squared_distances

_FEWEST_PARTICLES, _MOST_BY_DEFAULT, _MOST_PARTICLES = 200, 1000, 5000
_FULL_RANK, _RANK = 64, 16
_START_DRAWS, _MOST_STEPS = 10_000, 300
_FIRST_RATE, _GROWTH = 0.1, 1.1
_STILL = 0.003  # the typical velocity, in standard deviations
_SMOOTHING = 0.15


def _velocities(particles: Floats, gradients: Floats) -> Floats:
    """Under the sum of a Gaussian kernel and a linear one.

    The Gaussian kernel alone loses the spread in many dimensions. The linear one holds the first
    two moments, exactly for a normal target (Liu and Wang 2018), if there are enough particles.
    """
    count, size = particles.shape
    centred = particles - particles.mean(axis=0)
    squares = squared_distances(centred, centred)
    width = max(np.median(squares[::4]), 1e-12)
    kernel = np.exp(-squares / width)
    if count >= 2 * size:  # its own gradient only pulls a particle to the mode (Ba et al. 2022)
        np.fill_diagonal(kernel, 0)
    mass = kernel.sum(axis=1, keepdims=True)
    local = (kernel @ (gradients - 2 / width * centred) + 2 / width * mass * centred) / count
    if count < 2 * size:
        return local * count / mass.mean()
    return 4 * local + gradients.mean(axis=0) + centred + centred @ (centred.T @ gradients) / count


@dataclass(frozen=True, kw_only=True)
class SVGD(Approximation):
    """Particles that follow the gradient and repel each other.

    Attributes:
        draws: The number of draws: the particles in turn, with a little noise if they are fewer.
        particles: By default twice the parameters, and from 200 to 1,000.
    """

    name: ClassVar[str] = "svgd"
    needs: ClassVar[type] = Differentiable

    particles: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.particles is not None:
            check_integer("particles", self.particles, 2, _MOST_PARTICLES)

    def _fit(self, target: Target, run: Run, rng: np.random.Generator) -> Fit:
        size = target.size
        count = int(self.particles or np.clip(2 * size, _FEWEST_PARTICLES, _MOST_BY_DEFAULT))
        run.progress("Finding a start")
        start = first_normal(target, size if size <= _FULL_RANK else _RANK, rng)
        divergence = KL(
            lambda positions, _: target.evaluate(positions), 1, int(rng.integers(2**63))
        )
        start = optimise(start, divergence, _START_DRAWS, rng, run.progress).q
        frame, particles = start.metric, start.draw(rng, count, paired=True)
        log_densities, gradients = target.evaluate(particles)
        if not (usable := np.isfinite(log_densities)).sum() > 1:
            return Fit(start, failure="The particles found no region with a finite density.")
        particles, gradients = particles[usable], gradients[usable]

        rate, before, remarks = _FIRST_RATE, np.zeros_like(particles), []
        for step in range(_MOST_STEPS):
            run.progress("Moving particles", step, _MOST_STEPS)
            velocities = _velocities(frame.whiten(particles), frame.whiten_gradient(gradients))
            if np.sqrt(np.mean(velocities**2)) < _STILL:
                break
            rate *= 0.5 if np.vdot(velocities, before) < 0 else _GROWTH
            moves, before = rate * velocities, velocities
            moved = particles + frame.colour(
                moves / np.maximum(1, 2 * np.abs(moves).max(axis=1, keepdims=True))
            )
            log_densities, new = target.evaluate(moved)
            usable = np.isfinite(log_densities)
            particles[usable], gradients[usable] = moved[usable], new[usable]
        else:
            remarks.append(f"The particles were still moving after {_MOST_STEPS} steps.")

        normal = matching(particles, size if len(particles) > size else 0)
        draws = rng.permutation(particles[np.arange(self.draws) % len(particles)])
        if self.draws > len(particles):  # which keeps the mean and the covariance (West 1993)
            jitter = _SMOOTHING * (normal.draw(rng, self.draws) - normal.mean)
            draws = normal.mean + np.sqrt(1 - _SMOOTHING**2) * (draws - normal.mean) + jitter
        return Fit(normal, draws, remarks=tuple(remarks))
