"""What users of R, lme4 and brms write, and how it is spelt here."""

import re

from credibly.errors import InputError
from credibly.modeling.formula.table import Table
from credibly.modeling.spelling import spell

_REFERENCE = "To choose the reference level, write C(colour, ref='red')."
_SMOOTH = "For a smooth curve, write gp(x) or rw2(x), or a spline such as ns(x, df=4)."
_FUNCTIONS = {
    "factor": "Write C(x) for factor(x).",
    "as.factor": "Write C(x) for as.factor(x).",
    "ifelse": "Write a comparison, which is 0 or 1, for ifelse(): I(x > 5), or I((x > 5) * z).",
    "trials": "Write a binomial response as p(successes, trials), with no bar.",
    "weights": "Rows cannot be weighted. For counts of successes, write p(successes, trials).",
    **dict.fromkeys(["relevel", "Treatment"], _REFERENCE),
    **dict.fromkeys(["s", "te", "t2"], _SMOOTH),
}
FAMILY_NAMES = {
    "normal": "gaussian",
    "logistic": "bernoulli",
    "logit": "bernoulli",
    "negbinomial": "negative_binomial",
    "nbinom2": "negative_binomial",
    "cumulative": "ordinal",
    "multinomial": "categorical",
}


def check_function(name: str) -> None:
    if name in _FUNCTIONS:
        raise InputError(_FUNCTIONS[name])


def check_column(name: str, table: Table, formula: str) -> None:
    """Raise unless the table has the column. It may be a mere part of an awkward name."""
    if name not in table.column_names:
        if name in ("TRUE", "FALSE"):
            raise InputError(f"Write {name.title()} for {name}.")
        unquoted = re.sub("`[^`]*`", "", formula)
        for whole in table.column_names:
            if name in whole and whole in unquoted and spell(whole) != whole:
                raise InputError(
                    f"Unknown column {name!r}. Put backticks around {whole!r}, as in "
                    f"{spell(whole)}; in a shell, put the whole formula in single quotes."
                )
    table.locate(name)
