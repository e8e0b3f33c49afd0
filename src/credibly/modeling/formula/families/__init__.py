"""The distributions that a response may have."""

from credibly.errors import InputError, unknown
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import Family
from credibly.modeling.formula.families.binomial import Bernoulli, Binomial, trials_of
from credibly.modeling.formula.families.bounded import Beta, Gamma
from credibly.modeling.formula.families.counts import NegativeBinomial, Poisson, ZeroInflatedPoisson
from credibly.modeling.formula.families.levels import Categorical, Ordinal
from credibly.modeling.formula.families.links import LINKS, Link
from credibly.modeling.formula.families.normal import Gaussian, LogNormal, Student
from credibly.modeling.formula.families.quantile import Quantile
from credibly.modeling.formula.habits import FAMILY_NAMES
from credibly.modeling.formula.syntax import Factor

_ALL: tuple[type[Family], ...] = (
    *(Gaussian, Student, LogNormal, Gamma, Beta, Bernoulli, Binomial),
    *(Poisson, NegativeBinomial, ZeroInflatedPoisson, Ordinal, Categorical, Quantile),
)
FAMILIES = {family.title: family for family in _ALL}


def look_up(family: str, link: str | None) -> tuple[type[Family], Link]:
    if family not in list(FAMILIES):
        if ours := FAMILY_NAMES.get(str(family).lower()):
            raise InputError(f"Unknown family {family!r}. Here it is called {ours!r}.")
        raise unknown("family", family, FAMILIES)
    links = FAMILIES[family].links
    if link is not None and link not in links:
        raise unknown(f"link for the {family} family:", link, links)
    return FAMILIES[family], LINKS[link or links[0]]


def read_response(kind: type[Family], link: Link, response: Factor, values: Values) -> Family:
    if trials_of(response) and kind is not Binomial:
        raise InputError(f"The response {response.name} needs the family binomial.")
    if response.arguments_of("ordered") and kind is not Ordinal:
        raise InputError(f"The response {response.name} needs the family ordinal.")
    return kind.read(response, values, link)
