"""From products with a matrix of curvatures to the `Metric` that inverts it."""

from collections.abc import Callable

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats

Product = Callable[[Floats], Floats]
"""From rows to those rows times a symmetric matrix."""

_MOST_CHANGE = 1e3  # of a width in one round; a flat direction would otherwise overflow at once
_BLOCKS, _PROBES, _ROUNDS = 6, 32, 6
_SETTLED = 0.01


def _stretches(curvatures: Floats) -> Floats:
    return np.abs(curvatures).clip(_MOST_CHANGE**-2, _MOST_CHANGE**2) ** -0.5


def dense(product: Product, frame: Metric) -> tuple[Metric, Floats, Floats]:
    """Also the matrix's eigenvalues in the coordinates of `frame`, and their directions."""
    root = frame.colour(np.eye(len(frame.scale)))
    matrix = product(root) @ root.T
    curvatures, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    directions = axes.T @ root
    return Metric.from_root(directions * _stretches(curvatures)[:, None]), curvatures, directions


def _without(basis: Floats, rows: Floats) -> Floats:
    return rows - (rows @ basis.T) @ basis


def _extremes(
    product: Product, scale: Floats, first: Floats, rank: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Eigenvalues and vectors of the scaled matrix, the extreme ones well, by block Lanczos."""
    size, width = len(scale), max(rank // 2, 2)
    if size <= _BLOCKS * width + rank:
        span = np.eye(size)
        images = product(np.diag(scale)) * scale
    else:
        span, images = np.zeros((2, 0, size))
        block = np.concatenate([first, rng.standard_normal((width, size))])
        for _ in range(_BLOCKS):
            for _ in range(2):  # once is not enough when a block adds nothing new
                block = np.linalg.qr(_without(span, block).T)[0].T
            span, block = np.concatenate([span, block]), product(block * scale) * scale
            images, block = np.concatenate([images, block]), block[-width:]
    matrix = images @ span.T
    curvatures, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return curvatures, axes.T @ span


def low_rank(
    product: Product, frame: Metric, rank: int, rng: np.random.Generator
) -> tuple[Metric, Floats, Floats]:
    """As `dense`, with the scales and `rank` directions fitted in turn. It forms no matrix."""
    metric, size = Metric.diagonal(frame.scale), len(frame.scale)
    probes = np.eye(size) * np.sqrt(size)
    if size > 4 * _PROBES:
        probes = rng.choice([-1.0, 1.0], (_PROBES, size))
    for turn in range(_ROUNDS):
        # The scales are fitted to what the directions leave, so that neither hinders the other.
        rest = _without(metric.basis, probes)
        images = _without(metric.basis, product(rest * metric.scale) * metric.scale)
        shares = (rest**2).sum(axis=0) + 1e-6
        # A row's norm bounds its diagonal entry, and is sure where Hutchinson's estimate is not.
        norms = np.sqrt(((images**2).sum(axis=0) + 1e-6) / shares)
        change = _stretches(np.maximum((rest * images).sum(axis=0) / shares, norms / 2))
        if turn and np.abs(np.log(change)).max() < _SETTLED:
            break
        scale = metric.scale * change
        curvatures, basis = _extremes(product, scale, metric.basis, rank, rng)
        metric = Metric(scale, basis, _stretches(curvatures)).truncated(rank)
    directions = basis * scale
    return metric, curvatures / (frame.whiten(directions) ** 2).sum(axis=1), directions


def within_rank(metric: Metric, rank: int, rng: np.random.Generator) -> Metric:
    """About the nearest in KL divergence that has no more directions."""
    if len(metric.basis) <= rank:
        return metric
    diagonal = Metric.diagonal(metric.scale / np.sqrt(metric.diagonal_of(-2)))
    if not rank:
        return diagonal
    return low_rank(lambda rows: metric.colour_gradient(metric.whiten(rows)), diagonal, rank, rng)[
        0
    ]
