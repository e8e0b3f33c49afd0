"""The verdict without a check, which still never lets a NaN or a failed fit pass in silence."""

import numpy as np

from credibly.errors import listed
from credibly.results.result import Result
from credibly.verdict import Verdict


def non_finite(names: list[str]) -> str:
    return (
        f"Some draws of {listed(names, 4)} are infinite or NaN. Give every parameter a proper "
        "prior, and look for an overflow or a logarithm of a negative number."
    )


def unchecked(result: Result) -> Verdict:
    if broken := [name for name, values in result.draws.items() if not np.isfinite(values).all()]:
        return Verdict("bad", (non_finite(broken),))
    remarks = result.record.get("remarks", ())
    if failure := result.record.get("failure"):
        reason = f"{failure} These draws are only a stand-in: call refine() for better ones."
        return Verdict("bad", (reason, *remarks))
    reason = "The fit ran with check=False. Leave that out for a verdict."
    if result.record.get("point"):
        reason = "A mode has no spread to judge. Call refine() for a posterior."
    return Verdict("unchecked", (reason, *remarks))
