"""What the search beyond the draws found, and the error that it implies."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from credibly.errors import listed
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.findings import NAMED, Finding
from credibly.trust.precision import centre_and_width
from credibly.verdict import TOLERANCE

_LEAST_ODDS = 1e-4  # a lighter mode, however far, is a heavy tail and moves no quantile
_NEGLIGIBLE_ERROR = 0.1
_WITHOUT_RECOURSE = ("smc", "pseudo_marginal", "exchange")

UNSEARCHED = Finding(
    "doubtful", "The run was interrupted before its search for other modes. Let it finish.", True
)


class Omission(NamedTuple):
    """The share of the mass that is missed, and the entry that this harms most."""

    share: float
    error: float
    entry: int
    drawn_at: float
    missed_at: float
    is_neck: bool


def _omission(
    result: Result, entries: NDArray[np.intp], heavy: NDArray[np.bool_]
) -> Omission | None:
    modes = [mode for mode in result.missed_modes or () if mode.log_odds > np.log(_LEAST_ODDS)]
    if not modes:
        return None
    weights = softmax([0.0, *(mode.log_odds for mode in modes)])
    moments = []
    for draws in (result.draws, *(mode.draws for mode in modes)):
        parts, done = [], 0
        for values in Scalars(Result(result.method, draws)).blocks(entries):
            parts.append(centre_and_width(values, heavy[done : done + len(values)]))
            done += len(values)
        moments.append(np.concatenate(parts, axis=1))
    centres, widths = np.swapaxes(moments, 0, 1)
    centre = weights @ centres
    width = np.sqrt(weights @ (widths**2 + (centres - centre) ** 2))
    errors = np.abs([(centres[0] - centre) / width, np.log(widths[0] / width)])
    errors = np.where(np.isfinite(errors), errors, 0).max(axis=0)
    worst = int(np.argmax(errors))
    culprit = int(np.argmax(weights[1:] * np.abs(centres[1:, worst] - centres[0, worst])))
    places = centres[0, worst], centres[1 + culprit, worst]
    error, entry = float(errors[worst]), int(entries[worst])
    return Omission(1 - weights[0], error, entry, *places, modes[culprit].is_neck)


def remedy_for_modes(result: Result) -> str:
    if result.method in _WITHOUT_RECOURSE:
        return "fit each mode apart, with priors that separate them"
    return "use 'smc'"


def missed_mode(
    result: Result, entries: NDArray[np.intp], heavy: NDArray[np.bool_]
) -> tuple[Finding, float] | None:
    """Also the error, if a mode matters to any of `entries`."""
    missed = _omission(result, entries, heavy)
    if not (missed and missed.error > _NEGLIGIBLE_ERROR):
        return None
    name = Scalars(result).name(missed.entry)
    is_chains = "n_steps" in result.statistics
    advice = f"If labels or signs can swap, constrain them; otherwise {remedy_for_modes(result)}."
    if missed.is_neck:
        advice = "It is the neck of a funnel: write the effects in non-centred form (mu + tau * z)."
    reason = (
        f"The {'chains' if is_chains else 'draws'} never visit a region that holds "
        f"roughly {min(100 * missed.share, 99):.2g}% of the mass, where {name} "
        f"is near {missed.missed_at:.3g} and not {missed.drawn_at:.3g}. {advice}"
    )
    return Finding("bad" if missed.error > TOLERANCE else "doubtful", reason, True), missed.error


def unbounded(result: Result) -> list[Finding]:
    if not (names := result.record.get("unbounded")):
        return []
    reason = (
        f"Far from the draws, the density stops falling along {listed(names, NAMED)}, so the "
        "posterior may be improper. Give every parameter a proper prior."
    )
    return [Finding("doubtful", reason, lasting=True)]
