"""Where to begin the ascent. Labels make many optima, so several starts race on some rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from credibly.methods.cavi.ascent import Arrays, tolerance
from credibly.methods.cavi.passing import at_priors, carried, sweep, updated
from credibly.methods.cavi.relocation import abnormality, relocations
from credibly.methods.method import Run
from credibly.methods.numerics import Floats
from credibly.modeling.nodes.families import Discrete, Gaussian
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.nodes.links import indicators

_FEWEST_UNITS, _UNITS_PER_VALUE, _MOST_UNITS = 1500, 5, 20_000
_STARTS, _FEWEST_STARTS, _NUMBERS_FOR_ALL_STARTS = 8, 2, 4_000_000
_LLOYD_STEPS, _SWEEPS = 3, 25
_SOFTNESS, _GAIN_PER_ROW = 0.3, 2e-4


class Race(NamedTuple):
    """Its `part` of the rows, and each runner's factors, bound and shares of each label."""

    part: Graph
    naturals: Arrays
    bounds: Floats
    shares: Floats

    def runner(self, number: int) -> Arrays:
        return {k: x[[number]] for k, x in self.naturals.items()}


def _features(graph: Graph) -> Any:
    """Of each unit, such that near ones tend to share a component."""
    columns = []
    for node in graph.observed:
        if isinstance(family := node.factor.family, Discrete):
            columns.append(indicators(node.values, family.dimension))
        else:
            table = node.values if isinstance(family, Gaussian) else np.log(node.values[:, 0])
            spreads = table.std(axis=0)
            columns.append((table - table.mean(axis=0)) / np.where(spreads > 0, spreads, 1))
    if not any(map(sparse.issparse, columns)):
        return np.hstack(columns)
    table = sparse.hstack(list(map(sparse.csr_array, columns)), format="csr")
    if not graph.local:
        return table
    sums = (indicators(graph.owners, graph.units).T * graph.counts) @ table
    return sparse.csr_array(sums / sums.sum(axis=1)[:, None]).sqrt()  # Hellinger's distance


def _clusters(features: Any, count: int, starts: int, rng: np.random.Generator) -> Floats:
    """Indicators `(start, cluster, unit)` by greedy k-means++ (Arthur and Vassilvitskii 2007)."""
    units, norms, each = features.shape[0], (features * features).sum(axis=1), np.arange(starts)

    def distances(centres: Floats) -> Floats:
        found = (-2 * centres) @ features.T
        found += norms
        found += (centres**2).sum(axis=1)[:, None]
        return found.reshape(starts, -1, units)

    def from_units(chosen: Any) -> Floats:
        rows = features[chosen.ravel()]
        return distances(rows.toarray() if sparse.issparse(rows) else rows)

    def nearest(apart: Floats) -> Floats:
        members = (apart == apart.min(axis=1, keepdims=True)).astype(float)
        return members / members.sum(axis=1, keepdims=True)

    seeds = [least := from_units(rng.integers(units, size=starts))[:, 0]]
    for _ in range(count - 1):
        ladders = least.clip(1e-12).cumsum(axis=1)
        marks = rng.uniform(size=(starts, 2 + int(np.log(count)))) * ladders[:, -1:]
        trials = from_units(np.array(list(map(np.searchsorted, ladders, marks))))
        seeds.append(trials[each, np.minimum(trials, least[:, None]).sum(axis=2).argmin(axis=1)])
        least = np.minimum(least, seeds[-1])
    members = nearest(np.stack(seeds, axis=1))
    for _ in range(_LLOYD_STEPS):
        flat = members.reshape(-1, units)
        members = nearest(distances(flat @ features / flat.sum(axis=1).clip(1e-12)[:, None]))
    return members


