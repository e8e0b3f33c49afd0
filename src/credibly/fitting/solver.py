"""Run methods on one model, and judge what they return."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from credibly.common.progress import Progress, progress_bar
from credibly.errors import CrediblyWarning
from credibly.methods.method import Method, Run
from credibly.methods.numerics import numerics
from credibly.methods.registry import check_suits
from credibly.methods.spread.team import current_team
from credibly.methods.target import Target
from credibly.results.result import Result
from credibly.trust import (
    biased,
    conjugate,
    generalised,
    latent,
    noisy,
    particles,
    simulated,
    subsampled,
)
from credibly.trust.approximations import judge
from credibly.trust.chains import Examination
from credibly.trust.unchecked import unchecked
from credibly.verdict import Verdict

_JUDGES = {
    "latent": latent.judge,
    "conjugate": conjugate.judge,
    "conjugate chains": conjugate.judge_chains,
    "biased": biased.judge,
    "particles": particles.judge,
    "pseudo_marginal": noisy.judge_estimated,
    "exchange": noisy.judge_exchanged,
    "simulated": simulated.judge,
    "subsampled": subsampled.judge,
    "generalised": generalised.judge,
}
"""For the results that name their kind of evidence."""


class Outcome(NamedTuple):
    result: Result
    verdict: Verdict

    def remarking(self, sentence: str) -> "Outcome":
        reasons = (*self.verdict.reasons, sentence)
        return Outcome(self.result, replace(self.verdict, reasons=reasons))

    def warn(self) -> None:
        """Whoever called the caller."""
        if self.result.record.get("interrupted"):
            warnings.warn(
                "The run was interrupted; these are the draws so far.", CrediblyWarning, 3
            )
        if self.verdict.level in ("doubtful", "bad"):
            warnings.warn(f"The verdict is {self.verdict}", CrediblyWarning, stacklevel=3)


class Solver:
    """All methods that it runs share one tracing of the model, and its compiled programs."""

    def __init__(
        self, model: Any, seed: int, check: bool, progress: Progress, checkpoint: Path | None
    ) -> None:
        self.target = Target(model)
        current_team().check_same(self.target)
        self.run = Run(seed, check, lambda r: self.examine(r).shortfall(), progress, checkpoint)
        self._latest: Examination | None = None

    def examine(self, result: Result) -> Examination:
        if self._latest is None or self._latest.result is not result:
            self._latest = Examination(result)
        return self._latest

    def solve(self, method: Method, **changes: Any) -> Result:
        """`changes` are to the `Run`."""
        check_suits(method, self.target)
        return method._solve(self.target, replace(self.run, **changes))

    def judged(self, result: Result, *, patient: bool = True) -> Outcome:
        if not self.run.check:
            return Outcome(result, unchecked(result))
        if own := _JUDGES.get(result.record.get("evidence", "")):
            return Outcome(*own(result, self.target, self.run))
        if result.is_approximation:
            return Outcome(*judge(result, self.target, self.run, patient=patient))
        return Outcome(result, self.examine(result).verdict)


@contextmanager
def solver_for(
    model: Any, seed: int, check: bool, progress: bool | None, checkpoint: Path | None
) -> Iterator[Solver]:
    with progress_bar(current_team().is_first and progress) as bar, numerics():
        yield Solver(model, seed, check, bar, checkpoint)
