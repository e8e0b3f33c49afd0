"""Normal distributions with a sparse precision, under linear constraints (Rue and Held 2005).

An intrinsic precision is singular. Adding to its diagonal at a few *pins* lets it be factored, and
a correction of low rank takes that away again exactly, once the constraints hold.

Vectors lie along the last axis.
"""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
import qdldl
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dtrtri

from credibly.errors import InputError
from credibly.modeling.latent.selected import Array, Indices, SelectedInverse

_MOST_CONSTRAINT_NUMBERS = 20_000_000


def inverse_root(matrix: Array) -> tuple[Array, float]:
    """A lower `root` for which `root.T @ root` is the inverse; and the log determinant."""
    if not len(matrix):
        return matrix, 0.0
    lower, failed = dpotrf(matrix, lower=1)
    if failed or not np.isfinite(log_determinant := 2 * np.log(lower.diagonal()).sum()):
        raise np.linalg.LinAlgError("The precision is not positive definite.")
    return dtrtri(lower, lower=1)[0], float(log_determinant)


def _refilled(matrix: Any, entries: Array) -> Any:
    """A constructor's checks would take longer than factoring a small matrix does."""
    other = copy(matrix)
    other.data = entries
    return other


def _pairs(design: Any) -> tuple[Indices, Indices, Indices, Array]:
    """For each two entries in a row: the row, their columns in order, and their product."""
    rows = np.repeat(np.arange(design.shape[0]), np.diff(design.indptr))
    counts = design.indptr[rows + 1] - np.arange(design.nnz)
    first = np.repeat(np.arange(design.nnz), counts)
    second = first + np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    products = design.data[first] * design.data[second]
    return rows[first], design.indices[first], design.indices[second], products


class MarkovPattern:
    """All precisions `sum(c * matrix) + design.T @ diag(w) @ design`, for any `c` and `w`.

    Attributes:
        constraints: Rows whose product with a vector is always 0, as a dense matrix.
        pins: Places at which no vector in the null space of the `matrices` can be all 0.
    """

    def __init__(
        self, matrices: Sequence[Any], design: Any, constraints: Any = None, pins: Any = ()
    ) -> None:
        self.design = sparse.csr_array(design).sorted_indices()
        self.transposed, self.size = self.design.T.tocsr(), design.shape[1]
        constraints = sparse.csr_array((0, self.size) if constraints is None else constraints)
        if constraints.shape[0] * self.size > _MOST_CONSTRAINT_NUMBERS:
            raise InputError(
                f"{self.size:,} effects under {constraints.shape[0]:,} constraints are too many: "
                f"the limit of their product is {_MOST_CONSTRAINT_NUMBERS:,}. Join the separate "
                "parts of the graph by edges."
            )
        self.constraints, self.pins = constraints.toarray(), np.asarray(pins, np.intp)
        self.log_volume = inverse_root(self.constraints @ self.constraints.T)[1]

        rows, *pair, products = _pairs(self.design)
        uppers = [sparse.triu(matrix, format="coo") for matrix in matrices]
        parts = [pair, *((upper.row, upper.col) for upper in uppers), [np.arange(self.size)] * 2]
        keys = [column.astype(np.int64) * self.size + row for row, column in parts]
        distinct, places = np.unique(np.concatenate(keys), return_inverse=True)
        of_rows, *of_matrices, self.diagonal = np.split(
            places, np.cumsum(list(map(len, keys[:-1])))
        )
        self._columns, self._rows = np.divmod(distinct, max(self.size, 1))
        starts = np.searchsorted(self._columns, np.arange(self.size + 1))
        self._upper = sparse.csc_matrix(
            (np.ones(len(distinct)), self._rows, starts), (self.size,) * 2
        )
        shape = (len(distinct), design.shape[0])
        self.from_rows = sparse.csr_array((products, (of_rows, rows)), shape)
        stacked = [
            sparse.coo_array((upper.data, (at, np.zeros_like(at))), (len(distinct), 1))
            for upper, at in zip(uppers, of_matrices, strict=True)
        ]
        self.from_matrices = sparse.hstack(stacked or [sparse.coo_array((0, 0))], format="csr")
        self._selection: tuple[SelectedInverse, Indices] | None = None

    def upper(self, entries: Any) -> Any:
        """The upper triangle with these entries, of which none is dropped for being 0."""
        return _refilled(self._upper, entries)

    @cached_property
    def _mirrored(self) -> Any:
        """Each entry of the whole matrix is its place in the upper triangle, from 1."""
        upper = self.upper(np.arange(1, len(self._rows) + 1))
        return sparse.csr_array(upper + sparse.triu(upper, 1).T)

    def symmetric(self, entries: Array) -> Any:
        return _refilled(self._mirrored, entries[self._mirrored.data - 1])

    def inverse_entries(self, lower: Any, pivots: Array, order: Indices) -> Array:
        """Those within this pattern, from a factorisation. Each has the same order and fill."""
        if self._selection is None:
            selected, position = SelectedInverse(lower), np.argsort(order)
            places = selected.places(position[self._rows], position[self._columns])
            self._selection = selected, places
        return self._selection[0](lower.data, pivots)[self._selection[1]]

    def outer_entries(self, vectors: Array) -> Array:
        """Those of `vectors.T @ vectors`."""
        return sum((v[self._rows] * v[self._columns] for v in vectors), np.zeros(len(self._rows)))

    def traces(self, entries: Array) -> Array:
        """Of each of the `matrices` times the symmetric matrix with these entries."""
        return (entries * self._multiplicities) @ self.from_matrices

    @cached_property
    def to_rows(self) -> Any:
        """From the entries of a covariance to the variance of each row."""
        return sparse.csr_array(self.from_rows.T.multiply(self._multiplicities))

    @cached_property
    def _multiplicities(self) -> Array:
        """How often each entry stands in the whole matrix."""
        return np.where(self._rows == self._columns, 1.0, 2.0)


