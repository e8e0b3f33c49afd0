"""`certify`: which certificate a posterior can have, if any."""

from dataclasses import replace
from typing import Any

import numpy as np

from credibly.bounds import Certificate
from credibly.common.options import check_fraction, check_integer
from credibly.errors import InputError
from credibly.fitting.posterior import Posterior
from credibly.methods.losses import check_rows_stand_alone
from credibly.methods.numerics import Floats, Stage, numerics, stream
from credibly.methods.smc.survey import reference_for
from credibly.methods.target import Target
from credibly.methods.variational.beginning import matching
from credibly.methods.variational.normal import Normal
from credibly.modeling.loss import FromLoss
from credibly.results.result import Result
from credibly.trust import certificates

_DRAWS, _PROBES = 4000, 256
_NORMAL_FAMILIES = ("meanfield", "fullrank", "lowrank")


def _model_of(post: Any) -> FromLoss:
    if not isinstance(post, Posterior):
        raise InputError(
            f"certify takes what fit returned, not {type(post).__name__}. For a network, use "
            "deep.certify."
        )
    if not isinstance(model := post._fitted("certify"), FromLoss):
        raise InputError(
            "A certificate bounds a loss in [0, 1], so it needs a model from from_loss."
        )
    if not model.row_count:
        raise InputError("The data have no rows, and a certificate needs some.")
    if model.is_calibrated:
        raise InputError(
            "The learning rate was calibrated on the same data, and no union bound pays for that. "
            "Fit with a rate fixed in advance; or try several, and give certify their number as "
            "candidates."
        )
    return model


def _normal_of(result: Result, positions: Floats) -> Normal | None:
    """The distribution that the draws are of, if it is one."""
    family = result.record.get("options", {}).get("family")
    if result.record.get("resampled") or result.record.get("failure"):
        return None
    if result.method != "laplace" and family not in _NORMAL_FAMILIES:
        return None
    if result.origin and type(result.origin.proposal) is Normal:
        return result.origin.proposal
    size = positions.shape[1]  # a file holds only the draws
    rank = 0 if family == "meanfield" else size
    return matching(positions, rank) if len(positions) > 2 * rank + 1 else None


def certify(
    post: Posterior, delta: float = 0.05, *, candidates: int = 1, seed: int = 0
) -> Certificate:
    """A bound on the expected loss on new rows, which holds whether or not the model is right.

    It is for the randomised predictor, which draws its parameters afresh for each row. Print it
    for what it says and assumes.

    Args:
        post: A posterior of a model from `from_loss`, whose loss lies in [0, 1].
        delta: The chance, over the data and the draws made here, that the bound is wrong.
        candidates: How many rates or priors, all fixed without the data, this one was picked
            from. The bound then holds for all of them at once.
        seed: Of the fresh draws. Trying several and keeping the best voids the bound.
    """
    model = _model_of(post)
    check_fraction("delta", delta)
    check_integer("candidates", candidates, 1)
    check_integer("seed", seed, 0)
    result, rng = post._result, stream(seed, Stage.CERTIFICATE)
    if result.record.get("point"):
        raise InputError("A mode has an infinite KL from the prior. Call refine() first.")
    with numerics():
        target, positions = Target(model), model.positions_of(result.pooled(_DRAWS))
        if not len(positions := positions[np.isfinite(positions).all(axis=1)]):
            raise InputError("No draw is finite. See the verdict, and fit again.")
        probes = np.vstack([certificates.prior_draws(target, rng, _PROBES), positions[:1]])
        risks = certificates.risks_at(target, np.vstack([positions, probes]))[: len(positions)]
        some = np.vstack([probes[:8], rng.choice(positions, 8)])
        check_rows_stand_alone(target, some, "A certificate")
        terms: Any = (float(delta), int(candidates), rng)
        if model.has_normal_prior and (q := _normal_of(result, positions)):
            return certificates.of_normal(target, q, *terms)
        if result.is_approximation and post.verdict.level != "good":
            raise InputError(
                "This approximation has no exact KL from the prior, and no good verdict to let it "
                "stand for the Gibbs posterior. Call refine(); or use normal priors, and 'vi' with "
                "a normal family."
            )
        reference = reference_for(result.origin and result.origin.proposal, positions, target)
        found = certificates.of_gibbs(target, reference, float(risks.mean()), *terms)
    if (level := post.verdict.level) == "good":
        return found
    caveat = f"These draws may not be of that posterior, as their verdict is {level}."
    return replace(found, sentence=f"{found} {caveat}")
