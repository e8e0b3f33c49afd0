"""What `fit` and a method say to each other."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from credibly.common.options import check_integer, check_positive
from credibly.deep.core.approximation import Approximation, Mixture, default_draws
from credibly.deep.core.batches import Inputs
from credibly.deep.core.drawn import Drawn
from credibly.deep.core.likelihoods import Gaussian
from credibly.deep.core.network import Network
from credibly.deep.core.predictive import Predictive
from credibly.deep.core.problem import Problem
from credibly.deep.training.learner import Learner
from credibly.deep.training.loop import train
from credibly.deep.training.options import Training
from credibly.deep.training.run import Run
from credibly.deep.trust.tuning import Candidate, Choice


class Solution(NamedTuple):
    """What a method returns.

    Attributes:
        candidates: What validation rows may choose from. Without any, the first is the answer.
        predict: Every candidate's prediction from one pass, where there are several.
        explain: Sentences for the verdict, from the choice and its number of observations.
    """

    candidates: list[Candidate]
    predict: Callable[[Inputs], list[Predictive]] | None = None
    explain: Callable[[Choice | None, int], list[str]] = lambda choice, observations: []


def sampled(name: str, approximation: Approximation) -> Solution:
    """Monte Carlo draws stay as their method makes them. Validation rows set only their noise."""
    is_scaled = isinstance(approximation.likelihood, Gaussian)
    return Solution([Candidate(name, approximation, is_scaled)])


@dataclass(frozen=True, kw_only=True)
class Method(Training, ABC):
    """A frozen dataclass of options."""

    name: ClassVar[str]

    def assumes_trained(self, epochs: int | None) -> bool:
        return False

    @abstractmethod
    def solve(self, run: Run) -> Solution: ...


@dataclass(frozen=True, kw_only=True)
class Sampling(Method):
    """A method that predicts by Monte Carlo."""

    samples: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples is not None:
            check_integer("samples", self.samples, 2)

    def draws(self, network: Network) -> int:
        return int(self.samples or default_draws(network))


@dataclass(frozen=True, kw_only=True)
class PostHoc(Method):
    """A method for weights that are a fit. Where they are not, it finds their mode first."""

    def assumes_trained(self, epochs: int | None) -> bool:
        return not epochs

    def check(self, run: Run) -> None:
        """Refuse a module or data that do not suit, before any training."""

    def solve(self, run: Run) -> Solution:
        self.check(run)
        return self._solve(at_mode(self, run), run)

    @abstractmethod
    def _solve(self, problem: Problem, run: Run) -> Solution: ...


def at_mode(options: Training, run: Run) -> Problem:
    """The problem with its network trained, if it is to be."""
    problem = run.problem
    if not run.epochs and run.trained:
        options.check_unused(run.checkpoint)
        return problem
    (mode,) = train(Learner, options, run)
    assert isinstance(mode, Drawn)
    problem.network.assign(next(mode.weights()))
    return replace(problem, outputs=problem.network(problem.sample.inputs))


@dataclass(frozen=True, kw_only=True)
class Learned(Method):
    """A method that learns its posterior in the training loop, once for each of `members`."""

    learner: ClassVar[type[Learner]]

    members: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("members", self.members, 1)

    def solve(self, run: Run) -> Solution:
        return sampled(self.name, Mixture.of(train(self.learner, self, run, self.members)))


@dataclass(frozen=True, kw_only=True)
class Tempered(Sampling, Learned):
    """A method whose target is the posterior to the power 1 / temperature."""

    temperature: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("temperature", self.temperature)
        if self.prior_precision is not None:
            check_positive("prior_precision", self.prior_precision)
