"""What is learned in the loop. This learner finds a mode, and other methods extend it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import cos, pi
from typing import Any, ClassVar

import torch
from torch import Tensor

from credibly.deep.core.approximation import Approximation
from credibly.deep.core.batches import Batch, Inputs
from credibly.deep.core.drawn import Drawn, Layout, Normal
from credibly.deep.core.likelihoods import Gaussian, Likelihood
from credibly.deep.core.network import Weights
from credibly.deep.core.problem import Problem

_PRIOR_PRECISION = 1.0
_WARM_UP = 0.03
_LEAST_VARIANCE = 1e-10
_NOISE_STEPS = 10
_LOG_TRAVEL, _HIGHEST_LOG_RATE = 30, 0.05


@dataclass(frozen=True)
class Setup:
    """What the loop tells a learner.

    Attributes:
        problem: Its likelihood has the noise to start from.
        options: The method.
        starts: The first weights of the members that are learned together, in rows.
        seeds: One for each member's draws.
        observations: The size of the data set.
    """

    problem: Problem
    options: Any
    layout: Layout
    starts: Tensor
    seeds: list[int]
    trained: bool
    observations: int
    steps_per_epoch: int
    steps: int
    rate: float


class Learner:
    """Every tensor has a first axis of members. Losses are means over the data set's observations.

    Attributes:
        weights: All that the module trains, as one vector, so that a step is a few operations.
        kept: Any other tensors that a checkpoint must hold, to be updated in place.
    """

    stops_early: ClassVar[bool] = True
    earliest_stop: ClassVar[float] = 0
    """The share of the run before which no state counts as the best."""
    vectorises: ClassVar[bool] = True
    learns_statistics: ClassVar[bool] = True
    """Whether the module is in training mode, and its draws get their own batch statistics."""
    from_scratch: ClassVar[tuple[int, int]] = (20, 3000)
    """The fewest epochs and the fewest steps, by default."""
    fine_tuning: ClassVar[tuple[int, int]] = (3, 1000)

    def __init__(self, setup: Setup) -> None:
        self.setup, self.network, self.layout = setup, setup.problem.network, setup.layout
        self.likelihood, self.members = setup.problem.likelihood, len(setup.starts)
        self.weights = setup.starts.clone().requires_grad_()
        self.buffers = {
            name: buffer.expand(self.members, *buffer.shape).clone()
            for name, buffer in self.network.statistics.items()
        }
        self.variance = setup.starts.new_full((self.members,), self.likelihood.scale**2)
        self.learns_noise = type(self.likelihood) is Gaussian
        given = setup.options.prior_precision
        self.prior_precision = _PRIOR_PRECISION if given is None else given
        # A pull toward zero would erase whatever a trained module knows that these data do not.
        self.centre = setup.starts if setup.trained and given is None else 0 * setup.starts[:, :1]
        self.kept: Weights = {}
        self.optimizer = self.make_optimizer()

    def make_optimizer(self) -> torch.optim.Optimizer:
        return adam([self.weights])

    def across(self, function: Callable[..., Tensor], *stacks: Tensor) -> Tensor:
        """`function(buffers, *rows)` for each member's rows of `stacks`."""
        if self.members > 1:
            return torch.func.vmap(function, randomness="different")(self.buffers, *stacks)
        buffers = {name: stack[0] for name, stack in self.buffers.items()}
        return function(buffers, *(stack.squeeze(0) for stack in stacks)).unsqueeze(0)

    def outputs_with(self, weights: Tensor, inputs: Inputs) -> Tensor:
        def one(buffers: Weights, flat: Tensor) -> Tensor:
            return self.network(inputs, self.layout.named(flat) | buffers)

        return self.across(one, weights)

    def before(self, step: int) -> None:
        """Called ahead of a step's batches."""

    def outputs(self, batch: Batch) -> Tensor:
        return self.outputs_with(self.weights, batch.inputs)

    def loss(self, batch: Batch) -> Tensor:
        """Minus the batch's log likelihood, summed over members, which share nothing."""
        outputs = self.outputs(batch)
        targets = batch.targets.reshape(self.likelihood.shape_for(outputs)[1:])
        losses = self.likelihood.losses(outputs, targets)
        if not self.learns_noise:
            return losses.sum()
        sums = losses.flatten(1).sum(1)
        loss = sums @ self.variance.reciprocal()
        # The noise that maximises the likelihood, from the last epoch or so of residuals.
        memory = min(max(self.setup.steps_per_epoch, _NOISE_STEPS), 10 * _NOISE_STEPS)
        self.variance.lerp_(sums.detach() * (2 / targets.numel()), 1 / memory)
        self.variance.clamp_(min=_LEAST_VARIANCE)
        return loss

    def summands(self, loss_scale: float) -> list[Tensor]:
        """This rank's part of all that a step must add up over the ranks."""
        learned = [values for group in self.optimizer.param_groups for values in group["params"]]
        return [values.grad for values in learned]

    def add_prior(self) -> None:
        """Add the prior's part to the gradient."""
        assert self.weights.grad is not None
        share = self.prior_precision / self.setup.observations
        self.weights.grad.add_(self.weights - self.centre, alpha=share)

    @staticmethod
    def annealed(step: int, steps: int) -> float:
        """A short rise from 0 to 1, and half a cosine back."""
        rise = min((step + 1) / max(_WARM_UP * steps, 1), 1)
        return rise * (1 + cos(pi * min(step / max(steps, 1), 1))) / 2

    def rate(self, step: int) -> float:
        return self.setup.rate * self.annealed(step, self.setup.steps)

    def log_rate_factor(self) -> float:
        """On the rate of a logarithm, which must be able to cross its range within the run."""
        return max(min(_LOG_TRAVEL / self.setup.steps, _HIGHEST_LOG_RATE) / self.setup.rate, 1)

    def after(self, step: int) -> None:
        """Called once a step is made."""

    def tensors(self) -> Weights:
        """All that changes, but for the optimiser's state."""
        buffers = {f"buffer {name}": stack for name, stack in self.buffers.items()}
        return {"weights": self.weights, "variance": self.variance, **buffers, **self.kept}

    def is_finite(self) -> bool:
        """But for a buffer that never was, such as an attention mask of minus infinity."""
        masks = {f"buffer {n}" for n in self.buffers if not self.network.state[n].isfinite().all()}
        return all(v.isfinite().all() for name, v in self.tensors().items() if name not in masks)

    def likelihood_of(self, member: int) -> Likelihood:
        return replace(self.likelihood, scale=float(self.variance[member].sqrt()))

    def buffers_of(self, member: int, count: int) -> Weights:
        own = {name: stack[member].clone() for name, stack in self.buffers.items()}
        return {name: buffer.expand(count, *buffer.shape) for name, buffer in own.items()}

    def approximation(self, member: int) -> Approximation:
        """A member's posterior as it stands, which later steps leave as it is."""
        stored = self.layout.named(self.weights[member, None].detach().clone())
        return Drawn(
            self.network, self.likelihood_of(member), 1, stored | self.buffers_of(member, 1)
        )

    def gaussian(
        self, member: int, mean: Tensor, sd: Tensor, factor: Tensor | None = None
    ) -> Drawn:
        count, seed = self.setup.options.draws(self.network), self.setup.seeds[member]
        normal = Normal(self.layout.names, mean.detach().clone(), sd.detach(), seed, factor)
        buffers = self.buffers_of(member, count)
        return Drawn(self.network, self.likelihood_of(member), count, buffers, normal)


def adam(parameters: list[Any]) -> torch.optim.Adam:
    return torch.optim.Adam(parameters, fused=True)
