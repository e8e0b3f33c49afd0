"""`Posterior.update`: carry draws over to a model with more rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from credibly.errors import InputError
from credibly.fitting.generalised import check_is_bayesian
from credibly.fitting.solver import Outcome, solver_for
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.smc.method import SMC, centres, sample
from credibly.methods.smc.rounds import Earlier
from credibly.methods.smc.survey import reference_for
from credibly.methods.target import Target

_FEWEST_DRAWS, _PROBED = 512, 64


def _obstacle(first: Outcome, growth: Any) -> str | None:
    """Why the old draws cannot be moved, if they cannot."""
    if getattr(growth.after, "quantile", None):
        return "the rate is calibrated on all of them"
    if growth.before is None:
        return "the new rows bring parameters of their own"
    if first.result.origin is None:
        return "the old draws are not in the sampler's coordinates, like those of a file or of INLA"
    if first.result.origin.positions[..., 0].size < _FEWEST_DRAWS:
        return f"there were fewer than {_FEWEST_DRAWS} old draws"
    if first.verdict.level == "bad" and not first.result.is_approximation:
        return "the old draws had a bad verdict"
    return None


def _earlier(first: Outcome, positions: Floats, before: Target, chains: int) -> Earlier | None:
    """Draws that may not follow the old density only give a shape."""
    if (result := first.result).is_approximation or first.verdict.level == "doubtful":
        return None
    pooled = positions.reshape(-1, before.size)
    positions = pooled[: len(pooled) // chains * chains].reshape(chains, -1, before.size)
    ratios = result.record.get("evidence_ratios")
    return Earlier(before, positions, ratios and result.log_evidence + np.log(ratios))


def update(
    model: Any, first: Outcome, new_rows: Any, seed: int, progress: bool | None
) -> tuple[Outcome, Any]:
    """Also the model of all the rows."""
    from credibly.modeling.appending import appended, row_count  # NumPyro is slow to import

    check_is_bayesian(first.result, "update", "Fit all the rows again with the same options.")
    old, growth = first.result, appended(model, new_rows)
    if old.origin is None and old.record.get("rows") not in (None, rows := row_count(model)):
        raise InputError(
            f"The file holds a posterior of {old.record['rows']:,} rows, and the model has "
            f"{rows:,}. Load it with a model of all the rows so far."
        )
    call = {**old.call, "updates": [*old.call.get("updates", ()), seed]}
    # Each update has streams of its own, or its noise would repeat that in the draws.
    rng = stream(call["seed"], Stage.START, len(call["updates"]), seed)
    is_smc = old.record.get("evidence") == "particles"
    method = replace(SMC(**old.record["options"]), draws=None) if is_smc else SMC()
    with solver_for(growth.after, int(rng.integers(2**31)), True, progress, None) as solver:
        target = solver.target
        if not (obstacle := _obstacle(first, growth)):
            assert old.origin
            positions = growth.carry(old.origin.positions, rng)
            probed = rng.choice(positions.reshape(-1, target.size), _PROBED)
            if np.isinf(target.log_densities(probed)).all():
                obstacle = "the new rows rule out nearly all the old draws"
        if obstacle:
            result = solver.solve(method, elsewhere=centres(old) if growth.before is model else ())
        else:
            assert old.origin
            reference = reference_for(old.origin.proposal, positions, target)
            earlier = _earlier(first, positions, Target(growth.before), method.chains)
            result = sample(method, target, solver.run, (reference, earlier))
        outcome = solver.judged(result.noting(call=call, rows=row_count(growth.after)))
    if obstacle:
        outcome = outcome.remarking(f"This update fitted all the rows afresh, as {obstacle}.")
    return outcome, growth.after
