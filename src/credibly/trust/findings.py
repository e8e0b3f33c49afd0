"""The parts that a verdict is made of."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from credibly.verdict import Level, Verdict

NAMED = 3
"""How many parameters a sentence names."""
SEVERITY: dict[Level, int] = {"good": 0, "unchecked": 1, "doubtful": 2, "bad": 3}


class Finding(NamedTuple):
    level: Level
    reason: str
    lasting: bool = False
    """Whether it would stand however many more draws were made."""


def heavy_tails(names: str) -> Finding:
    reason = (
        f"The tails of {names} are heavy, so the median and the central 68% interval are judged, "
        "not the mean and the sd."
    )
    return Finding("good", reason)


def more_draws(record: Mapping[str, Any]) -> str:
    """How to get them from the sampler that made this record."""
    if record.get("options", {}).get("draws") or record.get("interrupted"):
        return "Draw more, or leave draws unset to run until there are enough."
    return "Raise max_evaluations, or reparameterise the model."


def verdict_of(findings: Iterable[Finding], error: float | None) -> Verdict:
    worst_first = sorted(findings, key=lambda finding: -SEVERITY[finding.level])
    return Verdict(worst_first[0].level, tuple(f.reason for f in worst_first), error)