class MarkovNormal:
    """With mean 0. Raises `LinAlgError` unless it is proper.

    Attributes:
        log_determinant: Of the precision, within the space that the constraints leave.
        noise_size: The length of what `colour` takes.
    """

    def __init__(
        self, pattern: MarkovPattern, coefficients: Array, weights: Array, pinning: Any = 1.0
    ) -> None:
        """`pinning` should be near the precision of each pin's own distribution."""
        self._pattern, pins, size = pattern, pattern.pins, pattern.size
        self.noise_size, pinning = size + len(pins), np.broadcast_to(pinning, pins.shape)
        entries = pattern.from_matrices @ coefficients + pattern.from_rows @ weights
        entries[pattern.diagonal[pins]] += pinning
        self.log_determinant = self._factor(entries)

        self._constraints = self._pulls = self._slack = np.zeros((0, size))
        if len(pins) or len(pattern.constraints):
            self._constrain(pinning)

    def _constrain(self, pinning: Array) -> None:
        """Conditions on the constraints, and then lets go of the pins."""
        pattern, pins = self._pattern, self._pattern.pins
        pulls = self._solve_pinned(pattern.constraints)
        root, log_determinant = inverse_root(pulls @ pattern.constraints.T)
        self._constraints, self._pulls = root @ pattern.constraints, root @ pulls
        self.log_determinant += log_determinant - pattern.log_volume

        units = np.zeros((len(pins), pattern.size))
        units[np.arange(len(pins)), pins] = 1
        slack = self._solve_pinned(units) - self._pulls[:, pins].T @ self._pulls
        root, log_determinant = inverse_root(np.diag(1 / pinning) - slack[:, pins])
        self._slack = root @ slack
        self.log_determinant += log_determinant + np.log(pinning).sum()

    def _factor(self, entries: Array) -> float:
        if not self._pattern.size:
            return 0.0
        try:
            self._solver = qdldl.Solver(self._pattern.upper(entries), upper=True)
        except RuntimeError as error:  # a pivot of 0
            raise np.linalg.LinAlgError(str(error)) from None
        self._lower, self._pivots, self._order = self._solver.factors()
        if not ((self._pivots > 0) & (self._pivots < np.inf)).all():
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        return float(np.log(self._pivots).sum())

    def _solve_pinned(self, vectors: Array) -> Array:
        if not vectors.size:
            return vectors
        if vectors.ndim == 1:
            return self._solver.solve(vectors)
        return np.array([self._solver.solve(vector) for vector in vectors])

    def solve(self, vectors: Array) -> Array:
        """The covariance times each."""
        found = self._solve_pinned(vectors)
        if len(self._pulls) or len(self._slack):
            found += (vectors @ self._slack.T) @ self._slack
            found -= (vectors @ self._pulls.T) @ self._pulls
        return found

    @cached_property
    def _triangles(self) -> Any:
        from scipy.sparse.linalg import splu  # slow to import

        # Its factors are itself and the identity, and solve for many vectors in one call.
        unit = sparse.csc_array(self._lower) + sparse.eye_array(self._pattern.size, format="csc")
        return splu(unit, "NATURAL", diag_pivot_thresh=0, options={"Equil": False})

    @cached_property
    def _positions(self) -> Indices:
        return np.argsort(self._order)

    def colour(self, noise: Array) -> Array:
        """The draws that rows of standard normal `noise` stand for."""
        if not (size := self._pattern.size):
            return noise
        scaled = noise[:, :size] / np.sqrt(self._pivots)
        found = self._triangles.solve(scaled.T, "T").T.take(self._positions, axis=1)
        if len(self._pulls) or len(self._slack):
            along = np.hstack([noise[:, size:], -found @ self._constraints.T])
            found += along @ np.vstack([self._slack, self._pulls])
        return found

    def whiten_gradient(self, gradients: Array) -> Array:
        """The transpose of `colour`."""
        if not self._pattern.size:
            return gradients
        free = gradients - (gradients @ self._pulls.T) @ self._constraints
        found = self._triangles.solve(free.take(self._order, axis=1).T).T / np.sqrt(self._pivots)
        return np.hstack([found, gradients @ self._slack.T])

    @cached_property
    def _covariances(self) -> Array:
        """Within the pattern."""
        if not (pattern := self._pattern).size:
            return np.zeros(0)
        found = pattern.inverse_entries(self._lower, self._pivots, self._order)
        return found + pattern.outer_entries(self._slack) - pattern.outer_entries(self._pulls)

    @property
    def variances(self) -> Array:
        return self._covariances[self._pattern.diagonal]

    @property
    def row_variances(self) -> Array:
        """Of the design times a draw."""
        return self._pattern.to_rows @ self._covariances

    @property
    def traces(self) -> Array:
        """The expectation of `x @ matrix @ x`, for each of the pattern's matrices."""
        return self._pattern.traces(self._covariances)


def markov_normal(precision: Any, constraints: Any = None, pins: Any = ()) -> MarkovNormal:
    """With one precision, such as a prior's."""
    pattern = MarkovPattern(
        [precision], sparse.csr_array((0, precision.shape[0])), constraints, pins
    )
    return MarkovNormal(pattern, np.ones(1), np.zeros(0))
