"""Linear algebra on many small matrices at once.

The batch is the last axis, so each step is one long vector operation. LAPACK takes the matrices
one by one, and NumPy has no batched triangular solve.
"""

import numpy as np

from credibly.methods.numerics import Floats


def cholesky(matrices: Floats) -> Floats:
    lower = np.zeros_like(matrices)
    for j in range(len(matrices)):
        column = matrices[j:, j] - np.einsum("ikb,kb->ib", lower[j:, :j], lower[j, :j])
        lower[j:, j] = column / np.sqrt(column[0])
    return lower


def solve_lower(lower: Floats, vectors: Floats) -> Floats:
    solution = np.empty(vectors.shape)
    for j in range(len(lower)):
        known = np.einsum("kb,kb->b", lower[j, :j], solution[:j])
        solution[j] = (vectors[j] - known) / lower[j, j]
    return solution


def solve_transposed(lower: Floats, vectors: Floats) -> Floats:
    """With both axes reversed, the transpose is lower triangular again."""
    return solve_lower(lower.swapaxes(0, 1)[::-1, ::-1], vectors[::-1])[::-1]


def inverse(lower: Floats) -> Floats:
    """Of the matrices that have these Cholesky factors (Takahashi's recursion)."""
    result = np.empty_like(lower)
    for j in reversed(range(len(lower))):
        below = slice(j + 1, None)
        slopes = lower[below, j] / lower[j, j]
        column = -np.einsum("ikb,kb->ib", result[below, below], slopes)
        result[below, j] = result[j, below] = column
        result[j, j] = lower[j, j] ** -2 - np.einsum("kb,kb->b", column, slopes)
    return result
