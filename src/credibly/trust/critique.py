"""Judge the model, where the verdict judges the computation."""

from typing import Any

import numpy as np

from credibly.errors import InputError
from credibly.methods.variational.generalised import beta_of, regularizer_of
from credibly.modeling.protocols import Replicating, WithPriors
from credibly.results.result import Result
from credibly.trust.misfit import Misfit
from credibly.trust.quantile_misfit import QuantileMisfit
from credibly.trust.sensitivity import sensitivities

_REPLICATES, _FOR_PRIORS = 400, 4000
FEWEST_DRAWS = 200
_OF_EVERY_ROW = (
    "The checks of fit count every row in full. What they find may be due only to the outliers "
    "that the β-loss has discounted, and the parameters' intervals then still hold."
)


def can_criticise(model: Any, result: Result) -> bool:
    return isinstance(model, Replicating | WithPriors) and result.count >= FEWEST_DRAWS


def can_replicate(model: Any) -> bool:
    return isinstance(model, Replicating) and model.has_rows


def critique(model: Any, result: Result) -> list[str]:
    if not can_criticise(model, result):
        raise InputError(
            f"A critique needs {FEWEST_DRAWS} draws or more, of a model from from_formula, "
            "from_numpyro, from_pymc or from_likelihood."
        )
    findings: list[str] = []
    options = result.call["options"]
    with np.errstate(all="ignore"):
        if can_replicate(model):
            draws, rng = result.pooled(_REPLICATES), np.random.default_rng(0)
            if quantile := getattr(model, "quantile", None):
                findings += QuantileMisfit(model, draws, rng, quantile).findings()
            else:
                findings += Misfit(model, draws, rng).findings()
            if findings and beta_of(options):
                findings.insert(0, _OF_EVERY_ROW)
        # Power-scaling needs draws whose density has the prior as a factor.
        if isinstance(model, WithPriors) and not regularizer_of(options):
            findings += sensitivities(model, result.pooled(_FOR_PRIORS))
    return findings
