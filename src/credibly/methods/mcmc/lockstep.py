"""Move many chains at once, with one step size and one number of steps, as accelerators like."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from credibly.compiler.narrow import narrowed
from credibly.methods.mcmc import short
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.hamiltonian import leapfrog
from credibly.methods.mcmc.kernel import DIVERGENCE, Point
from credibly.methods.mcmc.metric import MAX_RANK, Floats, Metric
from credibly.methods.mcmc.metric_fit import fit_metric
from credibly.methods.mcmc.program import STATISTICS, Segment, Tuning
from credibly.methods.spread.resident import Resident
from credibly.methods.spread.team import current_team
from credibly.methods.target import Target
from credibly.modeling.tracing import tracing

_GOLDEN = (np.sqrt(5) - 1) / 2
_MOST_FITTED_DRAWS = 4000


class Swarm(NamedTuple):
    """One row for each chain. The gradients are whitened."""

    positions: Floats
    gradients: Floats
    log_densities: Floats


class Flight(NamedTuple):
    """One transition: where the chains are after it, what was proposed, and with what momenta."""

    swarm: Swarm
    proposals: Floats
    momenta: Floats
    statistics: Floats


def _integrate(
    bind: Any, data: Any, metric: Metric, rows: jax.Array, step_size: jax.Array, steps: jax.Array
) -> tuple[jax.Array]:
    """From each chain's position, gradient and momentum to the same at the end, and its density."""
    model = bind(data)

    def one(origin: jax.Array, gradient: jax.Array, momentum: jax.Array) -> jax.Array:
        frame: Any = metric

        def target(whitened: jax.Array) -> tuple[jax.Array, jax.Array]:
            log_density, gradient = model(origin + frame.colour(whitened))
            return log_density, frame.whiten_gradient(gradient)

        start = Point(jax.numpy.zeros_like(origin), gradient, jax.numpy.float64(0))
        end, momentum = leapfrog(target, start, momentum, step_size, steps)
        parts = origin + frame.colour(end.position), end.gradient, momentum, end.log_density[None]
        return jax.numpy.concatenate(parts)

    return (jax.vmap(one)(*rows),)


def _padded(metric: Metric) -> Metric:
    """In shapes that do not depend on its rank."""
    spare = min(len(metric.scale), MAX_RANK) - len(metric.basis)
    basis = np.pad(metric.basis, ((0, spare), (0, 0)))
    return Metric(metric.scale, basis, np.pad(metric.stretch, (0, spare), constant_values=1))


def shares(rng: np.random.Generator) -> Iterator[float]:
    """Of the longest trajectory: each is uniform, and any few together are spread evenly."""
    share = rng.uniform()
    while True:
        yield 1 - (share := (share + _GOLDEN) % 1)


def _kinetic(momenta: Floats) -> Floats:
    return np.einsum("ij,ij->i", momenta, momenta) / 2


class Lockstep:
    """The device integrates; the host accepts or rejects, always in float64.

    Attributes:
        single: A program of one chain, for the starts and the search for other modes.
    """

    rows, max_effort = 8, 1023

    def __init__(self, target: Target, chains: int, precision: str) -> None:
        self.target, graph = target, target.gradient
        if precision == "float32":
            with tracing():
                graph = narrowed(graph)
        self._team = current_team()
        self._each = -(-chains // self._team.devices)
        metric = _padded(Metric.diagonal(np.ones(target.size)))
        self._compiled = Resident(
            ("lockstep", graph.structure, self._each),
            partial(_integrate, graph.bind),
            graph.data,
            (metric, np.zeros((3, self._each, target.size)), np.float64(0), np.int64(1)),
            level=2,
        )
        self.single = short.program_for(target)

    def evaluate(self, positions: Floats) -> tuple[Floats, Floats]:
        return self.single.evaluate(positions)

    def refit(self, segment: Segment, metric: Metric, step_sizes: Floats) -> tuple[Metric, Floats]:
        every = -(-segment.positions[..., 0].size // _MOST_FITTED_DRAWS)
        positions, gradients = (array[:, ::-every] for array in segment[:2])
        return fit_metric(positions, gradients, metric, self.target.work), step_sizes

    def _integrated(
        self, metric: Metric, rows: Any, step_size: float, steps: int
    ) -> tuple[Swarm, Floats]:
        metric, stride = _padded(metric), (np.float64(step_size), np.int64(steps))

        def on_device(block: Floats) -> Floats:
            full = block.swapaxes(0, 1).take(np.arange(self._each), axis=1, mode="clip")
            return self._compiled(metric, full, *stride)[: len(block)]

        def on_own_devices(own: Floats) -> Floats:
            blocks = np.split(own, range(self._each, len(own), self._each))
            return np.concatenate(self._team.map(on_device, blocks))

        found = self._team.divided(on_own_devices, np.stack(rows, axis=1), 3 * self.target.size + 1)
        self.target.evaluations += steps * len(found)
        positions, gradients, momenta = np.split(found[:, :-1], 3, axis=1)
        return Swarm(positions, gradients, found[:, -1]), momenta

    def swarm_at(self, positions: Floats, metric: Metric) -> Swarm:
        zeros = np.zeros_like(positions)
        return self._integrated(metric, (positions, zeros, zeros), 0.0, 1)[0]

    def fly(
        self, swarm: Swarm, metric: Metric, step_size: float, steps: int, rng: np.random.Generator
    ) -> Flight:
        momenta = rng.standard_normal(swarm.positions.shape)
        end, last_momenta = self._integrated(metric, (*swarm[:2], momenta), step_size, steps)
        energies = _kinetic(momenta) - swarm.log_densities
        log_ratios = energies + end.log_densities - _kinetic(last_momenta)
        chances = np.where(log_ratios < np.inf, np.exp(np.minimum(log_ratios, 0)), 0)
        accepted = rng.uniform(size=len(chances)) < chances
        swarm = Swarm(
            *(np.where(accepted, new.T, old.T).T for new, old in zip(end, swarm, strict=True))
        )
        recorded = (
            swarm.log_densities,
            step_size,
            chances,
            steps,
            ~(log_ratios > -DIVERGENCE),
            energies,
        )
        return Flight(
            swarm, end.positions, last_momenta, np.column_stack(np.broadcast_arrays(*recorded))
        )


def segment_of(flights: list[Flight], metric: Metric) -> Segment:
    positions, gradients, _ = (
        np.stack(x, axis=1) for x in zip(*(f.swarm for f in flights), strict=True)
    )
    statistics = np.stack([flight.statistics for flight in flights], axis=1)
    assert statistics.shape[-1] == len(STATISTICS)
    return Segment(positions, metric.colour_gradient(gradients), statistics)


class LockstepCrew(Crew):
    """A trajectory has up to `least_effort` steps."""

    program: Any

    def run(
        self,
        name: tuple[int, ...],
        positions: Floats,
        metric: Metric,
        step_sizes: Floats,
        tuning: Tuning,
        count: int,
        levels: Floats | None = None,
    ) -> Segment:
        rng, swarm, flights = self.rng(*name), self.program.swarm_at(positions, metric), []
        for _, share in zip(range(count), shares(rng), strict=False):
            steps = int(np.ceil(share * tuning.least_effort))
            flights.append(self.program.fly(swarm, metric, step_sizes[0], steps, rng))
            swarm = flights[-1].swarm
        return segment_of(flights, metric)
