"""Stochastic variational inference (Hoffman, Blei, Wang and Paisley 2013).

A batch's update, were the whole data like it, is one natural gradient step of length 1. The answer
of each pass is the mean of its updates, in which the batches' noise cancels.
"""

from collections.abc import Callable

import numpy as np

from credibly.methods.cavi.ascent import Arrays, Ascent, Sweep
from credibly.methods.cavi.passing import expected, settled, sweep
from credibly.modeling.nodes.graph import Graph

_DELAY, _FORGETTING = 2.0, 0.6
_PATIENCE, _LEAST_GAIN, _GAIN_PER_ROW, _GAIN_WITH_LOCAL = 2, 0.005, 1e-5, 2e-4


def _pass(
    graph: Graph,
    naturals: Arrays,
    batches: list[np.ndarray],
    done: int,
    on_step: Callable[[], None],
) -> tuple[Arrays, Arrays]:
    """The last iterate, and the answer."""
    answer = {name: np.zeros_like(x) for name, x in naturals.items()}
    if graph.local:
        answer[graph.local] = graph.prior(graph.local, {}).copy()
    for step, units in enumerate(batches, done):
        on_step()
        part = graph.part(units)
        factors = settled(part, expected(part, naturals)[0])
        labelling = part.labelling(part.assign(factors.moments)[0])
        length = (step + _DELAY) ** -_FORGETTING
        naturals, moments = {**naturals}, {**factors.moments}
        for name in (name for name in graph.order if name != graph.local):
            update = part.natural(name, moments, labelling)
            answer[name] += update / part.scale
            naturals[name] = (1 - length) * naturals[name] + length * update
            moments[name] = graph.parameters[name].family.expected(naturals[name])[0]
        if graph.local:
            answer[graph.local][:, units] = factors.naturals[graph.local]
    return naturals, answer


def ascend_by_batches(
    graph: Graph,
    start: Arrays,
    size: int,
    most: int,
    rng: np.random.Generator,
    on_step: Callable[[], None],
) -> Ascent:
    """Until the bound of all rows stalls. It may fall, and the best pass is returned."""
    naturals: Arrays = {name: start[name] for name in graph.shared}
    # A local parameter is fitted afresh to each batch, which makes the bound far noisier.
    least = max(graph.rows * (_GAIN_WITH_LOCAL if graph.local else _GAIN_PER_ROW), _LEAST_GAIN)
    best: Sweep | None = None
    trace, stalled, count = list[float](), 0, -(-graph.units // size)
    while len(trace) < most and stalled < _PATIENCE:
        batches = [np.sort(x) for x in np.array_split(rng.permutation(graph.units), count)]
        naturals, answer = _pass(graph, naturals, batches, len(trace) * count, on_step)
        found = sweep(graph, answer)
        stalled = 0 if best is None or found.bound > best.bound + least else stalled + 1
        best = found if best is None or found.bound > best.bound else best
        trace.append(found.bound.item())
    assert best
    return Ascent(best, trace, len(trace), stalled == _PATIENCE)