def _first_shares(graph: Graph, features: Any, starts: int, rng: np.random.Generator) -> Floats:
    count = graph.components
    shares = _clusters(features, count, starts - (others := starts // 2), rng)
    if others and not graph.is_uniform:  # nearness says little of which regression a row follows
        more = rng.dirichlet(np.ones(count), (others, graph.units)).swapaxes(1, 2)
        shares = np.concatenate([shares, more])
    elif others:
        if not sparse.issparse(features):  # a column that looks normal is likely to be noise
            features = features * np.sqrt(abnormality(features, np.ones(graph.units) / graph.units))
        shares = np.concatenate([shares, _clusters(features, count, others, rng)])
    if sparse.issparse(features):  # or a category that a cluster lacks would never enter it
        shares = (1 - _SOFTNESS) * shares + _SOFTNESS / count
    return shares[..., graph.owners] if graph.local else shares


def race(
    graph: Graph, starts: int | None, rng: np.random.Generator, run: Run, holder: Arrays | None
) -> Race:
    """`holder` is an optimum found before, which runs as the first."""
    units = _FEWEST_UNITS if graph.local else _UNITS_PER_VALUE * graph.freedom
    if (units := int(np.clip(units, _FEWEST_UNITS, _MOST_UNITS))) < graph.units:
        graph = graph.part(np.sort(rng.choice(graph.units, units, replace=False)))
    room = _NUMBERS_FOR_ALL_STARTS // graph.breadth
    starts = starts or int(np.clip(room, _FEWEST_STARTS, _STARTS))
    features, heats = (
        _features(graph),
        [_heat(graph, carried(graph, holder), run)] if holder else [],
    )
    for runners in np.array_split(np.arange(starts), -(-starts // max(room, 1))):
        shares = _first_shares(graph, features, len(runners), rng)
        heats.append(_heat(graph, _from_shares(graph, shares), run))
    found = _together(heats)
    return _relocated(found, features, run) if graph.is_uniform else found


def _relocated(found: Race, features: Any, run: Run) -> Race:
    """With more runners, each of which moves a component of the leader's."""
    graph = found.part
    for _ in range(0 if sparse.issparse(features) else graph.components):
        shares = found.shares[found.bounds.argmax()]
        if not (moves := relocations(features, shares)):
            break
        # The leader runs again, so that no move wins only by having had more sweeps.
        heat = _heat(graph, _from_shares(graph, np.array([shares, *moves])), run)
        found = _together([found, heat])
        if heat.bounds.max() < heat.bounds[0] + graph.scale:
            break
    return found


def _from_shares(graph: Graph, shares: Floats) -> Arrays:
    return carried(graph, updated(graph, at_priors(graph), shares, graph.order).naturals)


def _together(heats: list[Race]) -> Race:
    part = heats[0].part
    naturals = {name: np.concatenate([x.naturals[name] for x in heats]) for name in part.order}
    bounds = np.nan_to_num(np.concatenate([x.bounds for x in heats]), nan=-np.inf)
    return Race(part, naturals, bounds, np.concatenate([x.shares for x in heats]))


def _heat(graph: Graph, naturals: Arrays, run: Run) -> Race:
    """Until the leader has arrived, and no other could catch it at its present pace."""
    least, before = tolerance(graph.freedom) * graph.scale * 100, -np.inf
    for left in range(_SWEEPS, 0, -1):
        run.progress("Starting")
        found = sweep(graph, naturals)
        naturals, gains, before = found.after.naturals, found.bound - before, found.bound
        if (found.bound + left * gains).max() < found.bound.max() + left * least:
            break
    size = len(found.bound)
    naturals = {name: np.broadcast_to(x, (size, *x.shape[1:])) for name, x in naturals.items()}
    return Race(graph, naturals, found.bound, found.hidden)


def loosened(graph: Graph, shared: Arrays, run: Run) -> Arrays:
    """For all rows. A local parameter clings to its first values, so it is fitted afresh for as
    long as that pays."""
    naturals, before = carried(graph, shared), -np.inf
    for _ in range(_SWEEPS if graph.local else 0):
        run.progress("Starting")
        found = sweep(graph, naturals)
        if found.bound.item() < before + _GAIN_PER_ROW * graph.rows:
            break
        naturals, before = carried(graph, found.after.naturals), found.bound.item()
    return naturals


def best_start(graph: Graph, starts: int | None, rng: np.random.Generator, run: Run) -> Arrays:
    """Without the local parameter, if there is one."""
    if graph.components == 1:
        shares = np.ones((1, 1, graph.rows))
        return updated(graph, at_priors(graph), shares, graph.order).naturals
    found = race(graph, starts, rng, run, None)
    return {k: x for k, x in found.runner(int(found.bounds.argmax())).items() if k in graph.shared}
