"""The method `"smc"`."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from credibly.common.options import check_integer
from credibly.methods.method import Run, plain
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.smc.checkpoint import Checkpoint
from credibly.methods.smc.loop import pooled_evidence
from credibly.methods.smc.reference import Reference
from credibly.methods.smc.rounds import Earlier, Round, Rounds
from credibly.methods.smc.survey import survey
from credibly.methods.target import Target
from credibly.methods.variational.approximation import prepare
from credibly.modeling.protocols import Density
from credibly.results.result import Mode, Origin, Result

_TYPICAL_DRAWS, _DRAWS_OF_A_MODE = 256, 400


@dataclass(frozen=True, kw_only=True)
class SMC:
    """Sequential Monte Carlo, for a posterior with several modes and for the evidence.

    Attributes:
        chains: The number of independent populations of particles. Their disagreement gives every
            standard error, so fewer make those less sure.
        draws: Of each population. Without it they grow until the verdict can be good, the log
            evidence has a standard error under 0.05, and each mode's weight one under 0.0125.
        max_evaluations: Of the density, after which it finishes the step that it is at.
    """

    name: ClassVar[str] = "smc"
    needs: ClassVar[type] = Density
    _moves_discrete: ClassVar[bool] = True

    chains: int = 16
    draws: int | None = None
    max_evaluations: int = 4_000_000

    def __post_init__(self) -> None:
        check_integer("chains", self.chains, 2, 1024)
        check_integer("max_evaluations", self.max_evaluations, 1)
        if self.draws is not None:
            check_integer("draws", self.draws, 1)

    def _solve(self, target: Target, run: Run) -> Result:
        return sample(self, target, run)


def sample(
    method: SMC, target: Target, run: Run, start: tuple[Reference, Earlier | None] | None = None
) -> Result:
    """From draws of an earlier target if they are given, and else from the modes that it finds."""
    prepare(method.name, target, replace(run, checkpoint=None))
    target.check_room(method.chains * (method.draws or _TYPICAL_DRAWS))
    rng, is_interrupted = stream(run.seed, Stage.START), False
    checkpoint = Checkpoint(method, target, run, rng) if run.checkpoint else None
    note = checkpoint.note if checkpoint else lambda standing: None
    rounds = Rounds(target, run, method.chains, method.draws, method.max_evaluations, note)
    try:
        if checkpoint and (standing := checkpoint.read()):
            rounds.resume(standing)
        else:
            rounds.run(*start or (survey(target, run.elsewhere, rng, run.progress), None))
    except KeyboardInterrupt:
        if rounds.latest is None:  # particles on the way are of no posterior
            raise
        is_interrupted = True
    finally:
        if checkpoint:
            checkpoint.flush()
    assert rounds.latest
    return _result(method, rounds.latest, target, rng).noting(
        seed=run.seed,
        rounds=rounds.count,
        evaluations=rounds.spent,
        interrupted=is_interrupted,
    )


def can_grow(result: Result) -> bool:
    """Whether it is of particles, and stopped short of what the default options would do."""
    if result.record.get("evidence") != "particles":
        return False
    options = result.record["options"]
    is_limited = options["draws"] or options["max_evaluations"] < SMC.max_evaluations
    return bool(is_limited or not result.record["searched"])


def centres(result: Result) -> tuple[Floats, ...]:
    """A position in each mode that particles were found in, for another method to visit."""
    known = result.origin and result.origin.proposal
    return tuple(part.mean for part in known.parts) if isinstance(known, Reference) else ()


def _result(method: SMC, last: Round, target: Target, rng: np.random.Generator) -> Result:
    count = len(last.cloud.positions) // method.chains
    kept = np.arange(method.draws or count) * count // (method.draws or count)
    cloud = last.cloud.part(count * np.arange(method.chains)[:, None] + kept)
    log_evidence, error = pooled_evidence(last.log_evidences)
    record = {
        "options": plain(method),
        "evidence": "particles",
        "searched": last.missed is not None,
        "mode_weights": last.shares.mean(axis=0).tolist(),
        "mode_weight_errors": last.share_errors.tolist(),
        **last.notes,
    }
    if last.is_normalised:
        ratios = np.exp(last.log_evidences - log_evidence)
        record |= {"log_evidence_error": error, "evidence_ratios": ratios.tolist()}
    modes = [
        Mode(log_odds, target.constrain(normal.draw(rng, _DRAWS_OF_A_MODE)[None]), normal.mean)
        for normal, log_odds in last.missed or ()
    ]
    return Result(
        method.name,
        target.constrain(cloud.positions),
        target.model.axes,
        {"lp": cloud.levels[..., 1].copy()},
        record,
        log_evidence if last.is_normalised else None,
        None if last.missed is None else tuple(modes),
        origin=Origin(cloud.positions, proposal=last.reference),
    )
