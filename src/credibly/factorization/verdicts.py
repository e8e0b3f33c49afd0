"""The verdict on predictions.

No sample bounds the worst of all pairs of user and item. So the error that is judged is the one
that nine in ten predictions stay under, or that of the noise's sd if it is larger.
"""

import numpy as np
from scipy.special import ndtri

from credibly.factorization.probes import PROBES, Estimate
from credibly.methods.numerics import Floats
from credibly.trust.findings import Finding, verdict_of
from credibly.verdict import TOLERANCE, Level, Verdict

_SHARE = 0.9
_SPARE_ERRORS = 2.0
_SHARE_MARGIN = _SPARE_ERRORS * (_SHARE * (1 - _SHARE) / PROBES) ** 0.5
_MOST_R_HAT, _FAR_R_HAT, _MOST_MEMORY = 1.02, 1.1, 0.25
_GROSS_ERROR = 1.0

_SCOPE = Finding(
    "good",
    f"This judges the computation, not the model, by the noise and by the mean and sd of a new "
    f"rating for {PROBES:,} random pairs. It cannot judge the factors, which any rotation fits as "
    "well, nor vouch for every single pair.",
)
_USE_GIBBS = "Use method='gibbs', which is exact in the long run."
_NOT_CONVERGED = Finding("doubtful", f"The ELBO was still rising at the last sweep. {_USE_GIBBS}")


def unchecked(has_converged: bool = True) -> Verdict:
    finding = Finding("unchecked", "The fit ran with check=False. Leave that out for a verdict.")
    return verdict_of([finding] if has_converged else [finding, _NOT_CONVERGED], None)


def on_chains(estimate: Estimate, draws: int) -> Verdict:
    """On independent chains, whose error is their Monte Carlo error."""
    doubts, r_hat = estimate.doubts, _overall(estimate.r_hat)
    error, limit = _overall(ndtri((1 + _SHARE) / 2) * doubts), _overall(3 * doubts, _SHARE_MARGIN)
    more = f"Set draws above {draws:,}, or lower the rank."
    level: Level = "bad" if error > TOLERANCE else "doubtful"
    if not r_hat <= _MOST_R_HAT:
        reason = (
            f"The chains disagree: a tenth of the predictions have an R-hat of {r_hat:.3f} or "
            f"more, above {_MOST_R_HAT}. {more}"
        )
    elif not limit < TOLERANCE:
        reason = f"The Monte Carlo error of predictions or the noise may reach {limit:.2f}. {more}"
    else:
        level = "good"
        reason = (
            f"The chains agree: nine in ten predictions have an R-hat under {r_hat:.3f}, and a "
            f"Monte Carlo error of about {error:.2f} sd or less."
        )
    return verdict_of([Finding(level, reason), _SCOPE], error)


def on_approximation(reading: Floats, exact: Estimate, has_converged: bool) -> Verdict:
    """On a variational fit, against exact chains.

    The chains' own noise adds to the errors, which so err on the side of caution.
    """
    errors = exact.errors(reading)
    proven, error = errors - _SPARE_ERRORS * exact.doubts, _overall(errors)
    of_pairs = errors[:, :-1].max(axis=0)
    comparison = (
        f"Against short exact chains, half of the predictions are within {np.median(of_pairs):.2f} "
        f"sd and nine in ten within {np.quantile(of_pairs, _SHARE):.2f}. "
        f"{np.mean(of_pairs > TOLERANCE):.1%} differ by over {TOLERANCE}, the worst by "
        f"{of_pairs.max():.2f}, and the noise's sd by {np.expm1(errors[1, -1]):.0%}."
    )
    findings = [] if has_converged else [_NOT_CONVERGED]
    if _overall(proven, -_SHARE_MARGIN) > TOLERANCE:
        findings.append(Finding("bad", f"The approximation is too rough. {_USE_GIBBS}"))
    elif _overall(exact.r_hat) > _FAR_R_HAT:
        reason = (
            "A chain from the fit and one from a start of its own disagree, so the fit may be a "
            "local optimum. Try another seed, a lower rank, or method='gibbs'."
        )
        findings.append(Finding("doubtful", reason))
    elif not _overall(errors, _SHARE_MARGIN) < TOLERANCE:
        findings.append(Finding("doubtful", f"The approximation may be too rough. {_USE_GIBBS}"))
    elif (errors - 2 * _SPARE_ERRORS * exact.doubts).max() > _GROSS_ERROR:
        findings.append(Finding("doubtful", f"A few predictions are far off. {_USE_GIBBS}"))
    elif not (farthest := max(map(_overall, exact.errors_by_chain(reading)))) < TOLERANCE:
        # A chain that stays by the fit halves the error of both together.
        reason = (
            f"Against one of the chains alone the error is {farthest:.2f}, so the fit may have "
            f"lost a weak factor. {_USE_GIBBS}"
        )
        findings.append(Finding("doubtful", reason))
        error = farthest
    elif not _overall(exact.memory) < _MOST_MEMORY:
        reason = f"The chains have not forgotten their starts, so may drift further. {_USE_GIBBS}"
        findings.append(Finding("doubtful", reason))
    return verdict_of([*findings, Finding("good", comparison), _SCOPE], error)


def _overall(values: Floats, margin: float = 0.0) -> float:
    """The figure that nine in ten probes stay under, or the noise's if that is larger."""
    values = np.atleast_2d(values).max(axis=0)
    return float(np.maximum(np.quantile(values[:-1], _SHARE + margin), values[-1]))
