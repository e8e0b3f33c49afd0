"""The metric: a linear change of coordinates under which the target is nearly a standard normal."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from credibly.methods.mcmc.kernel import dot_products, read_row
from credibly.methods.numerics import Floats as Floats

DENSE_SIZE = 48
"""Up to this many coordinates, a program holds the map as one matrix."""
MAX_RANK = 64
_BLOCK = 4
_LEAST_STRETCH = 1e-12


class Metric(NamedTuple):
    """The map `x = scale * (z + ((basis @ z) * (stretch - 1)) @ basis)` from whitened `z`.

    The rows of `basis` are orthonormal, and the map stretches each by its own factor.
    """

    scale: Floats
    basis: Floats
    stretch: Floats

    @classmethod
    def diagonal(cls, scale: Floats) -> "Metric":
        return cls(scale, np.zeros((0, len(scale))), np.zeros(0))

    @classmethod
    def from_root(cls, rows: Floats) -> "Metric":
        """With the covariance `rows.T @ rows`."""
        scale = np.linalg.norm(rows, axis=0)
        _, stretch, basis = np.linalg.svd(rows / scale)
        return cls(scale, basis, np.maximum(stretch, _LEAST_STRETCH))

    def truncated(self, rank: int) -> "Metric":
        """With the directions whose loss would cost most in KL divergence."""
        if len(self.basis) <= rank:
            return self
        kept = np.argsort(-(self.stretch**-2 + 2 * np.log(self.stretch)), kind="stable")[:rank]
        return Metric(self.scale, self.basis[kept], self.stretch[kept])

    def diagonal_of(self, power: int) -> Floats:
        """Of that power of the stretching alone."""
        return np.maximum(1 + (self.stretch**power - 1) @ self.basis**2, _LEAST_STRETCH)

    @property
    def spread(self) -> Floats:
        """Each coordinate's standard deviation."""
        return self.scale * np.sqrt(self.diagonal_of(2))

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() + np.log(self.stretch).sum())

    def _stretched(self, rows: Floats, power: int) -> Floats:
        if not len(self.basis):
            return rows
        return rows + ((rows @ self.basis.T) * (self.stretch**power - 1)) @ self.basis

    def colour(self, whitened: Floats) -> Floats:
        return self.scale * self._stretched(whitened, 1)

    def whiten(self, offsets: Floats) -> Floats:
        return self._stretched(offsets / self.scale, -1)

    def colour_gradient(self, whitened: Floats) -> Floats:
        return self._stretched(whitened, -1) / self.scale

    def whiten_gradient(self, gradients: Floats) -> Floats:
        return self._stretched(gradients * self.scale, 1)

    def operator(self) -> "Dense | LowRank":
        """The map in shapes that do not depend on its rank, as a compiled program takes it."""
        size, rank = len(self.scale), len(self.basis)
        if size <= DENSE_SIZE:
            return Dense(self.colour(np.eye(size)))
        basis, excess = np.zeros((MAX_RANK, size)), np.zeros(MAX_RANK)
        basis[:rank], excess[:rank] = self.basis, self.stretch - 1
        blocks = np.int64(-(-rank // _BLOCK))
        return LowRank(
            self.scale, basis.reshape(-1, _BLOCK, size), excess.reshape(-1, _BLOCK), blocks
        )


class Dense(NamedTuple):
    matrix: Any

    def colour(self, whitened: jax.Array) -> jax.Array:
        return whitened @ self.matrix

    def whiten_gradient(self, gradient: jax.Array) -> jax.Array:
        return self.matrix @ gradient


class LowRank(NamedTuple):
    """Costs in proportion to the rank in use, a block of directions at a time."""

    scale: Any
    basis: Any
    excess: Any
    blocks: Any

    def _stretched(self, vector: jax.Array) -> jax.Array:
        def add_block(block: jax.Array, total: jax.Array) -> jax.Array:
            basis, excess = list(read_row(self.basis, block)), read_row(self.excess, block)
            for n, along in enumerate(dot_products(basis, [vector] * _BLOCK)):
                total += excess[n] * along * basis[n]
            return total

        return lax.fori_loop(jnp.int64(0), self.blocks, add_block, vector)

    def colour(self, whitened: jax.Array) -> jax.Array:
        return self.scale * self._stretched(whitened)

    def whiten_gradient(self, gradient: jax.Array) -> jax.Array:
        return self._stretched(self.scale * gradient)
