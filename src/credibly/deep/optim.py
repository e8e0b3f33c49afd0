"""Bayesian optimisers for a training loop of your own.

Each takes the gradient of the *mean* of minus the log likelihood over a batch. It adds the prior
N(0, 1 / prior_precision) and weighs the two by `data_size`, the number of observations in the
training set. Its target is the posterior to the power 1 / temperature.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT

from credibly.common.options import check_flag, check_fraction, check_integer, check_positive
from credibly.errors import InputError

__all__ = ["IVON", "SGHMC", "SGLD"]

Group = dict[str, Any]

_SQUARES_DECAY = 0.999  # slow, as a preconditioner that follows the position biases the chain
_NOISE_SHARE = 0.2  # the most that the gradient's noise may be of the injected noise
_KEPT_STEPS = 3
_TINY = 1e-12


class _Bayesian(Optimizer):
    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        check_positive("lr", defaults["lr"])
        check_integer("data_size", defaults["data_size"], 1)
        check_positive("temperature", defaults["temperature"])
        given = defaults["prior_precision"]
        check_positive(
            "prior_precision", float(given.min()) if isinstance(given, Tensor) else given
        )
        super().__init__(params, defaults)

    def _update(self, weight: Tensor, gradient: Tensor, group: Group, state: Group) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One update, from the gradients that `closure` computes or that are already there."""
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.dtype in (torch.float16, torch.bfloat16):
                        raise InputError(
                            f"{type(self).__name__}'s steps are lost to rounding in "
                            f"{weight.dtype}. Keep the weights in float32, and use torch.autocast."
                        )
                    if weight.grad is not None:
                        state = self.state[weight]
                        state["count"] = state.get("count", 0) + 1
                        self._update(weight, weight.grad.to_dense(), group, state)
        return loss


