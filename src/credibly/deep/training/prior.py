"""The prior over the weights of a method that learns their posterior."""

import torch
from torch import Tensor

from credibly.deep.training.learner import Learner, Setup


def precisions(setup: Setup) -> Tensor:
    """Of each weight. By default they follow He's initialisation, which keeps activations near 1.

    A tensor that starts wider than that, such as an embedding, keeps its width.
    """
    network, parts = setup.problem.network, []
    for name in setup.layout.names:
        weight = network.state[name].to(network.precise)
        usual = 2 / weight[0].numel() if weight.ndim > 1 else 1.0
        precision = setup.options.prior_precision or 1 / max(usual, float(weight.square().mean()))
        parts.append(torch.full_like(weight, precision).flatten())
    return torch.cat(parts)


class OptimisedWithPrior(Learner):
    """A learner whose optimiser applies a prior around zero by itself."""

    def add_prior(self) -> None:
        if self.setup.trained:
            assert self.weights.grad is not None
            own = self.optimizer.param_groups[0]["prior_precision"]
            self.weights.grad.addcmul_(own, self.centre, value=-1 / self.setup.observations)
