"""A posterior over networks as HTML."""

from importlib.metadata import version
from typing import Any

from torch import Tensor

from credibly.common.html import embedded, render
from credibly.common.text import Table
from credibly.deep.fitted import Evaluation, Fitted
from credibly.verdict import Verdict

_MEANINGS = {
    "good": "On held-out data, the stated probabilities come true.",
    "doubtful": "The probabilities may not be calibrated. Treat them with care.",
    "bad": "The probabilities are not calibrated. Do not take them at their word.",
    "unchecked": "The calibration was not checked.",
}


def _render(template: str, verdict: Verdict, **more: Any) -> str:
    return render(__package__, template, verdict=verdict, meaning=_MEANINGS[verdict.level], **more)


def fragment(verdict: Verdict, table: Table) -> str:
    return _render("fragment.html", verdict, table=table)


def page(
    fitted: Fitted, verdict: Verdict, table: Table, known: Evaluation | None, unknown: Tensor | None
) -> str:
    from credibly.deep.report.plots import section  # matplotlib is slow to import

    return _render(
        "page.html",
        verdict,
        title=f"The uncertainty of {type(fitted.approximation.network.module).__name__}",
        table=table,
        plots=embedded([section(fitted, known, unknown)] if known else []),
        seed=fitted.seed,
        version=version("credibly"),
    )
