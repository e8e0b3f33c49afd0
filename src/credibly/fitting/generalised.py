"""`refine` for generalised variational inference, which keeps to the fit's own aim."""

from collections.abc import Callable

from credibly.errors import InputError
from credibly.fitting.escalation import Ladder
from credibly.fitting.solver import Outcome
from credibly.methods.variational.generalised import apart, beta_of, regularizer_of
from credibly.methods.variational.robust_start import robust_target
from credibly.results.result import Result
from credibly.trust.generalised import of_the_loss, unbounded_priors


def is_generalised(result: Result) -> bool:
    """Whether its fit aimed at something other than the Bayes posterior."""
    options = result.call["options"]
    return bool(beta_of(options) or regularizer_of(options))


def check_is_bayesian(result: Result, purpose: str, remedy: str) -> None:
    if is_generalised(result):
        raise InputError(
            f"{purpose} needs the Bayes posterior, and this fit has another loss or regularizer. "
            f"{remedy}"
        )


class GeneralisedLadder(Ladder):
    """The usual steps, on the loss that the first fit had."""

    def _attempt(self, name: str, result: Result, *, patient: bool = True) -> None:
        result = result.noting(unbounded=unbounded_priors(self._solver.target))
        super()._attempt(name, result, patient=patient)

    def climb(self, steps: Callable[[], None]) -> Outcome:
        assert self._best
        options, solver = self._best.result.call["options"], self._solver
        if regularizer_of(options):
            return self._best.remarking(
                "refine() left it as it was, as its steps lead to the Bayes posterior. For that, "
                "fit without the regularizer."
            )
        beta = beta_of(options)
        assert beta
        solver.target = robust_target(solver.target, beta, self._patient_run)
        result, verdict = super().climb(steps)
        return Outcome(
            apart(result), verdict if result.method == "vi" else of_the_loss(verdict, beta)
        )
