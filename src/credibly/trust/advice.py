"""The next step for each kind of misfit. A model that is no formula has no family."""

from credibly.modeling.protocols import Observations
from credibly.modeling.spelling import spell

_MISSING_PREDICTOR = "look for a missing predictor"


def _is_counts(data: Observations) -> bool:
    return bool((data.values >= 0).all() and (data.values % 1 == 0).all())


def overdispersion(data: Observations) -> str:
    if data.family == "binomial":
        return "Add (1 | row), for a column that numbers the rows, or a missing group term."
    if data.family in ("poisson", "zero_inflated_poisson"):
        return "Try the family negative_binomial, or add a missing group term."
    if data.family is None and _is_counts(data):
        return "Try a negative binomial or a beta-binomial distribution."
    return f"Allow more noise or heavier tails, or {_MISSING_PREDICTOR}."


def underdispersion(data: Observations) -> str:
    if data.is_discrete:
        return "Try the family ordinal, or binomial if the count has an upper limit."
    return "Allow less noise: look at the prior of the scale."


def zeros(data: Observations) -> str:
    if data.family in ("poisson", "negative_binomial"):
        return "Try the family zero_inflated_poisson."
    if data.family in ("gaussian", "student") and _is_counts(data):
        return "These are counts: try the family negative_binomial."
    return "Model apart whether it is zero, and its size where it is not."


def skew(data: Observations, side: str) -> str:
    if data.family in (None, "gaussian", "student") and side == "right":
        if (data.values > 0).all():
            return "Try the family lognormal or gamma."
        if _is_counts(data):
            return "These are counts: try the family negative_binomial."
    if data.family in ("lognormal", "gamma"):
        return f"Try the family {'gamma or gaussian' if side == 'left' else 'lognormal'}."
    return f"Transform the response, or {_MISSING_PREDICTOR}."


def outliers(data: Observations) -> str:
    if data.family in ("poisson", "zero_inflated_poisson"):
        return "Check the data there, or try the family negative_binomial."
    if data.family == "gaussian":
        return "Check the data there, or try the family student."
    return "Check the data there, or allow heavier tails, as the family student does."


def spread(data: Observations, *, grows: bool) -> str:
    if grows and data.family in (None, "gaussian", "student") and (data.values > 0).all():
        return "Try the family lognormal or gamma."
    if grows and data.family == "poisson":
        return "Try the family negative_binomial."
    return "Transform the response, or try another family or link."


def curvature(name: str) -> str:
    return f"Try ns({spell(name)}, df=3), or add I({spell(name)}**2)."


def trend(name: str) -> str:
    return (
        f"Widen any prior or bound that holds its coefficient back, or add {spell(name)} as a "
        "plain term."
    )


def varying_slope(name: str, grouping: str) -> str:
    return f"Let it vary, as in ({spell(name)} | {':'.join(map(spell, grouping.split(':')))})."


def shape(data: Observations) -> str:
    if data.family == "gaussian":
        return f"Try the family student, or {_MISSING_PREDICTOR}."
    return f"Try another family or link, or {_MISSING_PREDICTOR}."
