"""A posterior as HTML: one page that needs no network, or a fragment for a notebook."""

from importlib.metadata import version
from typing import Any

from credibly.common.html import embedded, render
from credibly.report import reproduce
from credibly.results.result import Result
from credibly.trust.critique import can_replicate
from credibly.verdict import Verdict

_MEANINGS = {
    "good": "The computation can be trusted.",
    "doubtful": "The computation may be wrong. Treat these figures with care.",
    "bad": "The computation is wrong. Do not use these figures.",
    "unchecked": "The computation was not checked.",
}


def _render(template: str, verdict: Verdict, table: Any, **more: Any) -> str:
    meaning = _MEANINGS[verdict.level]
    return render(
        "credibly.report", template, verdict=verdict, meaning=meaning, table=table, **more
    )


def fragment(verdict: Verdict, table: Any) -> str:
    return _render("fragment.html", verdict, table)


def page(
    model: Any, result: Result, verdict: Verdict, table: Any, critique: list[str] | None
) -> str:
    """`critique` is `None` where none is possible."""
    from credibly.report.sections import sections  # matplotlib is slow to import

    formula = result.recipe and result.recipe.description
    return _render(
        "page.html",
        verdict,
        table,
        specification=model.specification if formula else None,
        critique=critique,
        has_replicates=can_replicate(model),
        plots=embedded(sections(model, result)),
        python=reproduce.in_python(result, formula),
        shell=reproduce.in_a_shell(result, formula),
        version=result.record.get("version") or version("credibly"),
    )
