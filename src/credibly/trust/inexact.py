"""What the verdicts share on chains that can agree, and all be wrong."""

from collections.abc import Iterable

from credibly.trust.findings import Finding
from credibly.verdict import Verdict


def of_mixing(mixing: Verdict, others: Iterable[Finding]) -> list[Finding]:
    """Its reasons. That the chains agree is left out if `others` show that to be no assurance."""
    is_hollow = mixing.level == "good" and any(other.level != "good" for other in others)
    return [Finding(mixing.level, reason) for reason in mixing.reasons[is_hollow:]]
