"""Natural-gradient variational learning at about Adam's cost (Shen et al. 2024)."""

from dataclasses import dataclass
from math import log

import torch

from credibly.deep.core.approximation import Approximation
from credibly.deep.methods.method import Tempered
from credibly.deep.optim import IVON
from credibly.deep.training.prior import OptimisedWithPrior, precisions

_NEWTON_SHARE = 0.2
_MEMORIES = 6  # the curvature forgets its start at least this many times over in a run
_FIRST_HESSIAN = 0.5
_LONGEST_STEP = 2.0  # times Adam's rate


class _Newton(OptimisedWithPrior):
    optimizer: IVON
    earliest_stop = 0.7  # until then the spread still shows where it started

    def make_optimizer(self) -> torch.optim.Optimizer:
        setup, prior = self.setup, precisions(self.setup)
        # Where the data say nothing, the first curvature must fade below the prior's.
        excess = _FIRST_HESSIAN * setup.observations / float(prior.median())
        memories = max(_MEMORIES, log(excess) + 2)
        return IVON(
            [{"params": [self.weights], "rate_factor": _NEWTON_SHARE / setup.rate}],
            data_size=setup.observations,
            prior_precision=prior,
            temperature=setup.options.temperature,
            hessian=_FIRST_HESSIAN,
            betas=(0.9, 1 - min(memories / setup.steps, 0.01)),
            clip=_LONGEST_STEP * setup.rate / _NEWTON_SHARE,
        )

    def approximation(self, member: int) -> Approximation:
        ((mean, sd),) = self.optimizer.moments()
        return self.gaussian(member, mean[member], sd[member])


@dataclass(frozen=True, kw_only=True)
class Ivon(Tempered):
    name = "ivon"
    learner = _Newton
