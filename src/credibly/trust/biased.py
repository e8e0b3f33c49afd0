"""The verdict on chains that mix to a distribution other than the posterior."""

from dataclasses import replace

import numpy as np

from credibly.methods.method import Run
from credibly.methods.target import Target
from credibly.methods.variational.beginning import matching
from credibly.results.result import Origin, Result
from credibly.trust import approximations
from credibly.trust.chains import Examination
from credibly.trust.findings import SEVERITY
from credibly.verdict import Level, Verdict

_MOST_BLOWN_UP = 0.1
_ADVICE = "Its steps bias it: lower step_size, or use 'mala', which corrects them."


def judge(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    """They must mix, and then pass as an approximation must."""
    assert result.origin
    mixing, pool = Examination(result).verdict, result.origin.positions.reshape(-1, target.size)
    if (share := result.statistics["diverging"].mean()) > _MOST_BLOWN_UP:
        reason = f"{share:.0%} of draws blew up, or met a limit that is not declared as a support."
        return result, Verdict("bad", (reason, _ADVICE))
    if (
        result.record["interrupted"]
        or not (pool.std(axis=0) > 0).all()
        or not np.isfinite(pool.std())
    ):
        level: Level = "doubtful" if mixing.level == "good" else mixing.level
        return result, Verdict(level, (*mixing.reasons, _ADVICE), mixing.error)
    normal = matching(pool, target.size if len(pool) > 4 * target.size else 0)
    as_approximation = replace(
        result.noting(remarks=[]), origin=Origin(pool[None], proposal=normal)
    )
    checked, bias = approximations.judge(as_approximation, target, run)
    reasons = bias.reasons if bias.level == "good" else (*bias.reasons, _ADVICE)
    if mixing.level != "good":
        reasons = mixing.reasons if bias.level == "good" else (*reasons, *mixing.reasons)
    level = max(mixing.level, bias.level, key=SEVERITY.__getitem__)
    error = max(filter(None, (mixing.error, bias.error)), default=None)
    return replace(checked, origin=result.origin), Verdict(level, reasons, error)
