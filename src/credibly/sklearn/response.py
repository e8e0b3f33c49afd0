"""The response of an estimator: a formula's family, and what it is like without any feature."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpyro import distributions as dist

from credibly.common.options import check_positive
from credibly.errors import InputError, unknown
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.families import look_up
from credibly.modeling.formula.families.base import Family, Own
from credibly.modeling.formula.families.levels import Categorical
from credibly.modeling.formula.model import from_formula
from credibly.modeling.formula.prior_text import read_prior
from credibly.modeling.precision import upcast

SLOPES_SD = "beta_sigma"
WIDTH = 2.5  # of the default priors, in spreads, as for a formula


class Response(NamedTuple):
    """Plain values, which pickle, as a family does not. With `classes`, `y` has their places."""

    title: str
    y: Array
    classes: Sequence[str] = ()

    def check(self) -> None:
        """Raise if the family cannot have given `y`."""
        from_formula("y ~ 1", {"y": self.y}, self.title)

    @property
    def family(self) -> Family:
        kind, link = look_up(self.title, None)
        if self.classes:
            return Categorical("y", link, self.y, levels=list(self.classes))
        return kind("y", link, self.y)


class Baseline(NamedTuple):
    """Of `k` linear predictors with independent priors. `@ mixing` gives those of the family.

    Attributes:
        location: The middle of each intercept's prior.
        spread: The unit of all priors.
        level: Each intercept, without any feature.
        information: Fisher's there, of one row about one predictor.
        residuals: `(row, k)`, on the scale of the predictors.
    """

    mixing: Array
    location: float
    spread: float
    level: Array
    information: float
    residuals: Array


def baseline_of(response: Response) -> Baseline:
    if response.classes:
        return _of_classes(response.y[:, None] == np.arange(len(response.classes)))
    family, rows = response.family, len(response.y)
    location, spread = family.extent(np.zeros(rows), centred=True)
    eta = np.full(rows, location)
    typical = {name: own.typical for name, own in family.own(centred=True).items()}
    information = family.information(eta, typical)
    residuals = (family.score(eta, typical, information) / information)[:, None]
    return Baseline(np.eye(1), location, spread, eta[:1], float(information[0]), residuals)


def _of_classes(hits: Any) -> Baseline:
    """The log odds of every pair of classes get the same prior, so that no class is special."""
    first, later, count = hits[:, 0].mean(), hits[:, 1:].mean(axis=0), hits.shape[1] - 1
    mixing: Any = np.linalg.cholesky((np.eye(count) + 1) / 2).T
    level = np.linalg.solve(mixing.T, np.log(later / first))
    information = np.trace(mixing @ (np.diag(later) - np.outer(later, later)) @ mixing.T) / count
    residuals = (hits[:, 1:] - later) @ mixing.T / information
    return Baseline(mixing, 0.0, 1.0, level, float(information), residuals)


def scales_of(
    family: Family, spread: float, priors: Any
) -> tuple[dict[str, Own], dict[str, float]]:
    """The positive parameters that are learned, and those that `priors` fixes."""
    if not isinstance(priors, Mapping | None):
        raise InputError(f'priors must be a dict such as {{"{SLOPES_SD}": 0.5}}, not {priors!r}.')
    learned = {SLOPES_SD: Own(dist.HalfNormal(WIDTH * spread), spread), **family.own(centred=True)}
    fixed, names = {}, list(learned)
    for name, prior in (priors or {}).items():
        if name not in names:
            raise unknown("parameter in priors", name, names)
        if isinstance(prior, Real):
            check_positive(f"priors[{name!r}]", prior)
            fixed[name] = float(prior)
            del learned[name]
        else:
            learned[name] = learned[name]._replace(prior=_positive_prior(name, prior))
    return learned, fixed


def _positive_prior(name: str, given: Any) -> Any:
    prior = read_prior(given) if isinstance(given, str) else given
    if not (
        isinstance(prior, dist.Distribution)
        and prior.shape() == ()
        and not prior.support.is_discrete
        and getattr(prior.support, "lower_bound", -1) >= 0
    ):
        raise InputError(
            f"priors[{name!r}] must be a positive number, or a continuous distribution of one, "
            f'such as dist.HalfNormal(1) or "HalfNormal(1)", not {given!r}.'
        )
    return upcast(prior)
