"""Climb the density by L-BFGS, and read normal approximations off the path.

Zhang, Carpenter, Gelman and Vehtari (2022).
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.target import Target
from credibly.methods.variational.family import Distribution
from credibly.methods.variational.normal import Normal

_MEMORY = 10
_MOST_JUDGED, _JUDGING_DRAWS = 16, 6


class Path(NamedTuple):
    """The iterates, from the start."""

    positions: Floats
    gradients: Floats
    log_densities: Floats


def climb(
    target: Target,
    start: Floats,
    frame: Metric | None = None,
    *,
    steps: int = 1000,
    tolerance: float = 1e-5,
    arrived: Callable[[Floats], Any] = lambda position: False,
) -> Path:
    """Until the gradient, in the coordinates of `frame`, is within `tolerance` of 0."""
    from scipy.optimize import minimize  # slow to import, and the samplers do without it

    frame = frame or Metric.diagonal(np.ones(target.size))
    iterates: list[tuple[Floats, Floats, float]] = []
    latest: Any = None

    def depth(whitened: Floats) -> tuple[float, Floats]:
        nonlocal latest
        position = start + frame.colour(whitened)
        (log_density,), (gradient,) = target.evaluate(position[None])
        if not iterates or log_density > -np.inf:
            latest = position, gradient, log_density
        if not iterates:
            iterates.append(latest)
        if log_density == -np.inf:  # a valley's far side, which the line search can back out of
            before, slope, level = iterates[-1]
            rise = abs(float(slope @ (position - before)))
            return rise - level, frame.whiten_gradient(slope)
        return -log_density, -frame.whiten_gradient(gradient)

    def keep(_: Floats) -> None:
        iterates.append(latest)
        if arrived(latest[0]):
            raise StopIteration

    options = {"maxiter": steps, "maxcor": _MEMORY, "gtol": tolerance, "ftol": 1e-15, "maxls": 40}
    options["maxfun"] = 2 * steps
    zero = np.zeros(target.size)
    minimize(depth, zero, jac=True, method="L-BFGS-B", callback=keep, options=options)
    return Path(*map(np.array, zip(*iterates, strict=True)))


def _inverse_hessian(diagonal: Floats, moves: Floats, turns: Floats) -> Metric | None:
    """BFGS's estimate. Its root is updated, as the compact form loses too many digits."""
    scale = np.sqrt(diagonal)
    span, within = np.linalg.qr(np.concatenate([moves / scale, turns * scale]).T)
    root = np.eye(len(within))
    for move, turn in zip(*np.split(within.T, 2), strict=True):
        bend = move @ turn
        root = np.column_stack([root - np.outer(move / bend, turn @ root), move / np.sqrt(bend)])
    if not np.isfinite(root).all():
        return None
    directions, stretch, _ = np.linalg.svd(root, full_matrices=False)
    return Metric(scale, (span @ directions).T, stretch) if stretch[-1] > 0 else None


def _normals(path: Path) -> Iterator[Normal]:
    moves, turns = np.diff(path.positions, axis=0), -np.diff(path.gradients, axis=0)
    curved = (moves * turns).sum(axis=1) > 1e-12 * np.abs(moves * turns).sum(axis=1)
    judged = np.geomspace(max(len(moves), 1), 1, _MOST_JUDGED).round() - 1
    diagonal = np.ones(path.positions.shape[1])
    for n, (move, turn) in enumerate(zip(moves, turns, strict=True)):
        if curved[n]:  # the update of Gilbert and Lemarechal (1989)
            a, b, c = turn @ (diagonal * turn), turn @ move, move @ (move / diagonal)
            updated = b / (a / diagonal + turn**2 - a / c * (move / diagonal) ** 2)
            diagonal = np.where((updated > 0) & (updated < np.inf), updated, diagonal)
        if n not in judged or not len(recent := np.flatnonzero(curved[: n + 1])[-_MEMORY:]):
            continue
        # The paper's diagonal learns slowly. This one is exact for independent parameters.
        ratios = np.linalg.norm(moves[recent], axis=0) / np.linalg.norm(turns[recent], axis=0)
        for first in (diagonal, np.where((ratios > 0) & (ratios < np.inf), ratios, diagonal)):
            if metric := _inverse_hessian(first, moves[recent], turns[recent]):
                step = metric.colour(metric.whiten_gradient(path.gradients[n + 1]))
                yield Normal(path.positions[n + 1] + step, metric)


def log_weights(target: Target, distribution: Distribution, positions: Floats) -> Floats:
    found = target.log_densities(positions) - distribution.log_density(positions)
    return np.where(found < np.inf, found, -np.inf)


def best_of(target: Target, normals: list[Normal], seed: Any, draws: int) -> tuple[Normal, float]:
    """By the ELBO, on the same noise for each. Draws with no density count as very bad ones."""
    noise = Normal(np.zeros(target.size), Metric.diagonal(np.ones(target.size)))
    whitened = noise.draw(np.random.default_rng(seed), draws, paired=True)
    positions = np.concatenate([q.mean + q.metric.colour(whitened) for q in normals])
    found = target.log_densities(positions).reshape(len(normals), draws)
    found += np.array([[q.metric.log_volume] for q in normals]) - noise.log_density(whitened)
    usable = np.isfinite(found)
    elbos = np.where(usable, found, 0).sum(axis=1) / usable.sum(axis=1) + 10 * np.log(
        usable.mean(1)
    )
    best = int(np.argmax(np.nan_to_num(elbos, nan=-np.inf)))
    return normals[best], float(np.nan_to_num(elbos[best], nan=-np.inf))


def best_along(target: Target, path: Path, seed: Any) -> Normal:
    """The path's best normal; or a plain one at its start or end, where those are better."""
    plain = [
        Normal(path.positions[end], Metric.diagonal(np.full(target.size, scale)))
        for end, scale in ((0, 0.1), (0, 1.0), (-1, 0.1), (-1, 1.0))
    ]
    return best_of(target, [*plain, *_normals(path)], seed, _JUDGING_DRAWS)[0]
