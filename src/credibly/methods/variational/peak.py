"""Find the mode, and the normal with its curvature; or say why there is none."""

from functools import partial
from typing import NamedTuple

import numpy as np

from credibly.errors import listed
from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.starts import find_starts
from credibly.methods.target import Target
from credibly.methods.variational import curvature
from credibly.methods.variational.climb import Path, best_along, climb
from credibly.methods.variational.normal import Normal

DENSE_SIZE, _DEFAULT_RANK = 1000, 100
_WORK_OF_ALL_PATHS, _MOST_PATHS = 400_000, 4
_STEP = 1e-3  # of a difference of gradients, in standard deviations
_ROUNDS = 5
_AGREEMENT = 100.0  # differences are accurate once the frame is right to within this curvature
_NEAR = 0.01  # the distance to the mode, in standard deviations
_PROBED, _ROUNDING = 16, 1e-9
_LEAST_FALL, _MOST_FALL = 0.05, 200.0  # as multiples of a normal's
_NAMED = 3
_FLAT = "The Hessian is not positive definite: the mode has next to no curvature along {}."
_KINK = "There is no Hessian: the density has a kink at its mode, along {}."


class Peak(NamedTuple):
    """`failure` is a sentence. With `is_edge`, the density is as high here as it gets."""

    normal: Normal
    log_density: float
    failure: str | None = None
    is_edge: bool = False


def climbs(target: Target, rng: np.random.Generator) -> list[Path]:
    """From a few starts if the model is cheap, the highest first."""
    count = int(np.clip(_WORK_OF_ALL_PATHS / (target.work + 1), 1, _MOST_PATHS))
    starts = find_starts(target.model, target.evaluate, count, rng)[0]
    return sorted((climb(target, start) for start in starts), key=lambda p: -p.log_densities[-1])


def _hessian_product(target: Target, position: Floats, rows: Floats) -> Floats:
    """With minus the Hessian. Differences of gradients need no second program."""
    levels, gradients = target.evaluate(position + _STEP * np.concatenate([-rows, rows]))
    if np.isinf(levels).any():
        raise np.linalg.LinAlgError
    return np.subtract(*np.split(gradients, 2)) / (2 * _STEP)


def _along(target: Target, direction: Floats) -> str:
    """The parameters that a direction moves most."""
    owners, sizes = target.model.layout.owners, np.abs(direction)
    order = np.argsort(-sizes, kind="stable")
    moved = owners[order[~(sizes[order] < sizes.max() / 3)]]
    return listed(map(repr, dict.fromkeys(moved.tolist())), _NAMED)


def _flaw(target: Target, normal: Normal, top: float) -> str | None:
    """Whether the density fails to fall as the curvature says, one standard deviation away."""
    metric, by_width = normal.metric, np.argsort(normal.metric.spread)
    probed = np.unique([by_width[:_PROBED], by_width[-_PROBED:]])
    rays = metric.whiten_gradient((probed[:, None] == np.arange(target.size)).astype(float))
    rays = metric.colour(rays / np.linalg.norm(rays, axis=1, keepdims=True))
    rays /= np.maximum(np.abs(rays).max(axis=1, keepdims=True) / 10, 1)  # an overflow is no fall
    levels = target.log_densities(normal.mean + np.concatenate([rays, -rays]))
    falls = top - levels.reshape(2, -1).max(axis=0)
    shares = falls / ((metric.whiten(rays) ** 2).sum(axis=1) / 2)
    if shares[worst := np.argmin(shares)] > _LEAST_FALL:
        steepest = np.argmax(shares)
        return (
            _FLAT.format(_along(target, rays[steepest])) if shares[steepest] > _MOST_FALL else None
        )
    if falls[worst] > _ROUNDING * (1 + abs(top)):
        return _KINK.format(_along(target, rays[worst]))
    return (
        "The Hessian is not positive definite: the density does not fall along "
        f"{_along(target, rays[worst])}. The mode is on a boundary, or the posterior is improper."
    )


def polish(
    target: Target,
    position: Floats,
    frame: Metric,
    rank: int | None,
    rng: np.random.Generator,
    rounds: int = _ROUNDS,
) -> Peak:
    """Measures the curvature and climbs in its coordinates, until the two agree."""
    if rank is None and target.size > DENSE_SIZE:
        rank = _DEFAULT_RANK
    for turn in range(rounds):
        path = climb(target, position, frame, steps=200 if turn else 20, tolerance=1e-6)
        position, gradient, top = (column[-1] for column in path)
        product = partial(_hessian_product, target, position)
        try:
            metric, curvatures, directions = (
                curvature.low_rank(product, frame, rank, rng)
                if rank is not None and rank < target.size
                else curvature.dense(product, frame)
            )
        except np.linalg.LinAlgError:  # an overflow, or a limit
            return _no_mode(target, Normal(position, frame), top)
        frame, normal = metric, Normal(position, metric)
        is_near = np.linalg.norm(frame.whiten_gradient(gradient)) < _NEAR
        is_flat, is_sharp = curvatures.min() < 1 / _AGREEMENT, curvatures.max() > _AGREEMENT
        # A frame that is still far too wide blurs the curvature.
        if is_near and not is_sharp and (failure := _flaw(target, normal, top)):
            return Peak(normal, top, failure, is_edge=curvatures.min() > -1 / _AGREEMENT)
        if is_near and not (is_flat or is_sharp):
            return Peak(normal, top)
    if not is_near:
        return _no_mode(target, normal, top)
    if is_flat:
        failure = _FLAT.format(_along(target, directions[np.argmin(curvatures)]))
    else:
        failure = _KINK.format(_along(target, directions[np.argmax(curvatures)]))
    return Peak(normal, top, failure, is_edge=True)


def _no_mode(target: Target, normal: Normal, top: float) -> Peak:
    names = _along(target, normal.mean - target.model.centre())
    failure = (
        f"The optimiser found no mode: the density was still rising along {names}. It does so "
        "without end as a group's scale goes to 0, and at a kink or a limit that is not declared."
    )
    return Peak(normal, top, failure)


def highest_peak(target: Target, rank: int | None, rng: np.random.Generator) -> tuple[Peak, Normal]:
    """Also the best normal on the way there, which exists whether or not a mode does."""
    path = climbs(target, rng)[0]
    rough = best_along(target, path, rng.integers(2**63))
    return polish(target, path.positions[-1], rough.metric, rank, rng), rough
