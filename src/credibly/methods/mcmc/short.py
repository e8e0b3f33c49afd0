"""Many short exact chains, started from an approximation (Wang, Kasprzak and Huggins 2023)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.mcmc.no_u_turn import NoUTurn
from credibly.methods.mcmc.program import Program, Segment, Tuning
from credibly.methods.mcmc.stride import corrected
from credibly.methods.mcmc.warmup import ACCEPT, GAIN, Chains, lagging_in
from credibly.methods.numerics import collector_paused
from credibly.methods.target import Target

CHAINS = 32
_ADAPTING = ((3, 15), (3, 15), (4, 31))  # draws, and the most gradients for each
_SETTLING, _FIRST_LENGTH, _EFFORT, _ACCEPT = 3, 8, 127, 0.9
_MOST_DIVERGENT, _CUT = 0.005, 0.75


def program_for(target: Target) -> Program:
    """That of a default `"nuts"`, so one compilation serves both."""
    with collector_paused():
        return Program(NoUTurn(10), target)


def crew_for(target: Target, seed: int) -> Crew:
    return Crew(program_for(target), seed)


def windows(
    crew: Crew, name: tuple[int, ...], draws: Floats, metric: Metric
) -> Iterator[tuple[Chains, Segment]]:
    """Ever longer stretches, in each of which the metric and the step size are fixed."""
    chains, streams = Chains.among(draws, metric, crew.program.target.evaluate, CHAINS), count()

    def run(length: int, tuning: Tuning) -> Segment:
        nonlocal chains
        at = (chains.positions, chains.metric, chains.step_sizes)
        segment = crew.run((*name, next(streams)), *at, tuning, length)
        chains = chains.after(segment)
        return segment

    def refit(segment: Segment) -> None:
        nonlocal chains
        kept = segment.part(~lagging_in(segment))
        metric, step_sizes = crew.program.refit(kept, chains.metric, chains.step_sizes)
        chains = replace(chains, metric=metric, step_sizes=step_sizes)

    for length, effort in _ADAPTING:
        refit(run(length, Tuning(effort, GAIN, ACCEPT)).part(np.s_[:, 1:]))
    length, caution = _FIRST_LENGTH, 1.0
    while True:
        settling = run(_SETTLING, Tuning(_EFFORT, GAIN / 2, ACCEPT))
        step_size = caution * corrected(float(np.median(chains.step_sizes)), settling, _ACCEPT)
        chains = replace(chains, step_sizes=np.full(CHAINS, step_size))
        segment = run(length, Tuning(_EFFORT))
        yield chains, segment
        if segment.statistic("diverging").mean() > _MOST_DIVERGENT:
            caution *= _CUT
        refit(segment)
        chains = replace(chains, step_sizes=chains.step_sizes / caution)
        length *= 2
