"""Batched algebra and packed moments, against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from credibly.factorization import batched, moments


@settings(max_examples=20)
@given(st.integers(1, 12), st.integers(1, 4), st.integers(0, 99))
def test_each_matrix_gets_what_lapack_gives_it(size, count, seed):
    rng = np.random.default_rng(seed)
    roots, vectors = rng.normal(size=(count, size, size + 2)), rng.normal(size=(size, count))
    matrices = roots @ roots.mT
    lower = batched.cholesky(np.moveaxis(matrices, 0, 2))
    solved = batched.solve_transposed(lower, batched.solve_lower(lower, vectors))
    assert_allclose(np.moveaxis(lower, 2, 0), np.linalg.cholesky(matrices))
    assert_allclose(np.moveaxis(batched.inverse(lower), 2, 0), np.linalg.inv(matrices))
    assert_allclose(solved.T, np.linalg.solve(matrices, vectors.T[..., None])[..., 0])

    packed = moments.pack(vectors, np.moveaxis(matrices, 0, 2))
    assert_allclose(moments.means_of(packed), vectors.T)
    assert_allclose(np.moveaxis(moments.covariances_of(packed), 2, 0), matrices)
