"""How the linear predictor `eta` gives the mean."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from credibly.modeling.formula.families.operations import Operations

OfEta = Callable[[Operations, Any], Any]
_LOGITS_PER_UNIT = 1.6  # of a probit, roughly, and of a complementary log-log


class Link(NamedTuple):
    """`log_miss` is the log of 1 - mean, and `unit` the `eta` that is about one logit."""

    name: str
    to_eta: Callable[[Any], Any]
    mean: OfEta
    log_mean: OfEta
    log_miss: OfEta | None = None
    unit: float = 1.0


def _probability(name: str, to_eta: Any, log_hit: OfEta, log_miss: OfEta, unit: float) -> Link:
    return Link(name, to_eta, lambda o, eta: o.xp.exp(log_hit(o, eta)), log_hit, log_miss, unit)


def _hazard(o: Operations, eta: Any) -> Any:
    return o.xp.exp(o.xp.clip(eta, -700, 700))


LINKS = {
    link.name: link
    for link in (
        Link("identity", np.positive, lambda o, eta: eta, lambda o, eta: o.xp.log(eta)),
        Link("log", np.log, lambda o, eta: o.xp.exp(eta), lambda o, eta: eta),
        Link("inverse", np.reciprocal, lambda o, eta: 1 / eta, lambda o, eta: -o.xp.log(eta)),
        _probability(
            "logit",
            special.logit,
            lambda o, eta: o.log_sigmoid(eta),
            lambda o, eta: o.log_sigmoid(eta) - eta,
            1.0,
        ),
        _probability(
            "probit",
            special.ndtri,
            lambda o, eta: o.log_ndtr(eta),
            lambda o, eta: o.log_ndtr(-eta),
            1 / _LOGITS_PER_UNIT,
        ),
        _probability(
            "cloglog",
            lambda p: np.log(-np.log1p(-p)),
            lambda o, eta: o.xp.log(-o.xp.expm1(-_hazard(o, eta))),
            lambda o, eta: -_hazard(o, eta),
            1 / _LOGITS_PER_UNIT,
        ),
    )
}
FOR_PROBABILITIES = ("logit", "probit", "cloglog")
