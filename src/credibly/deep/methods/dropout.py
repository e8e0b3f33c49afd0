"""Monte Carlo dropout (Gal and Ghahramani 2016), through whatever dropout the module has."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from credibly.deep.core.approximation import Approximation, Draw
from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import Inputs
from credibly.deep.core.intercept import Intercept, hooked
from credibly.deep.core.predictive import Predictive
from credibly.deep.core.problem import Problem
from credibly.deep.methods.method import PostHoc, Sampling, Solution, sampled
from credibly.deep.training.run import Run
from credibly.errors import InputError

# These take (input, p, training), and can be turned on from outside.
_PLAIN = (
    *(functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d),
    *(functional.alpha_dropout, functional.feature_alpha_dropout),
    *(torch.dropout, torch.dropout_, torch.feature_dropout, torch.alpha_dropout),
)
# These drop only if their layer's own flag says that it is training.
_OTHERS = (
    *(functional.scaled_dot_product_attention, functional.multi_head_attention_forward),
    *(torch.bernoulli, Tensor.bernoulli, Tensor.bernoulli_),
)


def _drops(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function is functional.scaled_dot_product_attention:
        return (args[4] if args[4:] else kwargs.get("dropout_p", 0)) > 0
    if function is functional.multi_head_attention_forward:
        return kwargs["training"] and args[10] > 0
    return True


def _rate_and_switch(
    input: Tensor, p: float, train: bool = False, training: bool = False, inplace: bool = False
) -> tuple[float, bool]:
    return p, train or training


def _forced(function: Any, *args: Any, **kwargs: Any) -> Tensor:
    if len(args) > 2:
        return function(*args[:2], True, *args[3:], **kwargs)
    return function(*args, **kwargs | {"train" if "train" in kwargs else "training": True})


@stored_as("dropping")
@dataclass(frozen=True)
class Dropping(Approximation):
    """Each draw is a pass with new masks.

    Attributes:
        is_forced: Whether plain dropout is turned on where it is called, with no flag changed.
        switched: The layers whose dropout runs only if their own flag says that they are training.
    """

    samples: int
    is_forced: bool
    switched: list[str]

    @property
    def count(self) -> int:
        return self.samples

    def outputs(self, inputs: Inputs) -> Tensor:
        layers = [self.network.module.get_submodule(name) for name in self.switched]
        try:
            for layer in layers:
                layer.training = True  # not train(), which would reach its children
            with Intercept(dict.fromkeys(_PLAIN, _forced) if self.is_forced else {}):
                return self.network(inputs)
        finally:
            for layer in layers:
                layer.training = False

    def _predict(self, inputs: Inputs) -> Predictive:
        return self.likelihood.predictive(self.outputs(inputs))

    def draws(self) -> Iterator[Draw]:
        return (self._predict for _ in range(self.samples))


def _calls(problem: Problem, training: bool) -> tuple[Counter[str], Counter[str]]:
    """By layer, the calls of dropout that are on, and the plain ones that are off."""
    network = problem.network
    stack: list[str] = []
    names = {layer: name for name, layer in network.module.named_modules()}
    on: Counter[str] = Counter()
    off: Counter[str] = Counter()

    def plain(function: Any, *args: Any, **kwargs: Any) -> Any:
        rate, is_on = _rate_and_switch(*args, **kwargs)
        (on if is_on else off)[stack[-1]] += rate > 0
        return function(*args, **kwargs)

    def other(function: Any, *args: Any, **kwargs: Any) -> Any:
        on[stack[-1]] += _drops(function, args, kwargs)
        return function(*args, **kwargs)

    def leave(layer: nn.Module, args: Any, output: Any) -> None:
        on[stack.pop()] += bool(
            training and isinstance(layer, nn.RNNBase) and layer.num_layers > 1 and layer.dropout
        )

    scratch = {n: b.clone() for n, b in network.module.named_buffers() if n in network.state}
    try:
        for layer in names:
            layer.training = training and not hasattr(layer, "running_mean")
        with (
            hooked(names, lambda layer, args: stack.append(names[layer]), leave),
            Intercept(dict.fromkeys(_PLAIN, plain) | dict.fromkeys(_OTHERS, other)),
        ):
            network(problem.sample.inputs, scratch)
    finally:
        network.module.eval()
    return +on, +off


@dataclass(frozen=True, kw_only=True)
class Dropout(Sampling, PostHoc):
    name = "dropout"

    def check(self, run: Run) -> None:
        if not _calls(run.problem, training=True)[0]:
            raise InputError(
                "The module has no dropout with a rate above zero, so every draw would be the "
                'same. Use "laplace", or train it with dropout.'
            )

    def _solve(self, problem: Problem, run: Run) -> Solution:
        in_training, never = _calls(problem, training=True)
        always, dormant = _calls(problem, training=False)
        is_forced = not never  # a call that is off even in training must stay off
        switched = [*(in_training - always - (dormant if is_forced else Counter()))]
        network, likelihood = problem.network, problem.with_noise().likelihood
        found = Dropping(network, likelihood, self.draws(network), is_forced, switched)
        return sampled(self.name, found)
