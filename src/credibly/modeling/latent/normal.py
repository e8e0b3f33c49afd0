"""The normal distribution of a whole field, given a normal factor for each row."""

from functools import cached_property
from typing import Any

import numpy as np

from credibly.modeling.latent.markov import MarkovNormal, MarkovPattern, inverse_root
from credibly.modeling.latent.selected import Array


class FieldPrior:
    """At some hyperparameters. A field has its Markov effects first, and then its weights.

    Attributes:
        coefficients: Of the pattern's matrices.
        precisions: Of the weights.
        log_determinant: Of the whole precision, within the space that the constraints leave.
    """

    def __init__(
        self,
        pattern: MarkovPattern,
        coefficients: Array,
        pinning: Array,
        precisions: Array,
        log_determinant: float,
    ) -> None:
        self.pattern, self.coefficients, self.pinning = pattern, coefficients, pinning
        self.precisions, self.log_determinant = precisions, log_determinant

    @cached_property
    def _matrix(self) -> Any:
        return self.pattern.symmetric(self.pattern.from_matrices @ self.coefficients)

    def times_effects(self, effects: Array) -> Array:
        return (self._matrix @ effects.T).T if self.pattern.size else effects

    def times(self, fields: Array) -> Array:
        """The precision times each."""
        size = self.pattern.size
        parts = self.times_effects(fields[..., :size]), self.precisions * fields[..., size:]
        return np.concatenate(parts, axis=-1)


class FieldNormal:
    """With mean 0, and the prior's precision plus `weights` on the rows' linear predictors.

    The Markov effects are eliminated first, which leaves a small dense matrix for the weights.
    Raises `LinAlgError` unless it is proper. Vectors lie along the last axis.

    Attributes:
        log_determinant: Of the precision, within the space that the constraints leave.
        noise_size: The length of what `colour` takes.
    """

    def __init__(self, prior: FieldPrior, columns: Array, weights: Array) -> None:
        self._pattern = pattern = prior.pattern
        self._markov = MarkovNormal(pattern, prior.coefficients, weights, prior.pinning)
        # How far the effects give way to each weight, and what is then left of its column.
        self._yields = self._markov.solve((pattern.transposed @ (weights[:, None] * columns)).T)
        self._rest = columns - pattern.design @ self._yields.T if pattern.size else columns
        precision = (self._rest.T * weights) @ self._rest + np.diag(prior.precisions)
        precision += prior.times_effects(self._yields) @ self._yields.T
        self._root, log_determinant = inverse_root(precision)
        self.log_determinant = self._markov.log_determinant + log_determinant
        self.noise_size = self._markov.noise_size + len(precision)

    def _split(self, gradients: Array) -> tuple[Array, Array]:
        of_effects = gradients[..., : self._pattern.size]
        of_weights = gradients[..., self._pattern.size :] - of_effects @ self._yields.T
        return of_effects, of_weights @ self._root.T

    def _joined(self, effects: Array, whitened: Array) -> Array:
        weights = whitened @ self._root
        return np.concatenate([effects - weights @ self._yields, weights], axis=-1)

    def solve(self, vectors: Array) -> Array:
        """The covariance times each."""
        of_effects, whitened = self._split(vectors)
        return self._joined(self._markov.solve(of_effects), whitened)

    def colour(self, noise: Array) -> Array:
        """The draws that rows of standard normal `noise` stand for."""
        size = self._markov.noise_size
        return self._joined(self._markov.colour(noise[:, :size]), noise[:, size:])

    def whiten_gradient(self, gradients: Array) -> Array:
        """The transpose of `colour`."""
        of_effects, whitened = self._split(gradients)
        return np.hstack([self._markov.whiten_gradient(of_effects), whitened])

    @cached_property
    def row_variances(self) -> Array:
        """Of each row's linear predictor."""
        spread = self._rest @ self._root.T
        return np.maximum(self._markov.row_variances + np.einsum("rw,rw->r", spread, spread), 0)

    @property
    def weight_variances(self) -> Array:
        return (self._root**2).sum(axis=0)

    @property
    def traces(self) -> Array:
        """The expectation of `effects @ matrix @ effects`, for each of the pattern's matrices."""
        pattern, carried = self._pattern, self._root @ self._yields
        return self._markov.traces + pattern.traces(pattern.outer_entries(carried))
