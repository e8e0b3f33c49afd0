"""The last stage of warm-up: one step size and one shortest trajectory for all chains.

Under a fitted metric the target is near a standard normal, on which half an orbit takes the time
pi. So the length of a trajectory has a natural unit, whatever the model.
"""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.program import Segment, Tuning
from credibly.methods.mcmc.warmup import ACCEPT, GAIN, WINDOWS, Chains

_DEFAULT_ACCEPT = 0.9
_STEP_SIZE_DRAWS = 25
_REJECTION_POWER = 2.5  # of the step size; 2 in the limit, and more for long steps

_TRIAL_DRAWS = (60, 250, 250, 250)  # by the number of times that the step size has been cut
_CUT = 0.7
_ROUGH_ACCEPT, _ROUGH_SHARE, _ROUGH_TRIAL_DRAWS = 0.3, 0.01, 200
_SHORTEST_TIME = 3.6
_MOST_DOUBLINGS = 2
_SLOW = 0.4  # the correlation of consecutive draws
_LEAST_ENERGY_FRACTION = 0.6


def corrected(step_size: float, segment: Segment, target_accept: float) -> float:
    rejection = 1 - segment.statistic("acceptance_rate").mean()
    change = np.clip((1 - target_accept) / rejection, 1e-3, 4)
    return float(step_size * change ** (1 / _REJECTION_POWER))


def _correlation(values: np.ndarray) -> np.ndarray:
    """Of consecutive draws `(chain, draw, ...)`, from the mean squared jump."""
    return 1 - (np.diff(values, axis=1) ** 2).mean(axis=(0, 1)) / (2 * values.var(axis=(0, 1)))


def has_slow_energy(draws: Segment) -> bool:
    return not 2 * (1 - _correlation(draws.statistic("energy"))) > _LEAST_ENERGY_FRACTION


def _turns_too_soon(trial: Segment) -> bool:
    """Whether some coordinate is slow for a reason that longer trajectories would remove.

    Where the energy itself moves slowly, as in a funnel, only more draws help.
    """
    return bool(_correlation(trial.positions).max() > _SLOW) and not has_slow_energy(trial)


def _is_rough(trial: Segment) -> bool:
    """Trajectories that nearly fail are commoner than divergences, so a short trial shows them."""
    return bool(np.mean(trial.statistic("acceptance_rate") < _ROUGH_ACCEPT) > _ROUGH_SHARE)


def settle_steps(crew: Crew, name: tuple[int, ...], chains: Chains) -> Chains:
    """For kernels that set their own effort: the typical step size of a last stretch."""
    tuning = Tuning(crew.program.max_effort, GAIN / 2, crew.program.accept)
    at = chains.positions, chains.metric, chains.step_sizes
    segment = crew.run(name, *at, tuning, 2 * _STEP_SIZE_DRAWS)
    late = np.log(segment.step_sizes[:, _STEP_SIZE_DRAWS // 2 :]).mean(axis=1)
    step_sizes = np.broadcast_to(np.exp(np.median(late, axis=0)), late.shape)
    return replace(chains.after(segment), step_sizes=step_sizes.copy())


def tune_stride(
    crew: Crew, name: tuple[int, ...], chains: Chains, target_accept: float | None
) -> Chains:
    """Without a `target_accept`, the step size is also cut until no draw of a trial diverges."""
    kernel: Any = crew.program.kernel
    most, streams = crew.program.max_effort, count(len(WINDOWS))

    def run(draws: int, gain: float = 0.0) -> Segment:
        nonlocal chains
        tuning = Tuning(most, gain, ACCEPT, chains.least_effort)
        stream = (*name, next(streams))
        segment = crew.run(
            stream, chains.positions, chains.metric, chains.step_sizes, tuning, draws
        )
        chains = chains.after(segment)
        return segment

    def settle(step_size: float, time: float) -> None:
        nonlocal chains
        least = np.clip(kernel.effort_for(time / step_size), 1, most)
        step_sizes = np.full(len(chains.positions), step_size)
        chains = replace(chains, step_sizes=step_sizes, least_effort=int(least))

    goal = target_accept or _DEFAULT_ACCEPT
    late = run(_STEP_SIZE_DRAWS, GAIN / 2).part(np.s_[:, _STEP_SIZE_DRAWS // 3 :])
    step_size = np.exp(np.median(np.log(late.statistic("step_size")).mean(axis=1)))
    step_size = corrected(step_size, late, goal)
    settle(step_size, step_size)
    step_size = corrected(step_size, run(_STEP_SIZE_DRAWS), goal)

    time, cuts, doublings = _SHORTEST_TIME, 0, 0
    while cuts < len(_TRIAL_DRAWS):
        settle(step_size, time)
        trial = run(_TRIAL_DRAWS[cuts])
        cut = target_accept is None and bool(trial.statistic("diverging").any())
        lengthen = doublings < _MOST_DOUBLINGS and _turns_too_soon(trial)
        if target_accept is None and not (cut or lengthen) and _is_rough(trial):
            cut = bool(run(_ROUGH_TRIAL_DRAWS).statistic("diverging").any())
        if not (cut or lengthen):
            break
        if lengthen:
            time, doublings = 2 * time, doublings + 1
        if cut:
            step_size, cuts = step_size * _CUT, cuts + 1
    settle(step_size, time)
    return chains
