"""Judge the model, where the verdict judges the computation."""

from typing import Any

import numpy as np

from credibly.errors import InputError
from credibly.modeling.protocols import Replicating, WithPriors
from credibly.results.result import Result
from credibly.trust.misfit import Misfit
from credibly.trust.sensitivity import sensitivities

_REPLICATES, _FOR_PRIORS = 400, 4000
FEWEST_DRAWS = 200


def can_criticise(model: Any, result: Result) -> bool:
    return isinstance(model, Replicating | WithPriors) and result.count >= FEWEST_DRAWS


def critique(model: Any, result: Result) -> list[str]:
    if not can_criticise(model, result):
        raise InputError(
            f"A critique needs {FEWEST_DRAWS} draws or more, of a model from from_formula, "
            "from_numpyro or from_likelihood."
        )
    findings = []
    with np.errstate(all="ignore"):
        if isinstance(model, Replicating) and model.has_rows:
            findings += Misfit(model, result.pooled(_REPLICATES), np.random.default_rng(0)).findings()
        if isinstance(model, WithPriors):
            findings += sensitivities(model, result.pooled(_FOR_PRIORS))
    return findings
