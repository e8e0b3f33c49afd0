"""Repair an approximation by importance resampling."""

from credibly.methods.numerics import Stage, stream
from credibly.methods.target import Target
from credibly.methods.variational.importance import Importance
from credibly.methods.weights import resampled
from credibly.results.result import Origin, Result

_PILOT, _MOST_POOL, _WANTED = 1000, 32_000, 3000  # draws, and effective draws


def importance_resampled(result: Result, target: Target, seed: int) -> Result | None:
    """`None` unless the weights can be trusted."""
    assert result.origin
    draws, proposal = result.origin.positions[0], result.origin.proposal
    rng = stream(seed, Stage.RESAMPLING)
    importance = Importance(target, proposal, draws.mean(axis=0), rng)
    weights = importance.grow(_PILOT)
    if target.has_gradient and not weights.are_reliable:  # chains are the surer way
        return None
    weights = importance.grow(min(int(_PILOT * _WANTED / weights.effective), _MOST_POOL))
    if not weights.are_reliable:
        return None
    positions = importance.positions[resampled(weights.values, max(len(draws), _WANTED), rng)][None]
    return Result(
        result.method,
        target.constrain(positions),
        result.axes,
        record={**result.record, "remarks": [], "resampled": True},
        log_evidence=weights.log_mean,
        origin=Origin(positions, proposal=proposal),
    )
