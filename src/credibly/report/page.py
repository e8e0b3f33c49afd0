"""A posterior as HTML: one page that needs no network, or a fragment for a notebook."""

from base64 import b64encode
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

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


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("credibly.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def _render(template: str, verdict: Verdict, table: Any, **more: Any) -> str:
    meaning = _MEANINGS[verdict.level]
    return (
        _templates()
        .get_template(template)
        .render(verdict=verdict, meaning=meaning, table=table, **more)
    )


def fragment(verdict: Verdict, table: Any) -> str:
    return _render("fragment.html", verdict, table)


def page(
    model: Any, result: Result, verdict: Verdict, table: Any, critique: list[str] | None
) -> str:
    """`critique` is `None` where none is possible."""
    from credibly.report.panel import as_svg  # matplotlib is slow to import
    from credibly.report.sections import sections

    plots = [
        (s, [(p.title, b64encode(as_svg(p, s.height)).decode()) for p in s.panels])
        for s in sections(model, result)
    ]
    formula = result.recipe and result.recipe.description
    return _render(
        "page.html",
        verdict,
        table,
        specification=model.specification if formula else None,
        critique=critique,
        has_replicates=can_replicate(model),
        plots=plots,
        python=reproduce.in_python(result, formula),
        shell=reproduce.in_a_shell(result, formula),
        version=result.record.get("version") or version("credibly"),
    )
