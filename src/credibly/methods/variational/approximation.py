"""What all approximations share: their options, and the way from a fit to a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from credibly.common.options import check_integer
from credibly.methods.mcmc.short import crew_for
from credibly.methods.method import Run, plain
from credibly.methods.numerics import Floats, Stage, collector_paused, stream
from credibly.methods.target import Target
from credibly.methods.variational.family import Distribution
from credibly.modeling.protocols import Density
from credibly.results.result import Origin, Result


@dataclass(frozen=True)
class Fit:
    """What an approximation found.

    Attributes:
        positions: The draws, unless they are simply those of `distribution`.
        failure: Why the method could not do as asked. The draws are then only a stand-in.
        remarks: Sentences for the verdict.
        notes: For the result's record.
    """

    distribution: Distribution
    positions: Floats | None = None
    log_evidence: float | None = None
    failure: str | None = None
    remarks: tuple[str, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Approximation:
    name: ClassVar[str]
    needs: ClassVar[type] = Density

    draws: int = 4000

    def __post_init__(self) -> None:
        check_integer("draws", self.draws, 1)

    def _fit(self, target: Target, run: Run, rng: np.random.Generator) -> Fit:
        raise NotImplementedError

    def _solve(self, target: Target, run: Run) -> Result:
        target.check_room(self.draws)
        prepare(self.name, target, run)
        if run.check and target.has_gradient:
            crew_for(target, run.seed)  # the check's program compiles while the fit runs
        fit = self._fit(target, run, stream(run.seed, Stage.FITTING))
        return result_of(self, fit, target, run, self.draws)


def prepare(name: str, target: Target, run: Run) -> None:
    """Starts to compile what every approximation needs."""
    run.refuse_checkpoint(name)
    with collector_paused():
        _ = target.evaluator, target.constrain


def record_of(
    method: Any, run: Run, failure: str | None, remarks: tuple[str, ...] = ()
) -> dict[str, Any]:
    """What the checks expect in the record of any approximation."""
    return {
        "seed": run.seed,
        "options": plain(method),
        "approximation": True,
        "failure": failure,
        "remarks": list(remarks),
    }


def result_of(method: Any, fit: Fit, target: Target, run: Run, draws: int) -> Result:
    positions = fit.positions
    if positions is None:
        positions = fit.distribution.draw(stream(run.seed, Stage.SAMPLING), draws)
    record = record_of(method, run, fit.failure, fit.remarks)
    has_evidence = fit.log_evidence is not None and np.isfinite(fit.log_evidence)
    return Result(
        method.name,
        target.constrain(positions[None]),
        target.model.axes,
        record=record | {"evaluations": target.evaluations, **fit.notes},
        log_evidence=fit.log_evidence if has_evidence else None,
        origin=Origin(positions[None], proposal=fit.distribution),
    )
