"""Natural-gradient variational learning at about Adam's cost (Shen et al. 2024)."""

from dataclasses import dataclass
from math import log

import torch
from torch import Tensor

from credibly.deep.core.approximation import Approximation
from credibly.deep.methods.method import Tempered
from credibly.deep.optim import IVON
from credibly.deep.training.prior import OptimisedWithPrior, precisions

_NEWTON_SHARE = 0.2
_MEMORIES = 6  # the curvature forgets its start at least this many times over in a run
_FIRST_HESSIAN = 0.5
_LONGEST_STEP = 2.0  # times Adam's rate


class _Pooled(IVON):
    """Where each rank has a draw of its own, each gradient must meet the draw that it came from."""

    crossed: Tensor | None = None

    def _cross(self, weight: Tensor, gradient: Tensor, mean: Tensor) -> Tensor:
        return super()._cross(weight, gradient, mean) if self.crossed is None else self.crossed


class _Newton(OptimisedWithPrior):
    optimizer: _Pooled
    earliest_stop = 0.7  # until then the spread still shows where it started

    def make_optimizer(self) -> torch.optim.Optimizer:
        setup, prior = self.setup, precisions(self.setup)
        # Where the data say nothing, the first curvature must fade below the prior's.
        excess = _FIRST_HESSIAN * setup.observations / float(prior.median())
        memories = max(_MEMORIES, log(excess) + 2)
        return _Pooled(
            [{"params": [self.weights], "rate_factor": _NEWTON_SHARE / setup.rate}],
            data_size=setup.observations,
            prior_precision=prior,
            temperature=setup.options.temperature,
            hessian=_FIRST_HESSIAN,
            betas=(0.9, 1 - min(memories / setup.steps, 0.01)),
            clip=_LONGEST_STEP * setup.rate / _NEWTON_SHARE,
        )

    def before(self, step: int) -> None:
        if self.setup.problem.ranks.are_many:  # the optimiser's own draw is the same on all
            self.optimizer.draw()

    def summands(self, loss_scale: float) -> list[Tensor]:
        assert self.weights.grad is not None
        offsets = self.weights - self.optimizer.state[self.weights]["mean"]
        self.optimizer.crossed = offsets.mul_(self.weights.grad).div_(loss_scale)
        return [*super().summands(loss_scale), self.optimizer.crossed]

    def approximation(self, member: int) -> Approximation:
        ((mean, sd),) = self.optimizer.moments()
        return self.gaussian(member, mean[member], sd[member])


@dataclass(frozen=True, kw_only=True)
class Ivon(Tempered):
    name = "ivon"
    learner = _Newton
