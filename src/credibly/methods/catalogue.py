"""Which method fits which kind of model, in words and with no heavy import.

The registry decides, by what a model offers. A test holds this page to it, on models of each kind.
"""

from typing import NamedTuple

FAMILIES = {
    "Exact Monte Carlo": (
        "nuts",
        "hmc",
        "chees",
        "mala",
        "metropolis",
        "gibbs",
        "smc",
        "sparse_gibbs",
        "pseudo_marginal",
        "exchange",
    ),
    "Inexact Monte Carlo": ("ula", "sgld", "sghmc", "subsampling", "abc"),
    "Asymptotic": ("map", "laplace", "inla"),
    "Optimisation": ("pathfinder", "vi", "svgd", "ep", "cavi"),
}

_DISCRETE = frozenset({"metropolis", "gibbs", "smc"})
_DENSITY = _DISCRETE | {"map", "laplace", "pathfinder", "vi"}
_GRADIENT = _DENSITY | {"nuts", "hmc", "chees", "mala", "ula", "svgd"}
_ROWS = _GRADIENT | {"sgld", "sghmc", "subsampling", "ep"}
_ESTIMATE = frozenset({"pseudo_marginal", "vi"})


class Kind(NamedTuple):
    """Models that the same methods fit. `usual` is the one that an option of `"auto"` goes to."""

    description: str
    usual: str
    methods: frozenset[str]


KINDS = {
    "formula_normal": Kind("from_formula: gaussian, lognormal", "nuts", _ROWS | {"inla", "cavi"}),
    "formula_log_concave": Kind(
        "from_formula: bernoulli, binomial, poisson, negative_binomial, gamma",
        "nuts",
        _ROWS | {"inla"},
    ),
    "formula_other": Kind("from_formula: the other families", "nuts", _ROWS),
    "likelihood": Kind("from_likelihood", "nuts", _ROWS),
    "loss": Kind("from_loss", "nuts", _ROWS),
    "numpyro": Kind("from_numpyro", "nuts", _GRADIENT),
    "pymc": Kind("from_pymc", "nuts", _GRADIENT),
    "density": Kind("from_density", "nuts", _GRADIENT),
    "no_gradient": Kind(
        "no gradient: from_density or from_loss in plain Python, a while_loop",
        "metropolis",
        _DENSITY,
    ),
    "rows_without_gradient": Kind(
        "no gradient, but rows in JAX: a loss that only jumps, a while_loop",
        "metropolis",
        _DENSITY | {"ep"},
    ),
    "discrete": Kind("a likelihood or density with discrete parameters", "gibbs", _DISCRETE),
    "nodes": Kind(
        "from_nodes, models.gaussian_mixture, models.topics", "cavi", _GRADIENT | {"cavi"}
    ),
    "sparse_regression": Kind(
        "models.sparse_regression", "sparse_gibbs", _GRADIENT | {"sparse_gibbs"}
    ),
    "linear_state_space": Kind("from_state_space: LinearGaussian", "nuts", _GRADIENT | _ESTIMATE),
    "state_space": Kind("from_state_space: StateSpace", "pseudo_marginal", _ESTIMATE),
    "estimator": Kind("from_estimator", "pseudo_marginal", _ESTIMATE),
    "unnormalized": Kind(
        "from_unnormalized, models.ising, models.ergm", "exchange", frozenset({"exchange"})
    ),
    "simulator": Kind("from_simulator", "abc", frozenset({"abc"})),
}
