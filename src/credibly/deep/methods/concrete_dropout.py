"""Concrete dropout (Gal, Hron and Kendall 2017): a learned rate on the inputs of each layer."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from math import log
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from credibly.deep.core.approximation import Approximation, Draw
from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import Batch, Inputs
from credibly.deep.core.intercept import hooked
from credibly.deep.core.network import Network, Weights
from credibly.deep.core.predictive import Predictive
from credibly.deep.methods.method import Tempered
from credibly.deep.training.learner import Learner, Setup, adam
from credibly.errors import InputError

_FIRST_LOGIT = log(0.05 / 0.95)
_SOFTNESS = 0.1
_EDGE = 1e-7


def _axis(layer: nn.Module) -> int:
    """That of the features, or the channels, which are dropped."""
    return 1 if isinstance(layer, _ConvNd) else -1


def _dropping(network: Network, logits: Mapping[str, Tensor]) -> AbstractContextManager[None]:
    layers = {network.module.get_submodule(name): logit for name, logit in logits.items()}

    def drop(layer: nn.Module, args: Any) -> Any:
        x, logit = args[0], layers[layer]
        shape = (*x.shape[:2], *[1] * (x.ndim - 2)) if _axis(layer) == 1 else x.shape
        noise = torch.rand(shape, device=x.device).logit(_EDGE)
        kept = (-(logit + noise) / _SOFTNESS).sigmoid() / (-logit).sigmoid()
        return x * kept.to(x.dtype), *args[1:]

    return hooked(layers, before=drop)


@stored_as("concrete")
@dataclass(frozen=True)
class Concrete(Approximation):
    samples: int
    weights: Weights
    logits: dict[str, Tensor]

    @property
    def count(self) -> int:
        return self.samples

    def thinned(self, most: int) -> Self:
        return replace(self, samples=min(self.samples, most))

    def settings(self) -> dict[str, Any]:
        rates = {name: float(logit.sigmoid()) for name, logit in self.logits.items()}
        return super().settings() | {"dropout_rates": rates}

    def _predict(self, inputs: Inputs) -> Predictive:
        with _dropping(self.network, self.logits):
            return self._with(self.weights, inputs)

    def draws(self) -> Iterator[Draw]:
        return (self._predict for _ in range(self.samples))


class _RateLearner(Learner):
    def __init__(self, setup: Setup) -> None:
        self._widths = _widths(setup)
        self.logits = setup.starts.new_full((len(setup.starts), len(self._widths)), _FIRST_LOGIT)
        self.logits.requires_grad_()
        super().__init__(setup)
        self.kept = {"logits": self.logits}
        self._features = self.logits.new_tensor([*self._widths.values()])
        layers = [*self._widths]

        def owner(name: str) -> int:
            layer, _, own = name.rpartition(".")
            is_fed = layer in layers and (own == "weight" or own.startswith("weight_ih_l0"))
            return layers.index(layer) if is_fed else len(layers)

        owners, sizes = (
            torch.tensor(x) for x in ([*map(owner, self.layout.names)], self.layout.sizes)
        )
        self._owners = owners.repeat_interleave(sizes).to(self.network.device)

    def make_optimizer(self) -> torch.optim.Optimizer:
        rates = {"params": [self.logits], "rate_factor": self.log_rate_factor()}
        return adam([{"params": [self.weights]}, rates])

    def outputs(self, batch: Batch) -> Tensor:
        def one(buffers: Weights, flat: Tensor, logits: Tensor) -> Tensor:
            with _dropping(self.network, dict(zip(self._widths, logits.unbind(), strict=True))):
                return self.network(batch.inputs, self.layout.named(flat) | buffers)

        return self.across(one, self.weights, self.logits)

    def add_prior(self) -> None:
        """Of precision × |W|² / (2 (1 − p)) − temperature × features × entropy(p), by layer."""
        assert self.weights.grad is not None
        assert self.logits.grad is not None
        logits, size = self.logits, self.setup.observations
        odds = nn.functional.pad(logits.exp(), (0, 1))  # p / (1 − p), and 0 for other weights
        offsets = self.weights - self.centre
        pull = self.prior_precision * offsets
        self.weights.grad += pull * (1 + odds[:, self._owners]) / size
        squares = torch.zeros_like(odds).index_add_(1, self._owners, pull * offsets)
        entropy = -logits * logits.sigmoid() * (-logits).sigmoid() * self._features
        self.logits.grad += (
            (squares * odds)[:, :-1] / 2 - self.setup.options.temperature * entropy
        ) / size

    def approximation(self, member: int) -> Approximation:
        weights = self.layout.named(self.weights[member].detach().clone())
        weights |= {name: stack[0] for name, stack in self.buffers_of(member, 1).items()}
        logits = dict(zip(self._widths, self.logits[member].detach().clone(), strict=True))
        count = self.setup.options.draws(self.network)
        return Concrete(self.network, self.likelihood_of(member), count, weights, logits)


def _widths(setup: Setup) -> dict[str, int]:
    """The number of input features of each trained layer that the module calls."""
    network, widths = setup.problem.network, {}
    owners = {name.rpartition(".")[0] for name in setup.layout.names}
    names = {
        layer: name
        for name, layer in network.module.named_modules()
        if isinstance(layer, nn.Linear | _ConvNd | nn.RNNBase) and name in owners
    }

    def note(layer: Any, args: Any) -> None:
        if args and isinstance(args[0], Tensor):
            widths[names[layer]] = args[0].shape[_axis(layer)]

    with hooked(names, before=note):
        network(setup.problem.sample.inputs)
    if not widths:
        raise InputError(
            "The module trains no linear, convolutional or recurrent layer whose inputs could be "
            'dropped. Use "vi".'
        )
    return widths


@dataclass(frozen=True, kw_only=True)
class ConcreteDropout(Tempered):
    name = "concrete_dropout"
    learner = _RateLearner
