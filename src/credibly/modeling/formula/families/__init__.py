"""The distributions that a response may have, one a file."""

from credibly.modeling.formula.families.base import Family
from credibly.modeling.formula.families.bernoulli import Bernoulli
from credibly.modeling.formula.families.gaussian import Gaussian

FAMILIES: dict[str, type[Family]] = {"gaussian": Gaussian, "bernoulli": Bernoulli}
