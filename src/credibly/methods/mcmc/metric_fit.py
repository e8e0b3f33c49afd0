"""Fit the metric to draws and their gradients (Seyboldt, Carlson and Carpenter).

The map that brings the target closest to a standard normal in Fisher divergence has the covariance
`S` that solves `S @ cov(gradients) @ S = cov(draws)`. For a Gaussian target that is exact after as
few draws as dimensions, wherever they lie; so short windows suffice.
"""

import numpy as np

from credibly.methods.mcmc.metric import DENSE_SIZE, MAX_RANK, Floats, Metric

_RIDGE = 1e-5
_MOST_CHANGE = 1e4  # of a scale in one window; a flat direction would otherwise overflow at once
_LEAST_STRETCH = 1.4  # a direction that is nearer to 1 than this does not repay its cost
_SCORED_DRAWS = 96
_DRAWS_FOR_DIRECTIONS = 100


def _centred(values: Floats) -> Floats:
    return (values - values.mean(axis=(0, 1))).reshape(-1, values.shape[-1])


def _spread(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))


def _limited(scale: Floats, previous: Floats) -> Floats:
    scale = np.where(scale > 0, scale, previous)  # NaN too: no chain moved
    return np.clip(scale, previous / _MOST_CHANGE**2, previous * _MOST_CHANGE)


def _leading(rows: Floats, count: int) -> Floats:
    """The directions in which `rows` vary most, by subspace iteration from some of the rows."""
    sketch = rows[np.linspace(0, len(rows) - 1, min(count, len(rows))).astype(int)]
    return (sketch @ rows.T) @ rows


def _subspace(draws: Floats, gradients: Floats) -> Floats:
    """Orthonormal rows that span the directions that are far too wide or far too narrow."""
    size = draws.shape[1]
    if size <= 2 * MAX_RANK:
        return np.eye(size)
    both = np.concatenate([_leading(draws, MAX_RANK // 2), _leading(gradients, MAX_RANK + 16)])
    return np.linalg.qr(both.T)[0].T


def _with_directions(scale: Floats, draws: Floats, gradients: Floats) -> Metric:
    draws, gradients = draws / scale, gradients * scale
    span = _subspace(draws, gradients)
    x, g = draws @ span.T, gradients @ span.T
    ridge = np.eye(len(span)) * (_RIDGE * len(x))
    # With L @ L.T = cov(gradients), S = inv(L).T @ sqrt(L.T @ cov(draws) @ L) @ inv(L).
    lower = np.linalg.cholesky(g.T @ g + ridge)
    values, vectors = np.linalg.eigh(lower.T @ (x.T @ x + ridge) @ lower)
    root = np.linalg.solve(lower.T, vectors * np.abs(values) ** 0.25)
    variances, directions = np.linalg.eigh(root @ root.T)
    stretch = np.sqrt(np.abs(variances)).clip(1 / _MOST_CHANGE, _MOST_CHANGE)
    strength = np.abs(np.log(stretch))
    kept = np.argsort(-strength)[:MAX_RANK]
    least = 1.0 if len(scale) <= DENSE_SIZE else _LEAST_STRETCH
    kept = kept[strength[kept] > np.log(least)]
    return Metric(scale, directions[:, kept].T @ span, stretch[kept])


def _cost(metric: Metric, draws: Floats, gradients: Floats, work: float) -> float:
    """The work of an independent draw, up to a factor.

    A trajectory must cross the widest direction in steps that suit the narrowest. The fourth
    powers of the scales measure both (Langmore, Dikovsky, Geraedts, Norgaard and Von Behren 2019).
    """
    steps = 1.0
    for rows in (metric.whiten(draws), metric.whiten_gradient(gradients)):
        first, second = np.array_split(rows, 2)  # different chains, so nearly independent
        steps *= np.mean((first @ second.T) ** 2) ** 0.25
    size = len(metric.scale)
    return steps * (work + size * (30 + (2 * len(metric.basis) if size > DENSE_SIZE else 0)))


def fit_metric(positions: Floats, gradients: Floats, previous: Metric, work: float) -> Metric:
    """The best of a few metrics for draws `(chain, draw, size)` of a gradient that costs `work`."""
    with np.errstate(all="ignore"):
        draws, gradients = _centred(positions), _centred(gradients)
        count, size = draws.shape
        spread = _spread(draws)
        fisher = _limited(np.sqrt(spread / _spread(gradients)), previous.scale)
        if count < min(2 * size, _DRAWS_FOR_DIRECTIONS):
            return Metric.diagonal(fisher)
        scales = [fisher] if size <= DENSE_SIZE else [fisher, _limited(spread, previous.scale)]
        candidates = [Metric.diagonal(scale) for scale in scales]
        for scale in scales:
            try:
                candidates.append(_with_directions(scale, draws, gradients))
            except np.linalg.LinAlgError:
                continue  # overflow far out in the tails
        scored = np.linspace(0, count - 1, min(count, 2 * _SCORED_DRAWS)).astype(int)
        costs = np.array([_cost(m, draws[scored], gradients[scored], work) for m in candidates])
        return candidates[int(np.argmin(np.nan_to_num(costs, nan=np.inf)))]
