"""Conjugate nodes, from which `from_nodes` makes a model."""

from credibly.modeling.nodes.distributions import (
    Categorical,
    Dirichlet,
    Gamma,
    MultivariateNormal,
    Normal,
    Wishart,
)

__all__ = ["Categorical", "Dirichlet", "Gamma", "MultivariateNormal", "Normal", "Wishart"]
