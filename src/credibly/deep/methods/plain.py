"""The baselines: the network as it is, and with one temperature (Guo et al. 2017)."""

from dataclasses import dataclass

from credibly.deep.core.approximation import Point
from credibly.deep.core.problem import Problem
from credibly.deep.methods.method import PostHoc, Solution
from credibly.deep.training.run import Run
from credibly.deep.trust.tuning import Candidate
from credibly.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Map(PostHoc):
    name = "map"

    def _solve(self, problem: Problem, run: Run) -> Solution:
        point = Point(problem.network, problem.with_noise().likelihood)
        return Solution([Candidate(self.name, point, is_scaled=self.name != "map")])


@dataclass(frozen=True, kw_only=True)
class Temperature(Map):
    name = "temperature"

    def check(self, run: Run) -> None:
        if run.validation is None:
            raise InputError(
                '"temperature" is tuned on rows that the network was not trained on. Give them as '
                'validation=, or use "laplace", which needs none.'
            )
