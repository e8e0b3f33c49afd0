"""The values that a discrete PyMC variable can take."""

from typing import Any

import numpy as np

from credibly.errors import InputError, listed
from credibly.modeling.lattice import Lattice

# From a distribution's parameters, in PyMC's order, to its least and greatest value.
_LIMITS: dict[str, Any] = {
    "Bernoulli": lambda p: (0, 1),
    "BetaBinomial": lambda n, alpha, beta: (0, n),
    "Binomial": lambda n, p: (0, n),
    "Categorical": lambda p: (0, p.shape[-1].eval() - 1),
    "DiscreteUniform": lambda lower, upper: (lower, upper),
    "Geometric": lambda p: (1, None),
    "NegativeBinomial": lambda n, p: (0, None),
    "Poisson": lambda mu: (0, None),
}


def _known(model: Any, limit: Any) -> Any:
    """`None` if it depends on a parameter. PyMC's density is then -inf beyond it."""
    from pytensor.graph import Variable
    from pytensor.graph.traversal import ancestors

    if isinstance(limit, Variable):
        limit = limit.eval() if set(model.basic_RVs).isdisjoint(ancestors([limit])) else None
    return None if limit is None else np.array(limit, float)


def lattice_of(model: Any, rv: Any) -> Lattice:
    import pymc

    op = rv.owner.op
    for kind, limits in _LIMITS.items():
        if isinstance(op, getattr(pymc, kind)):
            low, high = (_known(model, limit) for limit in limits(*op.dist_params(rv.owner)))
            return Lattice(low, None if low is None else high)
    raise InputError(
        f"{rv.name!r} is discrete and not observed, which only these can be: {listed(_LIMITS)}. "
        "Write it with those, or sum it out with pm.Mixture or pymc_extras.marginalize. If it "
        "stands for missing values, drop their rows."
    )
