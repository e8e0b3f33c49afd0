"""The priors of a regression: defaults that scale with the data, and the user's own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpyro import distributions as dist
from scipy import linalg

from credibly.errors import InputError, unknown
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.design import Basis, Design
from credibly.modeling.likelihood import check_priors
from credibly.modeling.precision import upcast

_WIDTH = 2.5


@dataclass(frozen=True)
class NormalPriors:
    """One prior per coefficient: `rows @ weights ~ Normal(means, sds)` for a basis's weights."""

    rows: Array
    means: Array
    sds: Array


def read_priors(priors: Any, coefficients: list[str], scales: Sequence[str]) -> dict[str, Any]:
    """The user's priors, checked and in float64."""
    check_priors(priors, "priors")
    for name, prior in priors.items():
        if name not in coefficients and name not in scales:
            raise unknown("parameter in priors", name, [*coefficients, *scales])
        if prior.shape() != () or prior.support.is_discrete:
            raise InputError(
                f"priors[{name!r}] must be a continuous distribution of one number, such as "
                f"Normal(0, 1), not {type(prior).__name__} of shape {prior.shape()}."
            )
        support = getattr(prior.support, "base_constraint", prior.support)  # of an ImproperUniform
        if name in scales and not getattr(support, "lower_bound", -1) >= 0:
            raise InputError(
                f"{name!r} is positive, but priors[{name!r}] allows negative values. Use one "
                "such as HalfNormal(1), or TruncatedNormal(1, 0.5, low=0)."
            )
        if is_normal(prior) and not (np.isfinite(prior.loc) and 0 < prior.scale < np.inf):
            raise InputError(f"priors[{name!r}] needs a finite mean and a positive, finite scale.")
    return upcast(dict(priors))


def is_normal(prior: Any) -> bool:
    return type(prior) is dist.Normal


def normal_priors(
    design: Design, basis: Basis, extent: tuple[float, float], given: Mapping[str, Any]
) -> NormalPriors:
    """The defaults, except where the user gave a normal prior, which then costs nothing extra."""
    location, spread = extent
    # The norm is 1 / sd of what other columns leave unexplained of a column. With its plain sd,
    # the prior would fight the data in `year * group`, whose coefficients are huge and cancel.
    per_unit = np.array([linalg.norm(row) for row in basis.to_centred])
    rows = basis.to_centred.copy()
    means = np.where(design.baseline, location, 0.0)
    sds = _WIDTH * spread * np.where(design.baseline, 1.0, per_unit)
    for j, name in enumerate(design.names):
        if name in given and is_normal(prior := given[name]):
            rows[j], means[j], sds[j] = basis.to_coefficients[j], prior.loc, prior.scale
    return NormalPriors(rows, means, sds)


def describe(prior: Any) -> str:
    """`HalfNormal(scale=2)`."""
    arguments = []
    if isinstance(base := getattr(prior, "base_dist", None), dist.Distribution) and (
        "Truncated" in type(prior).__name__
    ):
        arguments.append(describe(base))
    for name in prior.arg_constraints:
        if np.shape(value := getattr(prior, name)) == ():
            arguments.append(f"{name}={float(value):.4g}")
    return f"{type(prior).__name__}({', '.join(arguments)})"
