"""The best of the methods that cost one forward pass."""

from dataclasses import dataclass, replace
from functools import partial

from credibly.deep.core.approximation import Point
from credibly.deep.core.problem import Problem
from credibly.deep.methods.laplace.laplace import Laplace
from credibly.deep.methods.method import PostHoc, Solution
from credibly.deep.training.run import Run
from credibly.deep.trust.tuning import Candidate, Choice
from credibly.errors import listed

_LEAST_NOISE = 1e-12


@dataclass(frozen=True, kw_only=True)
class Auto(PostHoc):
    name = "auto"

    def _solve(self, problem: Problem, run: Run) -> Solution:
        laplace = Laplace(prior_precision=self.prior_precision or None)
        fitted = laplace.linearised(problem, run)
        evidence = fitted.evidence
        noise = (2 * evidence.loss / evidence.noisy) ** 0.5 if evidence.noisy else 1.0
        plain = Point(problem.network, replace(problem.likelihood, scale=max(noise, _LEAST_NOISE)))
        candidates = [
            *laplace.candidates(fitted),
            Candidate("temperature", plain, is_scaled=True),
            Candidate("map", plain, is_scaled=False),
        ]
        predict = partial(fitted.predictions, [c.approximation for c in candidates])
        return Solution(candidates, predict, partial(_explain, candidates, run))


def _explain(
    candidates: list[Candidate], run: Run, choice: Choice | None, observations: int
) -> list[str]:
    if choice is None:  # and so no metric shows a module that was never trained
        is_as_given = run.trained and not run.epochs
        reminder = " It took the module as trained. To train it, give epochs." * is_as_given
        return [f'"auto" chose laplace, because it needs no validation rows.{reminder}']
    chosen = candidates[choice.index].method
    losses: dict[str, float] = {}
    for candidate, loss in zip(candidates, choice.losses, strict=True):
        losses[candidate.method] = min(loss, losses.get(candidate.method, loss))
    del losses[chosen]
    others = listed(f"{loss / observations:.3f} for {name}" for name, loss in losses.items())
    why = (
        "No other is clearly better, and it alone has epistemic uncertainty."
        if chosen == "laplace"
        else 'It has no epistemic uncertainty: for that, use method="laplace".'
    )
    return [
        f'"auto" chose {chosen}, because its validation NLL is '
        f"{choice.losses[choice.index] / observations:.3f}, against {others}. {why}"
    ]
