"""Natural-gradient variational learning at about Adam's cost (Shen et al. 2024)."""

from dataclasses import dataclass

import torch

from credibly.deep.core.approximation import Approximation
from credibly.deep.methods.method import Tempered
from credibly.deep.optim import IVON
from credibly.deep.training.prior import OptimisedWithPrior, precisions

_NEWTON_SHARE = 0.2
_MEMORIES = 6  # the curvature forgets its start this many times over in a run
_FIRST_HESSIAN = 0.5
_LONGEST_STEP = 2.0  # times Adam's rate


class _Newton(OptimisedWithPrior):
    optimizer: IVON

    def make_optimizer(self) -> torch.optim.Optimizer:
        setup = self.setup
        return IVON(
            [{"params": [self.weights], "rate_factor": _NEWTON_SHARE / setup.rate}],
            data_size=setup.observations,
            prior_precision=precisions(setup),
            temperature=setup.options.temperature,
            hessian=_FIRST_HESSIAN,
            betas=(0.9, 1 - min(_MEMORIES / setup.steps, 0.01)),
            clip=_LONGEST_STEP * setup.rate / _NEWTON_SHARE,
        )

    def approximation(self, member: int) -> Approximation:
        ((mean, sd),) = self.optimizer.moments()
        return self.gaussian(member, mean[member], sd[member])


@dataclass(frozen=True, kw_only=True)
class Ivon(Tempered):
    name = "ivon"
    learner = _Newton
