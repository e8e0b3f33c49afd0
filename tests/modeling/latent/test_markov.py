"""The sparse algebra against dense algebra in a basis of the constrained space."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian

from credibly.modeling.latent.markov import MarkovPattern, markov_normal
from credibly.modeling.latent.normal import FieldNormal, FieldPrior


def lattice(side):
    path = laplacian(sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side)))
    return sparse.csr_array(sparse.kronsum(path, path))


@settings(max_examples=25)
@given(st.integers(2, 18), st.integers(0, 30), st.integers(0, 3), st.integers(0, 2**16))
def test_a_field_has_the_dense_covariance(side, groups, weights, seed):
    rng, cells, rows = np.random.default_rng(seed), side**2, 150
    size = cells + groups
    parts = [lattice(side), sparse.eye_array(groups)]
    matrices = [sparse.block_diag([p * (k == n) for k, p in enumerate(parts)]) for n in (0, 1)]
    design = sparse.random_array((rows, size), density=min(2 / size, 1), rng=rng)
    columns, row_weights = rng.normal(size=(rows, weights)), rng.gamma(1, size=rows)
    constraint = (np.arange(size) < cells)[None] * 1.0
    pattern = MarkovPattern(matrices, design, constraint, [rng.integers(cells)])
    prior = FieldPrior(pattern, rng.gamma(3, size=2), np.array([0.7]), np.ones(weights), 0.0)
    normal = FieldNormal(prior, columns, row_weights)

    whole = np.hstack([design.toarray(), columns])
    precision = prior.times(np.eye(size + weights)) + (whole.T * row_weights) @ whole
    basis = linalg.null_space(np.pad(constraint, ((0, 0), (0, weights))))
    covariance = basis @ np.linalg.solve(basis.T @ precision @ basis, basis.T)
    root = normal.colour(np.eye(normal.noise_size))
    for found, expected in [
        (normal.log_determinant, np.linalg.slogdet(basis.T @ precision @ basis)[1]),
        (normal.solve(np.eye(size + weights)), covariance),
        (root.T @ root, covariance),
        (normal.whiten_gradient(np.eye(size + weights)), root.T),
        (normal.row_variances, np.diag(whole @ covariance @ whole.T)),
        (normal.weight_variances, np.diag(covariance)[size:]),
        (normal.traces, [np.sum(m.toarray() * covariance[:size, :size]) for m in matrices]),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-8)


def test_an_intrinsic_prior_has_the_pseudoinverse():
    precision = lattice(25)
    normal = markov_normal(precision, np.ones((1, 625)), [0])
    values, vectors = np.linalg.eigh(precision.toarray())
    np.testing.assert_allclose(normal.variances, vectors[:, 1:] ** 2 @ (1 / values[1:]))
    assert normal.log_determinant == pytest.approx(np.log(values[1:]).sum())


@pytest.mark.parametrize("corner", [1.0, 0.5, np.nan])
def test_an_improper_precision_raises(corner):
    with pytest.raises(np.linalg.LinAlgError):
        markov_normal(sparse.csr_array([[1.0, 1.0], [1.0, corner]]))
