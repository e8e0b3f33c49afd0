"""Components that can change places, and how to tell which is which."""

import numpy as np
from numpy.typing import NDArray

from credibly.methods.cavi.ascent import Arrays
from credibly.methods.numerics import Floats
from credibly.modeling.nodes.graph import Graph


def matching(graph: Graph, shares: Floats, pivot: Floats) -> NDArray[np.intp]:
    """For each of the batch, its component that shares most rows with each of the `pivot`'s.

    After Papastamoulis and Iliopoulos (2010), with the largest overlaps matched first.
    """
    orders = np.tile(np.arange(graph.components), (len(shares), 1))
    if not graph.is_exchangeable:
        return orders
    overlaps = (pivot if graph.counts is None else pivot * graph.counts) @ shares.mT
    each = np.arange(len(shares))
    for _ in range(graph.components):
        largest = overlaps.reshape(len(each), -1).argmax(axis=1)
        of_pivot, own = np.divmod(largest, graph.components)
        orders[each, of_pivot] = own
        overlaps[each, of_pivot] = overlaps[each, :, own] = -1
    return orders


def relabelled(graph: Graph, values: Arrays, orders: NDArray[np.intp]) -> Arrays:
    if not graph.labels or (orders == np.arange(graph.components)).all():
        return values
    found, weights = dict(values), {lookup.name for lookup in graph.labels.lookups}
    for name, x in values.items():
        if name in graph.of_components:
            found[name] = x[np.arange(len(x))[:, None], orders]
        elif name in weights:
            found[name] = np.take_along_axis(x, orders[:, None], axis=2)
    return found


def differ(graph: Graph, shares: Floats, pivot: Floats) -> NDArray[np.bool_]:
    """Whether more rows have changed component than chance would add to one or take from it."""
    matched = shares[np.arange(len(shares))[:, None], matching(graph, shares, pivot)]
    counts = np.ones(graph.rows) if graph.counts is None else graph.counts
    return (np.abs(matched - pivot) @ counts / np.sqrt(1 + pivot @ counts)).max(axis=1) > 1
