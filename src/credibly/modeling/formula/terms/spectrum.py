"""The eigenvalues of an intrinsic field's covariance, or a few that stand for them all."""

from typing import Any

import numpy as np
from scipy import sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.latent.markov import markov_normal

_MOST_DENSE = 300
_SHIFTS, _CANDIDATES = 5, 200


def spectrum(
    precision: Any, nullity: int, log_determinant: float, total_variance: float
) -> tuple[Array, Array]:
    """Those that are not 0, and how many each stands for.

    For a large field this is a quadrature rule, which is exact for ten sums that sparse algebra
    gives. A prior needs only `sum(log(1 + shift * eigenvalue))`, which is smooth between them.
    """
    size = precision.shape[0]
    if size <= _MOST_DENSE:
        return 1 / np.linalg.eigvalsh(precision.toarray())[nullity:], np.ones(size - nullity)
    from scipy.optimize import nnls  # slow to import

    nodes = np.geomspace(0.5 / precision.diagonal().max(), total_variance, _CANDIDATES)
    sums = [
        (np.ones_like(nodes), size - nullity),
        (nodes, total_variance),
        (1 / nodes, precision.trace()),
        (1 / nodes**2, precision.multiply(precision).sum()),
        (np.log(nodes / nodes[0]), -log_determinant - (size - nullity) * np.log(nodes[0])),
    ]
    for shift in np.geomspace(2 / total_variance, 1, _SHIFTS):
        shifted = markov_normal(precision + shift * sparse.eye_array(size)).log_determinant
        sums.append((np.log1p(shift * nodes), shifted - log_determinant - nullity * np.log(shift)))
    rows = np.array([row / total for row, total in sums])
    norms = np.linalg.norm(rows, axis=0)
    counts = nnls(rows / norms, np.ones(len(rows)), maxiter=100 * _CANDIDATES)[0] / norms
    return nodes[counts > 0], counts[counts > 0]
