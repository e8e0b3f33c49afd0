"""SWAG (Maddox et al. 2019): a Gaussian fitted to the weights that training wanders through."""

from dataclasses import dataclass

import torch

from credibly.common.options import check_integer
from credibly.deep.core.approximation import Approximation
from credibly.deep.methods.method import Learned, Sampling
from credibly.deep.training.learner import Learner, Setup

_COLLECTED = 100
_WANDERING = 0.25  # of an untrained module's steps
_RATE = 0.25  # of the usual first rate


class _Wanderer(Learner):
    """Adam at a constant rate. The paper's SGD would need a rate to be tuned for each network."""

    stops_early = False
    fine_tuning = (3, 500)

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._start = 0 if setup.trained else int(setup.steps * (1 - _WANDERING))
        length = setup.steps - self._start
        count = min(max(_COLLECTED, setup.options.rank), length)
        rank = min(setup.options.rank, count)
        steps = [setup.steps - 1 - length * place // count for place in range(count)]
        self._collected = set(steps)
        self._slots = {steps[count * place // rank]: place for place in range(rank)}
        weights = self.weights.detach()
        self.kept = {
            "count": torch.tensor(0),
            "mean": weights.clone(),
            "squares": torch.zeros_like(weights),
            "iterates": weights.repeat(rank, 1, 1),
        }

    def rate(self, step: int) -> float:
        setup = self.setup
        if setup.trained:
            constant = setup.options.learning_rate or _RATE * setup.rate
            return constant * min((step + 1) / 10, 1)
        return setup.rate * max(_RATE * (step >= self._start / 2), self.annealed(step, self._start))

    def after(self, step: int) -> None:
        weights, kept = self.weights.detach(), self.kept
        if step in self._collected:
            kept["count"] += 1
            # Welford's update, in a form that rounding cannot make negative.
            share = 1 / int(kept["count"])
            kept["squares"] += (1 - share) * (weights - kept["mean"]) ** 2
            kept["mean"].lerp_(weights, share)
        if step in self._slots:
            kept["iterates"][self._slots[step]] = weights

    def approximation(self, member: int) -> Approximation:
        kept, rank = self.kept, len(self._slots)
        if kept["count"] < len(self._collected):
            return super().approximation(member)
        mean, share = kept["mean"][member], 0.5 if rank > 1 else 1.0
        sd = (share * kept["squares"][member] / max(int(kept["count"]) - 1, 1)).sqrt()
        deviations = kept["iterates"][:, member] - mean
        factor = deviations * (share / (rank - 1)) ** 0.5 if rank > 1 else None
        return self.gaussian(member, mean, sd, factor)


@dataclass(frozen=True, kw_only=True)
class Swag(Sampling, Learned):
    name = "swag"
    learner = _Wanderer

    rank: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        check_integer("rank", self.rank, 0)

    def assumes_trained(self, epochs: int | None) -> bool:
        return True