class SGHMC(_Bayesian):
    """Stochastic gradient Hamiltonian Monte Carlo (Chen, Fox and Guestrin 2014).

    After the burn-in, the weights at every so many steps are draws from the posterior.

    Args:
        params: The weights, or groups of them.
        lr: The step on the mean loss, as for SGD with momentum 1 − friction and dampened gradients.
        data_size: The number of observations in the training set.
        prior_precision: A number, or a tensor of the weights' shape.
        temperature: Below 1 the posterior is colder.
        friction: The share of the momentum that each step loses.
        preconditioned: Whether each weight has its own step, from the running size of its gradient
            (Li et al. 2016). It is then also kept small enough that the gradient's noise stays
            under a fifth of the injected noise.
        burn_in: The first steps, which descend with no noise and no such limit. They must reach a
            mode, as the chain's own steps are far too short to.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        *,
        data_size: int,
        prior_precision: float | Tensor = 1.0,
        temperature: float = 1.0,
        friction: float = 0.1,
        preconditioned: bool = True,
        burn_in: int = 1000,
    ) -> None:
        if friction != 1:
            check_fraction("friction", friction)
        check_flag("preconditioned", preconditioned)
        check_integer("burn_in", burn_in, 0)
        super().__init__(
            params,
            lr=lr,
            data_size=data_size,
            prior_precision=prior_precision,
            temperature=temperature,
            friction=friction,
            preconditioned=preconditioned,
            burn_in=burn_in,
        )

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        param_group["full_lr"] = param_group["lr"]  # so that a scheduler scales the capped step too

    def _update(self, weight: Tensor, gradient: Tensor, group: Group, state: Group) -> None:
        size, friction = group["data_size"], group["friction"]
        heat = group["temperature"] / size
        gradient = gradient + weight * (group["prior_precision"] / size)
        step = group["lr"] * friction
        if "squares" not in state:
            state["squares"], state["velocity"] = torch.zeros_like(weight), torch.zeros_like(weight)
        state["steps"] = state.get("steps", 0) + 1
        is_sampling = state["steps"] > group["burn_in"]
        if is_sampling and not state.get("was_sampling", True):
            # The descent's speed would fling the chain out, and its gradients then hold it there.
            state["count"] = _KEPT_STEPS
            state["velocity"].zero_()
        state["was_sampling"] = is_sampling
        if group["preconditioned"]:
            share = (1 - _SQUARES_DECAY) / (1 - _SQUARES_DECAY ** state["count"])
            squares = state["squares"].lerp_(gradient.square(), share)
            stiffness = squares.sqrt().add_(_TINY)
            if is_sampling:
                limit = squares * (group["full_lr"] / (2 * _NOISE_SHARE * heat))
                # A weight that the data leave alone still has the prior's curvature.
                floor = group["prior_precision"] * (group["full_lr"] / (2 * _NOISE_SHARE * size))
                stiffness = stiffness.maximum(limit).clamp_(min=floor)
            step = step / stiffness
        velocity = state["velocity"].mul_(1 - friction).sub_(gradient * step)
        if is_sampling:
            velocity.add_(torch.randn_like(weight).mul_((2 * friction * heat * step) ** 0.5))
        weight.add_(velocity)


class SGLD(SGHMC):
    """Stochastic gradient Langevin dynamics (Welling and Teh 2011): `SGHMC` with no momentum."""

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-2,
        *,
        data_size: int,
        prior_precision: float | Tensor = 1.0,
        temperature: float = 1.0,
        preconditioned: bool = True,
        burn_in: int = 1000,
    ) -> None:
        super().__init__(
            params,
            lr,
            data_size=data_size,
            prior_precision=prior_precision,
            temperature=temperature,
            friction=1,
            preconditioned=preconditioned,
            burn_in=burn_in,
        )


class IVON(_Bayesian):
    """Improved variational online Newton (Shen et al. 2024): a Gaussian for each weight.

    After each step the weights are a new draw from it, so the usual loop needs no change. `draw`
    makes another, and within `at_mean` they are its mean.

    Args:
        params: The weights, or groups of them.
        lr: The share of a Newton step that is taken.
        data_size: The number of observations in the training set.
        prior_precision: A number, or a tensor of the weights' shape.
        temperature: Below 1 the posterior is colder.
        hessian: The mean loss's curvature to start from.
        betas: The decay of the running gradient, and of the running curvature.
        clip: The longest Newton step of any weight.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.1,
        *,
        data_size: int,
        prior_precision: float | Tensor = 1.0,
        temperature: float = 1.0,
        hessian: float = 0.1,
        betas: tuple[float, float] = (0.9, 0.9995),
        clip: float = 0.1,
    ) -> None:
        check_positive("hessian", hessian)
        check_positive("clip", clip)
        for beta in betas:
            check_fraction("each of betas", beta)
        super().__init__(
            params,
            lr=lr,
            data_size=data_size,
            prior_precision=prior_precision,
            temperature=temperature,
            hessian=hessian,
            betas=betas,
            clip=clip,
        )

    def _state(self, weight: Tensor, group: Group) -> Group:
        if "mean" not in (state := self.state[weight]):
            state["mean"], state["momentum"] = weight.detach().clone(), torch.zeros_like(weight)
            state["hessian"] = torch.full_like(weight, group["hessian"])
        return state

    def _sd(self, weight: Tensor, group: Group) -> Tensor:
        precision = self._state(weight, group)["hessian"] * group["data_size"]
        return precision.add_(group["prior_precision"]).div_(group["temperature"]).rsqrt_()

    def _draw(self, weight: Tensor, group: Group) -> None:
        mean = self._state(weight, group)["mean"]
        weight.copy_(mean.addcmul(self._sd(weight, group), torch.randn_like(weight)))

    def _cross(self, weight: Tensor, gradient: Tensor, mean: Tensor) -> Tensor:
        return (weight - mean).mul_(gradient)

    def _update(self, weight: Tensor, gradient: Tensor, group: Group, state: Group) -> None:
        state, (first, second), size = (
            self._state(weight, group),
            group["betas"],
            group["data_size"],
        )
        mean, hessian, decay = state["mean"], state["hessian"], group["prior_precision"] / size
        curvature = hessian + decay
        # By Stein's lemma, gradient × (draw − mean) / variance estimates the Hessian's diagonal.
        estimate = self._cross(weight, gradient, mean).mul_(curvature)
        estimate.mul_(size / group["temperature"])
        change = estimate.sub_(hessian).mul_(1 - second)
        hessian.add_(change).addcdiv_(change.square(), curvature, value=0.5)  # stays above −decay
        momentum = state["momentum"].lerp_(gradient, 1 - first) / (1 - first ** state["count"])
        newton = momentum.add_(mean * decay).div_(hessian + decay)
        mean.sub_(newton.clamp_(-group["clip"], group["clip"]), alpha=group["lr"])
        self._draw(weight, group)

    def _learned(self) -> list[tuple[Tensor, Group]]:
        return [(w, g) for g in self.param_groups for w in g["params"] if w.requires_grad]

    def moments(self) -> list[tuple[Tensor, Tensor]]:
        """The mean and the sd of each trainable tensor of weights, in their order."""
        return [(self._state(w, g)["mean"].clone(), self._sd(w, g)) for w, g in self._learned()]

    @torch.no_grad()
    def draw(self) -> None:
        """Set the weights to a new draw from the posterior."""
        for weight, group in self._learned():
            self._draw(weight, group)

    @contextmanager
    def at_mean(self) -> Iterator[None]:
        """Within it the weights are the posterior's mean, as for validation or export."""
        drawn = [(weight, weight.detach().clone()) for weight, _ in self._learned()]
        for weight, group in self._learned():
            weight.detach().copy_(self._state(weight, group)["mean"])
        try:
            yield
        finally:
            for weight, values in drawn:
                weight.detach().copy_(values)
