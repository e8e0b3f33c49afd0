"""A regression's priors at the draws of its posterior."""

from collections.abc import Callable

import numpy as np
from numpyro.distributions import ImproperUniform
from scipy import special

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.encoding import Grouping
from credibly.modeling.formula.families.levels import Ordinal
from credibly.modeling.formula.scalars import in_numpy
from credibly.modeling.formula.specification import Specification
from credibly.modeling.protocols import Draws


def on_prior_scale(specification: Specification, draws: Draws) -> dict[str, Array]:
    """Each parameter that has a prior, at the predictors' means if the prior applies there."""
    priors, names = specification.priors, specification.rows.design.names
    means = dict(zip(names, specification.basis.means, strict=True))
    shift = sum(means[name] * draws[name] for name in specification.coefficients)
    values = {name: draws[name] for name in priors.words}
    for name, at_means, is_normal in zip(names, priors.at_means, priors.is_normal, strict=True):
        if at_means and is_normal:
            values[name] = draws[name] + shift
    if isinstance(specification.family, Ordinal) and "cutpoints" not in priors.given:
        values["cutpoints"] = draws["cutpoints"] - np.reshape(shift, (-1, 1))
    return values


def correlation_matrices(grouping: Grouping, draws: Draws) -> Array:
    """As `(draw, ..., effect, effect)`."""
    shape = draws[grouping.sd_names[0]].shape
    matrices = np.tile(np.eye(len(grouping.names)), (*shape, 1, 1))
    for place, (a, b) in enumerate(grouping.pairs):
        matrices[..., a, b] = matrices[..., b, a] = draws[grouping.correlation_name][:, place]
    return matrices


def log_priors(specification: Specification, draws: Draws) -> dict[str, Array]:
    """Up to constants. The default priors of a family's own parameters are left out."""
    priors, values, found = specification.priors, on_prior_scale(specification, draws), {}
    for j, name in enumerate(specification.rows.design.names):
        if priors.is_normal[j]:
            found[name] = -0.5 * ((values[name] - priors.means[j]) / priors.sds[j]) ** 2
    for name, prior in priors.others.items():
        if name in priors.given or name not in specification.family.own(centred=True):
            (found[name],) = in_numpy(prior.log_prob, values[name])
    for grouping in (g for g in specification.rows.groupings if g.pairs):
        power = priors.concentrations[grouping.correlation_name] - 1
        log_determinant = np.linalg.slogdet(correlation_matrices(grouping, draws))[1]
        found[grouping.correlation_name] = power * np.nan_to_num(log_determinant, neginf=-40)
    return {name: x.reshape(len(x), -1).sum(axis=1) for name, x in found.items()}


def marginal_prior(
    specification: Specification, name: str, entry: int
) -> Callable[[Array], Array] | None:
    """The prior density of one entry of `on_prior_scale`, if it is proper and known."""
    priors, names = specification.priors, specification.rows.design.names
    for grouping in specification.rows.groupings:
        if name == grouping.correlation_name and grouping.pairs:
            first = grouping.pairs[entry // len(specification.family.parts())][0]
            size = next(len(span) for span in grouping.spans if first in span)
            power = priors.concentrations[name] - 1 + size / 2
            scale = 2 ** (2 * power - 1) * special.beta(power, power)
            return lambda r: np.where(np.abs(r) < 1, np.abs(1 - r**2) ** (power - 1), 0) / scale
    if name not in priors.others:
        mean, sd = priors.means[names.index(name)], priors.sds[names.index(name)]
        return lambda x: np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
    prior = priors.others[name]
    if isinstance(prior, ImproperUniform) or (name == "cutpoints" and name not in names):
        return None

    def density(x: Array) -> Array:
        log_density, inside = in_numpy(lambda at: (prior.log_prob(at), prior.support(at)), x)
        return np.where(inside, np.exp(log_density), 0)

    return density
