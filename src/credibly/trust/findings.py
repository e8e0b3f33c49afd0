"""The parts that a verdict is made of."""

from collections.abc import Iterable
from typing import NamedTuple

from credibly.verdict import Level, Verdict

NAMED = 3
"""How many parameters a sentence names."""
SEVERITY: dict[Level, int] = {"good": 0, "unchecked": 1, "doubtful": 2, "bad": 3}


class Finding(NamedTuple):
    level: Level
    reason: str
    lasting: bool = False
    """Whether it would stand however many more draws were made."""


def verdict_of(findings: Iterable[Finding], error: float | None) -> Verdict:
    worst_first = sorted(findings, key=lambda finding: -SEVERITY[finding.level])
    return Verdict(worst_first[0].level, tuple(f.reason for f in worst_first), error)
