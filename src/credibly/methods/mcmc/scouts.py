"""Look for modes that the chains missed, from many dispersed starts.

Scouts are short chains. One that reaches a high density and stays away from the draws is then
tuned as a chain of its own, which gives the volume of its mode, and so the mass.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from credibly.methods.mcmc.crew import Crew, Stage
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.mcmc.program import Segment, Tuning
from credibly.methods.mcmc.warmup import Chains, adapt_metric

_RADII = (2.0, 2.0, 5.0, 10.0)  # around the model's centre, in free coordinates
_SPREADS = (5.0, 10.0, 20.0, 50.0)  # around the draws, in their standard deviations
_STEPS, _EFFORT, _GAIN, _ACCEPT = 15, 7, 2.5, 0.6
_ROUNDS = 2
_MOST_FOLLOWED = 3
_WORK_OF_ALL, _MOST_WAVES = 20_000, 6  # a cheap gradient affords more waves of 16 scouts


class Found(NamedTuple):
    log_odds: float
    positions: Floats


class _Region:
    """The part of the space that some draws cover."""

    def __init__(self, positions: Floats, metric: Metric) -> None:
        self._metric, self.centre = metric, np.median(positions, axis=0)
        self._low, self._high = positions.min(axis=0), positions.max(axis=0)
        self._radius = self._distance(positions).max()

    def _distance(self, positions: Floats) -> Floats:
        return np.linalg.norm(self._metric.whiten(positions - self.centre), axis=-1)

    def reached_by(self, positions: Floats) -> np.ndarray:
        """For draws `(chain, draw, size)`, whether each chain came here."""
        margin = (self._high - self._low) / 4
        inside = ((positions >= self._low - margin) & (positions <= self._high + margin)).all(-1)
        return (inside & (self._distance(positions) <= self._radius)).any(axis=-1)


def _starts(crew: Crew, home: _Region, visited: Floats) -> Floats:
    rng, centre = crew.rng(Stage.SEARCH), crew.program.target.model.centre()
    spread = visited.std(axis=0)
    waves = int(np.clip(_WORK_OF_ALL / crew.program.work, 1, _MOST_WAVES))
    starts = [2 * centre - home.centre]  # where a symmetry of signs would put a second mode
    for wide, near in rng.uniform(-1, 1, (waves, 2, len(_RADII), len(centre))):
        for sign in (1, -1):  # mirrored, so that each coordinate is tried on both sides
            starts += list(centre + sign * wide * np.array(_RADII)[:, None])
            starts += list(home.centre + sign * near * np.array(_SPREADS)[:, None] * spread)
    return np.array(starts)


def _follow(
    crew: Crew, number: int, start: Floats, chains: Chains, known: Sequence[_Region]
) -> tuple[Chains, Segment] | None:
    """The scout as a tuned chain, unless it comes to a known region."""
    scout = Chains(start[None], chains.metric, chains.step_sizes[:1], start[None][:0])
    for tuned, segment in adapt_metric(crew, (Stage.SEARCH, 1, number), scout):  # noqa: B007
        if any(region.reached_by(segment.positions).any() for region in known):
            return None
    return tuned, segment


def search(crew: Crew, chains: Chains, visited: Floats, log_densities: Floats) -> list[Found]:
    """The other modes, given some of the chains' positions and their log densities."""
    home, size = _Region(visited, chains.metric), visited.shape[1]
    positions = np.concatenate([chains.stranded, _starts(crew, home, visited)])
    step_sizes = np.full(len(positions), chains.step_sizes[0])
    tuning = Tuning(min(_EFFORT, crew.program.kernel.max_effort), _GAIN, _ACCEPT)
    for turn in range(_ROUNDS):
        name = (Stage.SEARCH, 0, turn)
        segment = crew.run(name, positions, chains.metric, step_sizes, tuning, _STEPS)
        away = segment.part(np.s_[:, -1]).part(~home.reached_by(segment.positions))
        positions, step_sizes = away.positions, away.statistic("step_size")

    # A mode that is wider in every direction may hold real mass at a lower density.
    floor = log_densities.mean() - (15 + 4 * log_densities.std() + min(2 * size, 50))
    levels, known, found = away.statistic("lp"), [home], []
    log_mass = log_densities.mean() + chains.metric.log_volume
    candidates = [positions[n] for n in np.argsort(-levels) if levels[n] > floor]
    for number in range(_MOST_FOLLOWED):
        if not candidates:
            break
        followed = _follow(crew, number, candidates.pop(0), chains, known)
        if followed:
            scout, draws = followed[0], followed[1].part(0)
            other_mass = draws.statistic("lp").mean() + scout.metric.log_volume
            found.append(Found(float(other_mass - log_mass), draws.positions))
            known.append(_Region(draws.positions, scout.metric))
            candidates = [c for c in candidates if not known[-1].reached_by(c[None])]
    return found
