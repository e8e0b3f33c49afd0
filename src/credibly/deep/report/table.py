"""A posterior's figures as text."""

from collections.abc import Mapping
from typing import Any

from credibly.common.text import Table
from credibly.deep.fitted import Fitted
from credibly.errors import listed


def _text(value: Any) -> str:
    if isinstance(value, list):
        return listed(map(_text, value), 4)
    return f"{value:,}" if isinstance(value, int) else f"{value:.4g}"


def figures(settings: Mapping[str, Any], log_evidence: float | None) -> list[list[str]]:
    rows = []
    for name, value in settings.items():
        parts = value.items() if isinstance(value, Mapping) else [("", value)]
        rows += [[f"{name} {part}".strip(), _text(entry)] for part, entry in parts]
    return rows if log_evidence is None else [*rows, ["log_evidence", f"{log_evidence:,.1f}"]]


def tabulated(
    fitted: Fitted, settings: list[list[str]], metrics: Mapping[str, float], rows: int, source: str
) -> Table:
    approximation = fitted.approximation
    heading = (
        f"Posterior by {fitted.method}: a {approximation.likelihood.name} network of "
        f"{approximation.network.size:,} weights"
    )
    cells = [*([name, f"{value:#.3g}"] for name, value in metrics.items()), *settings]
    note = f"The metrics are of {rows:,} {source} rows." if metrics else ""
    note += " Coverage is at 95%." * ("coverage" in metrics)
    return Table(heading, ["", "value" if cells else ""], cells, note)
