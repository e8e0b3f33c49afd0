"""Bayesian matrix factorisation of ratings. `credibly.factorize` fits it."""

from credibly.factorization.fitted import Factorization

__all__ = ["Factorization"]
