"""A regression model from a formula and a table."""

import warnings
from collections.abc import Mapping
from typing import Any

import jax

from credibly.errors import CrediblyWarning, unknown
from credibly.modeling.formula.design import build_design, check_names
from credibly.modeling.formula.families import FAMILIES
from credibly.modeling.formula.priors import read_priors
from credibly.modeling.formula.regression import Regression
from credibly.modeling.formula.syntax import parse
from credibly.modeling.formula.table import as_table
from credibly.modeling.precision import warn_of_lost_precision
from credibly.modeling.protocols import Evaluation


class FormulaModel:
    """See `from_formula`."""

    def __init__(self, heading: list[str], regression: Regression) -> None:
        self._heading, self._regression = heading, regression
        self.layout, self.axes = regression.layout, regression.axes

    def centre(self) -> Any:
        return self._regression.centre()

    def evaluate(self, position: jax.Array) -> Evaluation:
        return self._regression.evaluate(position)

    def __repr__(self) -> str:
        priors = self._regression.priors
        width = max(map(len, priors))
        lines = [f"  {name:<{width}} ~ {prior}" for name, prior in priors.items()]
        return "\n".join([*self._heading, "Priors:", *lines])


def from_formula(
    formula: str,
    data: Any,
    family: str = "gaussian",
    *,
    link: str | None = None,
    priors: Mapping[str, Any] | None = None,
) -> FormulaModel:
    """A regression with fixed effects. Print it to see its parameters and their priors.

    Args:
        formula: Such as `"y ~ x * colour + I(x**2)"`. It is never run as code.
        data: A DataFrame, a dict of columns, or the path of a CSV or TSV file. It is read now.
            Rows that miss a value which the formula needs are dropped, with a warning.
        family: `"gaussian"` or `"bernoulli"`.
        link: `"identity"` (the default) or `"log"` for the first family; `"logit"` (the
            default) or `"probit"` for the second.
        priors: NumPyro distributions by name, such as `{"x": dist.HalfNormal(1)}`, on the natural
            scale. The other parameters get weak priors that scale with the data.
    """
    if family not in list(FAMILIES):
        raise unknown("family", family, FAMILIES)
    links = FAMILIES[family].links
    if link is not None and link not in links:
        raise unknown(f"link for the {family} family:", link, links)
    parsed = parse(formula)
    table = as_table(data)
    for name in parsed.mentioned:  # or a slip in `a * b - a:bb` would silently keep the term
        table.locate(name)
    table, dropped = table.complete(parsed.columns)
    warn_of_lost_precision(
        {
            repr(name): cells.to_numpy()
            for name, cells in table.frame.items()
            if cells.dtype == "float32"
        }
    )
    response = FAMILIES[family](parsed.response, table, link or links[0])
    design = build_design(parsed, table)
    check_names([*design.names, *response.parameters])
    given = read_priors({} if priors is None else priors, design.names, response.parameters)
    regression = Regression(design, response, given)
    for caution in [*dropped, *response.cautions, *design.cautions]:
        warnings.warn(caution, CrediblyWarning, stacklevel=2)
    facts = f"{family} family, {response.link} link, {len(table.frame):,} rows"
    heading = [" ".join(formula.split()), "; ".join(filter(None, [facts, response.meaning]))]
    return FormulaModel(heading, regression)
