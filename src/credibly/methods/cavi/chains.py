"""Gibbs sampling by the same messages, sent from draws in place of expectations."""

from collections.abc import Callable

import numpy as np

from credibly.methods.cavi.ascent import Arrays
from credibly.methods.cavi.labels import matching, relabelled
from credibly.methods.numerics import Floats
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.protocols import Conjugate

_OVERHEAD, _PER_VALUE = 6000, 4  # of a sweep for each node, and of a draw, in passes over a number


def work(graph: Graph, chains: int) -> float:
    """Of one sweep."""
    nodes = len(graph.parameters) + len(graph.observed)
    return _OVERHEAD * nodes + chains * (graph.breadth + _PER_VALUE * graph.freedom)


class ConjugateChains:
    """All move in step. What they report has the labelling of the start that came first."""

    def __init__(self, model: Conjugate, starts: Arrays, rng: np.random.Generator) -> None:
        self._model, self._graph, self._rng = model, model.graph, rng
        self._moments = self._graph.statistics(starts)
        self._shares = self._graph.assign(self._moments)[0]
        self._pivot, self.count = self._shares.mean(axis=0), len(next(iter(starts.values())))

    def _labels(self) -> Floats:
        graph, shares = self._graph, self._shares
        if not graph.labels:
            return shares
        if graph.counts is not None:
            drawn = self._rng.multinomial(graph.counts.astype(np.int64), shares.swapaxes(1, 2))
            return drawn.swapaxes(1, 2) / graph.counts
        marks = self._rng.random((self.count, graph.rows))
        labels, is_open = np.empty((self.count, *shares.shape[1:])), np.ones(marks.shape, bool)
        for component in range(graph.components - 1):
            marks -= shares[:, component]
            labels[:, component] = is_chosen = is_open & (marks < 0)
            is_open ^= is_chosen
        labels[:, -1] = is_open
        return labels

    def _sweep(self) -> tuple[Arrays, Floats, Floats]:
        """The parameters, the labels, and each row's log likelihood."""
        graph, moments, values = self._graph, self._moments, {}
        labelling = graph.labelling(labels := self._labels())
        for name in graph.order:
            family, natural = graph.parameters[name].family, graph.natural(name, moments, labelling)
            values[name] = family.draw(natural, self.count, self._rng)
            moments[name] = family.statistics(values[name])
        self._shares, of_rows = graph.assign(moments)
        return values, labels, of_rows

    def run(self, draws: int, step: int, on_sweep: Callable[[], None]) -> tuple[Arrays, Floats]:
        """Every `step`-th state, as `(chain, draw, ...)`; and the log density of each."""
        graph, kept, levels = self._graph, [], []
        for _ in range(draws):
            for _ in range(step):
                on_sweep()
                values, labels, of_rows = self._sweep()
            shared = {name: values[name] for name in graph.shared}
            kept.append(relabelled(graph, shared, matching(graph, labels, self._pivot)))
            levels.append(graph.total(self._moments, of_rows, {}))
        stacked = {name: np.stack([x[name] for x in kept], axis=1) for name in graph.shared}
        found = self._model.report({k: x.reshape(-1, *x.shape[2:]) for k, x in stacked.items()})
        shaped = {name: x.reshape(self.count, draws, *x.shape[1:]) for name, x in found.items()}
        return shaped, np.stack(levels, axis=1)
