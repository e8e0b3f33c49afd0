"""Every method, by name."""

from typing import Any

from credibly.common.options import check_choice, with_options
from credibly.deep.methods.adversarial import Adversarial
from credibly.deep.methods.auto import Auto
from credibly.deep.methods.batchnorm import BatchNorm
from credibly.deep.methods.concrete_dropout import ConcreteDropout
from credibly.deep.methods.dropout import Dropout
from credibly.deep.methods.ensemble import Ensemble
from credibly.deep.methods.ivon import Ivon
from credibly.deep.methods.langevin import Sghmc, Sgld
from credibly.deep.methods.laplace.laplace import Laplace
from credibly.deep.methods.method import Method
from credibly.deep.methods.plain import Map, Temperature
from credibly.deep.methods.swag import Swag
from credibly.deep.methods.variational_dropout import VariationalDropout
from credibly.deep.methods.vi import VI

_ALL: tuple[Any, ...] = (
    *(Auto, Map, Temperature, Laplace, Dropout, BatchNorm, Swag, Ensemble),
    *(VI, VariationalDropout, ConcreteDropout, Sgld, Sghmc, Ivon, Adversarial),
)
METHODS: dict[str, type[Method]] = {method.name: method for method in _ALL}
_GENERAL = ("epochs", "trained", "validation", "seed", "progress", "checkpoint", "distributed")


def configured(name: Any, options: dict[str, Any]) -> Method:
    check_choice("method", name, METHODS)
    return with_options(METHODS[name](), options, _GENERAL)
