"""The verdict under `check=False`, which still never lets a NaN pass in silence."""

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
    return Verdict("unchecked", ("The fit ran with check=False. Leave that out for a verdict.",))
