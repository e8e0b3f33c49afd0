"""Look for other modes, with few passes over the data.

Climbs from afar run on a sample of the rows. Its posterior is wider, and blurs modes that lie
close together; so starts near the draws use all rows, which costs little where they lead back.
"""

import numpy as np

from credibly.methods.mcmc import scouts
from credibly.methods.numerics import Floats
from credibly.methods.tall.anchor import Summed, sample_of, shape_at, summit
from credibly.methods.tall.estimator import Estimator
from credibly.methods.target import Target
from credibly.methods.variational.climb import climb
from credibly.methods.variational.normal import Normal
from credibly.results.result import Mode

_SPREADS = np.array([0.5, 1.5, 5.0])  # around the draws, in the sample's standard deviations
_LEAST_SPREADS = np.array([5.0, 15.0, 50.0])  # and in their own
_MOST_FOLLOWED, _DRAWS = 6, 400
_HOPELESS = 30.0  # the fall in log density, besides 2 for each coordinate


def _distance(normal: Normal, positions: Floats) -> Floats:
    return np.linalg.norm(normal.metric.whiten(positions - normal.mean), axis=-1)


def _from_afar(sketch: Target, blurred: Normal, starts: Floats) -> list[Floats]:
    """The sample's other modes, the highest first."""
    known, found = [blurred], []

    def is_known(position: Floats) -> bool:
        return any(_distance(mode, position) < 1 for mode in known)

    for start in starts:
        path = climb(sketch, start, blurred.metric, steps=200, tolerance=0.01, arrived=is_known)
        if path.log_densities[-1] > -np.inf and not is_known(path.positions[-1]):
            known.append(Normal(path.positions[-1], blurred.metric))
            found.append((path.log_densities[-1], path.positions[-1]))
    return [position for _, position in sorted(found, key=lambda pair: -pair[0])]


def _leads_back(exact: Target, home: Normal, start: Floats) -> bool:
    """Whether Newton's step from `start` goes most of the way home."""
    (level,), (gradient,) = exact.evaluate(start[None])
    landing = start + home.metric.colour(home.metric.whiten_gradient(gradient))
    return bool(level == -np.inf or _distance(home, landing) < _distance(home, start) / 4)


def search(estimator: Estimator, visited: Floats, rng: np.random.Generator) -> scouts.Findings:
    table, exact, home = estimator.table, estimator.exact, estimator.normal
    rows, heavy = sample_of(table, rng), estimator.heavy[: table.chunk // 8]
    if table.count > table.chunk:  # a parameter that only rare rows inform must be seen too
        rows = np.append(heavy, rng.permutation(rows)[len(heavy) :])
    sketch = Summed(table, rows)
    blurred = Normal(home.mean, shape_at(sketch, home.mean, home.metric))
    blurred = Normal(summit(sketch, home.mean, blurred.metric)[0], blurred.metric)

    starts = scouts.dispersed(exact, home.mean, home.metric.spread, rng)[1:]
    far = _from_afar(sketch, blurred, starts)[:_MOST_FOLLOWED]
    reach = np.maximum(
        np.outer(_SPREADS, blurred.metric.spread), np.outer(_LEAST_SPREADS, home.metric.spread)
    )
    reach *= rng.choice([-1, 1], reach.shape)
    near = home.mean + np.concatenate([reach, -reach])
    near = [start for start in near if not _leads_back(exact, home, start)]

    known, modes = [home], []
    radius = np.quantile(_distance(home, visited), 0.5)

    def is_known(position: Floats) -> bool:
        return any(_distance(mode, position) < radius for mode in known)

    for start in [*far, *near]:
        path = climb(exact, start, home.metric, steps=100, tolerance=0.05, arrived=is_known)
        position, frame, level = path.positions[-1], home.metric, path.log_densities[-1]
        if is_known(position) or estimator.top - level > _HOPELESS + 2 * table.size:
            continue
        for _ in range(2):  # a heavy tail looks level, until it is seen at its own scale
            frame = shape_at(exact, position, frame, rounds=1)
            position, level = summit(exact, position, frame)
            if is_known(position):
                break
        else:
            known.append(other := Normal(position, frame))
            if _distance(other, visited).min() > radius:
                odds = level + other.log_volume - estimator.top - home.log_volume
                draws = table.prior.constrain(other.draw(rng, _DRAWS)[None])
                modes.append(Mode(float(odds), draws, position))

    probing = home.mean, visited.std(axis=0)
    names = scouts.unbounded(exact, sketch.evaluate, *probing)
    return scouts.Findings(
        tuple(modes), names and scouts.unbounded(exact, exact.evaluate, *probing)
    )
