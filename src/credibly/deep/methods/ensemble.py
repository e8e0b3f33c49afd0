"""A deep ensemble (Lakshminarayanan, Pritzel and Blundell 2017)."""

from dataclasses import dataclass

from credibly.common.options import check_integer
from credibly.deep.core.approximation import Approximation, Mixture, Point
from credibly.deep.core.problem import Problem
from credibly.deep.methods.method import Method, Solution, sampled
from credibly.deep.training.learner import Learner
from credibly.deep.training.loop import train
from credibly.deep.training.run import Run
from credibly.errors import InputError

_MEMBERS = 5


@dataclass(frozen=True, kw_only=True)
class Ensemble(Method):
    name = "ensemble"

    members: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.members is not None:
            check_integer("members", self.members, 2)

    def solve(self, run: Run) -> Solution:
        if not run.others:
            return sampled(
                self.name, Mixture.of(train(Learner, self, run, self.members or _MEMBERS))
            )
        problems = [run.problem, *run.others]
        if run.epochs or not run.trained or self.members not in (None, len(problems)):
            raise InputError(
                "A list of modules is an ensemble that is already trained. Leave out epochs, "
                "trained and members, or give one module to train copies of."
            )
        self.check_unused(run.checkpoint)
        return sampled(
            self.name, Mixture.of([_member(problem, run.problem) for problem in problems])
        )


def _member(problem: Problem, first: Problem) -> Approximation:
    ours, theirs = (
        (p.outputs.shape[1:], p.network.device, p.network.precise) for p in (problem, first)
    )
    if ours != theirs:
        raise InputError(
            "The modules of an ensemble need outputs of one shape, device and dtype, and these "
            f"have {theirs} and {ours}."
        )
    if problem is not first and problem.network.size == first.network.size:
        pairs = zip(problem.network.state.values(), first.network.state.values(), strict=False)
        if all(a.equal(b) for a, b in pairs):
            raise InputError(
                "Two modules of the ensemble have the same weights, so they would never disagree. "
                "Train each from its own seed."
            )
    learning = problem if problem.likelihood.name == "gaussian" else first  # to spare a pass
    return Point(problem.network, learning.with_noise().likelihood)
