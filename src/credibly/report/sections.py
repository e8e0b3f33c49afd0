"""Every plot that a posterior can have."""

from typing import Any

import numpy as np

from credibly.common.panel import Section
from credibly.errors import InputError, unknown
from credibly.modeling.formula.model import FormulaFit
from credibly.report import parameters, regression
from credibly.report.predictive import predictive
from credibly.results.result import Result

KINDS = ("intervals", "ranks", "predictive", "effects", "priors")


def sections(model: Any, result: Result, kind: str | None = None) -> list[Section]:
    """Of one kind, or else of all that the model allows."""
    if kind is not None and kind not in KINDS:
        raise unknown("kind of plot", kind, KINDS)
    is_formula = isinstance(model, FormulaFit)
    makers: dict[str, Any] = {
        "intervals": lambda: parameters.intervals(result),
        "ranks": lambda: parameters.ranks(result),
        "predictive": lambda: predictive(model, result),
        "effects": lambda: regression.predictor_effects(model, result) if is_formula else [],
        "priors": lambda: regression.priors(model, result) if is_formula else [],
    }
    with np.errstate(all="ignore"):
        made = [section for name in KINDS if kind in (None, name) for section in makers[name]()]
    if not (found := [section for section in made if section.panels]):
        raise InputError(
            f"This posterior has no plot of the kind {kind!r}. The effects and the priors need a "
            "formula with predictors, the ranks need chains, and the predictive check a model that "
            "can simulate its data."
        )
    return found
