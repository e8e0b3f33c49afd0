"""A posterior by conjugate Gibbs sampling, from the draws of an approximation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from credibly.methods.cavi.ascent import Factors
from credibly.methods.cavi.chains import ConjugateChains, work
from credibly.methods.cavi.passing import draw, settled
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.protocols import Conjugate, Draws
from credibly.results.result import Result

_FEWEST_CHAINS, _MOST_CHAINS, _CHAIN_NUMBERS = 4, 16, 20_000
_FEWEST_DRAWS, _FIRST_DRAWS, _MOST_DRAWS, _MOST_NUMBERS = 24, 250, 8000, 5e7


def _chain_count(graph: Graph) -> int:
    """A small model's sweep takes as long for many chains as for one."""
    return int(np.clip(_CHAIN_NUMBERS // graph.breadth, _FEWEST_CHAINS, _MOST_CHAINS))


def affordable_sweeps(graph: Graph, allowance: float) -> int:
    return int(allowance / work(graph, _chain_count(graph)))


def _result(
    model: Conjugate, states: Mapping[str, Floats], levels: Floats, **record: int
) -> Result:
    statistics = {
        "lp": levels,
        "diverging": np.zeros(levels.shape, bool),
        "energy": np.full(levels.shape, np.nan),
        "n_steps": np.full(levels.shape, record["thinning"]),
    }
    notes = {"options": {"blocks": None}, "evidence": "conjugate chains", "max_steps": 1, **record}
    return Result("gibbs", states, model.axes, statistics, notes, missed_modes=())


def sample(model: Conjugate, rough: Draws, run: Run, allowance: float) -> Result:
    """Doubles the chains' length until there are draws enough, or the `allowance` of work is spent.

    Long chains are thinned. Ctrl-C returns the draws so far.
    """
    graph, rng = model.graph, stream(run.seed, Stage.SAMPLING, 1)
    count, done, most = _chain_count(graph), 0, affordable_sweeps(graph, allowance)
    chosen = rng.integers(len(next(iter(rough.values()))), size=count)
    starts = model.recover({name: x[chosen] for name, x in rough.items()})
    if graph.local:
        local = settled(graph, Factors({}, graph.statistics(starts))).naturals
        starts |= draw(graph, local, count, rng)

    def on_sweep() -> None:
        nonlocal done
        run.progress("Sampling", done := done + 1)

    longest = min(_MOST_DRAWS, _MOST_NUMBERS / sum(x[0].size for x in rough.values())) / count
    length, step = 2 * int(max(min(_FIRST_DRAWS, most / 2, longest), _FEWEST_DRAWS) / 2), 1
    chains = ConjugateChains(model, starts, rng)
    chains.run(1, length, on_sweep)
    states, levels = chains.run(length, step, on_sweep)
    while True:
        result = _result(model, states, levels, seed=run.seed, sweeps=done, thinning=step)
        if run.shortfall(result) <= 1 or done + levels.shape[1] * step > most:
            return result
        if 2 * levels.shape[1] > longest:
            states, levels = {name: x[:, 1::2] for name, x in states.items()}, levels[:, 1::2]
            step *= 2
        try:
            more, further = chains.run(levels.shape[1], step, on_sweep)
        except KeyboardInterrupt:
            return replace(result.noting(interrupted=True), missed_modes=None)
        states = {name: np.concatenate([x, more[name]], axis=1) for name, x in states.items()}
        levels = np.hstack([levels, further])
