"""Fit the metric to draws alone (Haario, Saksman and Tamminen 2001)."""

import numpy as np

from credibly.methods.mcmc.metric import MAX_RANK, Floats, Metric

_MOST_DENSE = 500


def best_step(size: int) -> float:
    """Of a random walk on a standard normal (Gelman, Roberts and Gilks 1996)."""
    return 2.38 / np.sqrt(size)


def fit_covariance(positions: Floats, previous: Metric, step_size: float) -> Metric:
    """From draws `(chain, draw, size)` of a random walk whose steps were of about `step_size`.

    Few effective draws give a poor covariance, so it is shrunk towards what the step size implies.
    """
    size = positions.shape[-1]
    whitened = previous.whiten(positions - positions.mean(axis=1, keepdims=True))
    rows = whitened.reshape(-1, size)
    variances, implied = (rows**2).mean(axis=0), (step_size / best_step(size)) ** 2
    jumps = (np.diff(whitened, axis=1) ** 2).mean(axis=(0, 1))
    effective = len(rows) * np.nan_to_num(np.mean(jumps / (4 * variances)).clip(0, 1))
    variances = (effective * variances + 2 * implied) / (effective + 2)
    if size > _MOST_DENSE:
        fitted = Metric.diagonal(previous.spread * np.sqrt(variances))
    else:
        trust = effective / (effective + size)
        root = np.vstack(
            [rows * np.sqrt(trust / len(rows)), np.diag(np.sqrt((1 - trust) * variances))]
        )
        if not np.isfinite(root := previous.colour(root)).all() or np.abs(root).max() > 1e100:
            return previous
        fitted = Metric.from_root(np.asarray(np.linalg.qr(root, mode="r"))).truncated(MAX_RANK)
    return fitted if np.isfinite(fitted.log_volume) else previous
