"""The exponential families of the nodes.

Statistics, their expectations (*moments*) and natural parameters are flat vectors along the last
axis, so that a log density is a dot product. A symmetric matrix keeps its upper triangle, with the
entries off the diagonal doubled in a natural parameter. What gives a log density also works in JAX.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = Any

_SMALLEST = 1e-300  # a draw of 0 would have no logarithm
_CACHED_NUMBERS = 100_000


def namespace(*arrays: Array) -> Any:
    return np if all(isinstance(array, np.ndarray) for array in arrays) else jnp


def joined(*parts: Array) -> Array:
    """End to end along the last axis, with the other axes broadcast."""
    xp = namespace(*parts)
    if len(shapes := {part.shape[:-1] for part in parts}) > 1:
        shape = np.broadcast_shapes(*shapes)
        parts = tuple(xp.broadcast_to(part, (*shape, part.shape[-1])) for part in parts)
    return xp.concatenate(parts, axis=-1)


def times(matrices: Array, vectors: Array) -> Array:
    return namespace(matrices, vectors).einsum("...ij,...j->...i", matrices, vectors)


def inner(first: Array, second: Array) -> Array:
    return namespace(first, second).einsum("...i,...i->...", first, second)


class Triangle(NamedTuple):
    """Where the entries of a symmetric matrix lie in its flat form, and how often each stands."""

    rows: NDArray[np.intp]
    columns: NDArray[np.intp]
    places: NDArray[np.intp]
    repeats: NDArray[np.float64]

    def flat(self, matrices: Array) -> Array:
        return matrices[..., self.rows, self.columns]

    def full(self, flat: Array) -> Array:
        return flat[..., self.places]

    def crossed(self, first: Array, second: Array) -> Array:
        """The outer product of two vectors, plus its transpose."""
        rows, columns = self.rows, self.columns
        return first[..., rows] * second[..., columns] + first[..., columns] * second[..., rows]


@cache
def triangle(size: int) -> Triangle:
    rows, columns = np.triu_indices(size)
    places = np.empty((size, size), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return Triangle(rows, columns, places, np.where(rows == columns, 1.0, 2.0))


def _factorised(matrices: Array) -> tuple[Array, Array]:
    """A `root` for which `root @ root.mT` is the inverse; and the log determinant."""
    if matrices.shape[-1] == 1:
        if not (matrices > 0).all():
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        return matrices**-0.5, np.log(matrices[..., 0, 0])
    lower = np.linalg.cholesky(matrices)
    return np.linalg.inv(lower).mT, 2 * np.log(np.linalg.diagonal(lower)).sum(axis=-1)


@dataclass(frozen=True)
class Gaussian:
    """Of a vector `x`, with the statistics `x` and `x xᵀ`. Its parents: a mean and a precision."""

    dimension: int

    def split(self, flat: Array) -> tuple[Array, Array]:
        return flat[..., : self.dimension], flat[..., self.dimension :]

    def statistics(self, x: Array) -> Array:
        pairs = triangle(self.dimension)
        return joined(x, x[..., pairs.rows] * x[..., pairs.columns])

    def mean(self, moments: Array) -> Array:
        return moments[..., : self.dimension]

    def given(self, mean: Array, precision: Array) -> tuple[Array, Array]:
        """The expected natural parameter, and the rest of the expected log density."""
        pairs, (first, second) = triangle(self.dimension), self.split(mean)
        quadratic = precision[..., :-1] * (pairs.repeats / -2)
        volume = (precision[..., -1] - self.dimension * np.log(2 * np.pi)) / 2
        linear = times(pairs.full(precision), first)
        return joined(linear, quadratic), inner(quadratic, second) + volume

    def message(self, parent: int, own: Array, mean: Array, precision: Array) -> Array:
        if parent == 0:
            return self.given(own, precision)[0]  # the density is symmetric in the two
        pairs, (x, xx), (m, mm) = triangle(self.dimension), self.split(own), self.split(mean)
        return joined((xx + mm - pairs.crossed(x, m)) * (pairs.repeats / -2), np.array([0.5]))

    def _shape_of(self, natural: Array) -> tuple[Array, Array, Array]:
        pairs, (linear, quadratic) = triangle(self.dimension), self.split(natural)
        root, log_determinant = _factorised(pairs.full(quadratic * (-2 / pairs.repeats)))
        return times(root, times(root.mT, linear)), root, log_determinant

    def expected(self, natural: Array) -> tuple[Array, Array]:
        """The moments and the entropy. Raises `LinAlgError` unless the distribution is proper."""
        mean, root, log_determinant = self._shape_of(natural)
        moments = self.statistics(mean)
        moments[..., self.dimension :] += triangle(self.dimension).flat(root @ root.mT)
        return moments, (self.dimension * np.log(2 * np.pi * math.e) - log_determinant) / 2

    def draw(self, natural: Array, count: int, rng: np.random.Generator) -> Array:
        """The first axis of `natural` has length 1 or `count`."""
        mean, root, _ = self._shape_of(natural)
        return mean + times(root, rng.standard_normal((count, *mean.shape[1:])))

    def moves(self, natural: Array) -> Array:
        """Changes `(plate, move, natural)` that shift the mean by one sd, each in its own way."""
        _, root, _ = self._shape_of(natural)
        return joined(np.linalg.inv(root), np.zeros(natural.shape[-1] - self.dimension))

    def support(self, natural: Array) -> float:
        """Roughly how many rows lie behind its least certain entry, where that limits normality."""
        return np.inf

    @property
    def freedom(self) -> int:
        return self.dimension


@dataclass(frozen=True)
class MatrixGamma:
    """Gamma and Wishart, with the statistics `X` and `log|X|`. Its parents: a shape and a rate."""

    dimension: int

    def statistics(self, x: Array) -> Array:
        xp = namespace(x)
        log_determinant = xp.log(x[..., 0, 0]) if self.dimension == 1 else xp.linalg.slogdet(x)[1]
        return joined(triangle(self.dimension).flat(x), log_determinant[..., None])

    def mean(self, moments: Array) -> Array:
        return triangle(self.dimension).full(moments)

    def _shapes(self, shape: Array) -> Array:
        """Those of the gamma variables on the diagonal of Bartlett's factor."""
        return shape - np.arange(self.dimension) / 2

    def _log_gamma(self, shape: Array) -> Array:
        pairs = self.dimension * (self.dimension - 1) / 2
        return special.gammaln(self._shapes(shape)).sum(axis=-1) + pairs * np.log(np.pi) / 2

    def given(self, shape: Array, rate: Array) -> tuple[Array, Array]:
        linear = -rate[..., :-1] * triangle(self.dimension).repeats
        rest = shape[..., 0] * rate[..., -1] - self._log_gamma(shape)
        return joined(linear, shape - (self.dimension + 1) / 2), rest

    def message(self, parent: int, own: Array, shape: Array, rate: Array) -> Array:
        return joined(-own[..., :-1] * triangle(self.dimension).repeats, shape)

    def _shape_of(self, natural: Array) -> tuple[Array, Array, Array]:
        pairs, shape = triangle(self.dimension), natural[..., -1:] + (self.dimension + 1) / 2
        if not (self._shapes(shape) > 0).all():
            raise np.linalg.LinAlgError("The shape is too small.")
        return shape, *_factorised(pairs.full(-natural[..., :-1] / pairs.repeats))

    def expected(self, natural: Array) -> tuple[Array, Array]:
        shape, root, of_rate = self._shape_of(natural)
        log_determinant = special.digamma(self._shapes(shape)).sum(axis=-1) - of_rate
        mean = shape * triangle(self.dimension).flat(root @ root.mT)
        entropy = self._log_gamma(shape) + shape[..., 0] * (self.dimension - of_rate)
        entropy -= natural[..., -1] * log_determinant
        return joined(mean, log_determinant[..., None]), entropy

    def _bartlett(self, shape: Array, leading: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Lower factors of draws at a rate of 1. The matrices' axes come first, for speed."""
        factor = np.zeros((self.dimension, self.dimension, *leading))
        for row, own in enumerate(np.moveaxis(self._shapes(shape), -1, 0)):
            rng.standard_normal(out=factor[row, :row])
            factor[row, :row] *= 0.5**0.5
            factor[row, row] = np.sqrt(rng.standard_gamma(own, leading) + _SMALLEST)
        return factor

    def _halves(self, root: Array, factor: Array) -> Array:
        """Times their transposes, they are the draws."""
        return root @ np.moveaxis(factor, (0, 1), (-2, -1)).copy()

    def draw(self, natural: Array, count: int, rng: np.random.Generator) -> Array:
        shape, root, _ = self._shape_of(natural)
        found = np.empty((count, *root.shape[1:]))
        step = count if len(root) > 1 else max(1, _CACHED_NUMBERS // root.size)
        for part in np.split(found, range(step, count, step)):
            halves = self._halves(root, self._bartlett(shape, part.shape[:-2], rng))
            np.matmul(halves, halves.mT.copy(), out=part)
        return found

    def moves(self, natural: Array) -> Array:
        pairs, (shape, root, _) = triangle(self.dimension), self._shape_of(natural)
        axes = np.linalg.inv(root)
        changes = pairs.crossed(axes[..., pairs.rows, :], axes[..., pairs.columns, :])
        lengths = np.sqrt(4 / pairs.repeats * shape)[..., None]
        return joined(changes * pairs.repeats / lengths, np.zeros(1))

    def support(self, natural: Array) -> float:
        return float(2 * natural[..., -1].min() / self.dimension)

    @property
    def freedom(self) -> int:
        return len(triangle(self.dimension).rows)


@dataclass(frozen=True)
class InvertedGamma(MatrixGamma):
    """The same distribution of a precision, whose value is given as its inverse, the covariance."""

    def statistics(self, x: Array) -> Array:
        return super().statistics(namespace(x).linalg.inv(x))

    def mean(self, moments: Array) -> Array:
        return np.linalg.inv(super().mean(moments))

    def _halves(self, root: Array, factor: Array) -> Array:
        """Inverting a triangle is far cheaper than inverting each draw."""
        for row in range(self.dimension):
            factor[row, row] = 1 / factor[row, row]
            earlier = np.einsum("i...,ij...->j...", factor[row, :row], factor[:row, :row])
            factor[row, :row] = -factor[row, row] * earlier
        return super()._halves(np.linalg.inv(root).mT, factor.swapaxes(0, 1))


@dataclass(frozen=True)
class Simplex:
    """Dirichlet, with the statistics `log p`. Its parent is a concentration."""

    dimension: int

    def statistics(self, x: Array) -> Array:
        xp = namespace(x)
        return xp.log(xp.maximum(x, _SMALLEST))

    def mean(self, moments: Array) -> Array:
        """The geometric one, which is as good wherever the distribution is nearly normal."""
        return special.softmax(moments, axis=-1)

    def given(self, concentration: Array) -> tuple[Array, Array]:
        return concentration - 1, -_log_beta(concentration)

    def expected(self, natural: Array) -> tuple[Array, Array]:
        if not ((concentration := natural + 1) > 0).all():
            raise np.linalg.LinAlgError("A concentration is not positive.")
        whole = special.digamma(concentration.sum(axis=-1, keepdims=True))
        moments = special.digamma(concentration) - whole
        return moments, _log_beta(concentration) - inner(natural, moments)

    def draw(self, natural: Array, count: int, rng: np.random.Generator) -> Array:
        parts = rng.standard_gamma(natural + 1, (count, *natural.shape[1:]))
        parts += _SMALLEST
        parts /= parts.sum(axis=-1, keepdims=True)
        return parts

    def moves(self, natural: Array) -> Array:
        concentration = natural + 1
        shares = concentration / concentration.sum(axis=-1, keepdims=True)
        return np.sqrt(concentration)[..., None] * (np.eye(self.dimension) - shares[..., None, :])

    def support(self, natural: Array) -> float:
        return float(natural.min())

    @property
    def freedom(self) -> int:
        return self.dimension - 1


def _log_beta(concentration: Array) -> Array:
    return special.gammaln(concentration).sum(axis=-1) - special.gammaln(concentration.sum(axis=-1))


@dataclass(frozen=True)
class Discrete:
    """Categorical, with an indicator for each category. Its parent is their probabilities."""

    dimension: int

    def given(self, probabilities: Array) -> tuple[Array, Array]:
        return probabilities, np.zeros(probabilities.shape[:-1])

    def message(self, parent: int, own: Array, probabilities: Array) -> Array:
        return own
