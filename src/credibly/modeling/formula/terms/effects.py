"""A term's parameters and effects, as a function of their free coordinates."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
from scipy import sparse

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.coordinates import Coordinates, Parts
from credibly.modeling.formula.group_effects import product_with
from credibly.modeling.formula.terms.conditional import Conditional, Evidence
from credibly.modeling.formula.terms.markovian import Chain, Map
from credibly.modeling.formula.terms.rough import RoughTerm
from credibly.modeling.formula.terms.spectral import Spectral
from credibly.modeling.latent.blocks import Hyperparameter
from credibly.modeling.protocols import Evaluation, Term

MOST_MODES = 1000


def _conditional(rough: RoughTerm) -> Conditional:
    of = rough.placed.structure
    if of.mode_count is not None and of.mode_count <= MOST_MODES:
        return Spectral(rough)
    return Chain(rough) if of.is_chain else Map(rough)


class TermEffects:
    """What only JAX needs is worked out at the first call."""

    def __init__(
        self,
        rough: RoughTerm,
        columns: Array,
        mean: Array,
        earlier: Sequence[Any],
        coordinates: Coordinates,
    ) -> None:
        """The weights of `columns` lie near `mean`. `earlier` has the designs of other effects."""
        self._rough, self._columns, self._mean, self._earlier = rough, columns, mean, earlier
        self._scalars = {name: (s, coordinates.take(name)) for name, s in rough.scalars.items()}
        self.hyperparameters = {name: Hyperparameter(s) for name, (s, _) in self._scalars.items()}
        self._name, self._conditional = rough.placed.structure.name, _conditional(rough)
        self._key = coordinates.take(self._name, self._conditional.size)

    @cached_property
    def _score(self) -> tuple[Array, Array, list[Any]]:
        """At `mean`, and how it falls with the weights and with each of the earlier effects."""
        design = self._rough.placed.design
        weighted = (sparse.diags_array(self._rough.information) @ design).T
        response = weighted @ self._columns
        couplings = [product_with(sparse.csr_array(weighted @ other)) for other in self._earlier]
        return design.T @ self._rough.pull - response @ self._mean, response, couplings

    def evaluate(
        self, parts: Parts, shift: jax.Array, earlier: Sequence[jax.Array], weight: Any
    ) -> tuple[jax.Array, Evaluation]:
        terms, values = [], {}
        for name, (scalar, key) in self._scalars.items():
            values[name], log_prior = scalar(parts[key])
            terms.append(Term(name, log_prior))
        base, response, couplings = self._score
        taken = [of(effects.ravel()) for of, effects in zip(couplings, earlier, strict=True)]
        rows = Evidence(base, response, sum(taken[1:], taken[0]) if taken else None, shift, weight)
        found, log_prior = self._conditional(values, parts[self._key], rows)
        terms.append(Term(self._name, log_prior))
        return found, Evaluation(terms, values | {self._name: found})
