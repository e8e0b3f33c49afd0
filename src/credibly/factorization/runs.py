"""Run a method and its check, for as long as the verdict needs and a count of sweeps allows."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from credibly.common.progress import Progress
from credibly.factorization import cavi, verdicts
from credibly.factorization.gibbs import Chain
from credibly.factorization.model import Model
from credibly.factorization.predictive import Component
from credibly.factorization.probes import Estimate, Probes
from credibly.methods.numerics import Stage, stream
from credibly.trust.diagnostics import FEWEST_DRAWS
from credibly.verdict import Verdict

_CHAINS, _FIRST_DRAWS, _MOST_DRAWS = 4, 100, 800
_MOST_VISITS = 400_000_000  # ratings × sweeps, past which the chains are not made longer
_MOST_KEPT_DRAWS, _MOST_KEPT_NUMBERS = 500, 250_000_000  # of a chain; a gigabyte in all

_SWEEPS_A_DRAW = 4  # of a check's window: two chains, which each ran as long before it
_LEAST_WINDOW, _LEAST_CHEAP_WINDOW, _MOST_CHEAP_WINDOW = 16, 64, 256
_CHECK_MULTIPLE = 8  # of the fit's sweeps
_CHEAP_VISITS = 20_000_000  # which a check may spend, however quick the fit was


class Outcome(NamedTuple):
    components: list[Component]
    verdict: Verdict


def by_cavi(model: Model, seed: int, check: bool, progress: Progress) -> Outcome:
    optimum = cavi.optimise(model, seed, progress)
    fit = cavi.component(model, optimum.sweep)
    if not check:
        return Outcome([fit], verdicts.unchecked(optimum.has_converged))
    probes = Probes.draw(model, stream(seed, Stage.CHECK))
    for exact in _references(model, optimum, probes, seed, progress):
        verdict = verdicts.on_approximation(probes.read(fit), exact, optimum.has_converged)
        if verdict.level != "doubtful" or not optimum.has_converged:
            break
    return Outcome([fit], verdict)


def _references(
    model: Model, optimum: cavi.Optimum, probes: Probes, seed: int, progress: Progress
) -> Iterator[Estimate]:
    """From the later half of two ever longer chains.

    One starts from the fit. It would be slow to find a factor that the fit had missed, so the
    other has a start of its own.
    """
    chains = [
        Chain(model, stream(seed, Stage.CHECK, 0), optimum.sweep),
        _fresh_chain(model, stream(seed, Stage.CHECK, 1), progress),
    ]
    windows = _windows(optimum.sweeps, model.count)
    _skip(chains, windows[0], "Checking", progress)
    for window in windows:
        draws = _draws(chains, window, "Checking", progress)
        yield Estimate.of([[probes.read(draw) for draw in chain] for chain in draws])


def _windows(sweeps: int, ratings: int) -> list[int]:
    """None is shorter than the fit: Gibbs moves about as slowly as coordinate ascent does."""
    cheap = min(_CHEAP_VISITS // (_SWEEPS_A_DRAW * ratings), _MOST_CHEAP_WINDOW)
    windows = [max(sweeps, _LEAST_WINDOW, min(cheap, _LEAST_CHEAP_WINDOW))]
    while 2 * windows[-1] <= max(_CHECK_MULTIPLE * sweeps // _SWEEPS_A_DRAW, cheap):
        windows.append(2 * windows[-1])
    return windows


def by_gibbs(
    model: Model, seed: int, check: bool, progress: Progress, draws: int | None
) -> Outcome:
    """Without `draws`, the chains double in length until the verdict is good."""
    probes, count = Probes.draw(model, stream(seed, Stage.CHECK)), draws or _FIRST_DRAWS
    chains = [
        _fresh_chain(model, stream(seed, Stage.SAMPLING, n), progress) for n in range(_CHAINS)
    ]
    numbers = _CHAINS * (len(model.users) + len(model.items)) * model.size
    most_kept = min(max(FEWEST_DRAWS, _MOST_KEPT_NUMBERS // numbers), _MOST_KEPT_DRAWS)
    _skip(chains, count, "Warming up", progress)
    while True:
        kept = _thinned(chains, count, min(count, most_kept), progress)
        verdict = verdicts.unchecked()
        if check:
            readings = [[probes.read(draw) for draw in chain] for chain in kept]
            verdict = verdicts.on_chains(Estimate.of(readings), count)
        is_spent = count >= _MOST_DRAWS or 4 * count * _CHAINS * model.count > _MOST_VISITS
        if draws or is_spent or verdict.level in ("good", "unchecked"):
            return Outcome([draw for chain in kept for draw in chain], verdict)
        kept.clear()  # before the next draws take as much memory again
        count *= 2


def _fresh_chain(model: Model, rng: np.random.Generator, progress: Progress) -> Chain:
    return Chain(model, rng, cavi.start(model, rng, progress))


def _thinned(
    chains: list[Chain], count: int, kept: int, progress: Progress
) -> list[list[Component]]:
    wanted = {(n + 1) * count // kept - 1 for n in range(kept)}
    return [
        [draw for n, draw in enumerate(chain) if n in wanted]
        for chain in _draws(chains, count, "Sampling", progress)
    ]


def _skip(chains: list[Chain], count: int, stage: str, progress: Progress) -> None:
    for chain in _draws(chains, count, stage, progress):
        for _ in chain:
            pass


def _draws(
    chains: list[Chain], count: int, stage: str, progress: Progress
) -> list[Iterator[Component]]:
    """Lazily, as all of them may not fit in memory."""

    def advance(number: int) -> Iterator[Component]:
        for done in range(number * count, (number + 1) * count):
            progress(stage, done, count * len(chains))
            yield chains[number].step()

    return list(map(advance, range(len(chains))))
