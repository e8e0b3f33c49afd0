"""Networks that differ in their weights or their batch statistics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from credibly.deep.core.approximation import Approximation, Draw
from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import Batch
from credibly.deep.core.intercept import hooked
from credibly.deep.core.network import Network, Weights
from credibly.deep.core.problem import Problem
from credibly.deep.core.randomness import generator

_REFRESH_ROWS = 1024


class Layout:
    """Where each named weight lies in one long vector."""

    def __init__(self, network: Network, names: list[str]) -> None:
        self.names = names
        self._shapes = [network.state[name].shape for name in names]
        self.sizes = [shape.numel() for shape in self._shapes]
        self._dtype = network.precise

    def flat(self, weights: Weights) -> Tensor:
        return torch.cat([weights[name].flatten().to(self._dtype) for name in self.names])

    def named(self, flat: Tensor) -> Weights:
        """Views of `flat`, which keep any axes before its last."""
        pieces = zip(self.names, flat.split(self.sizes, -1), self._shapes, strict=True)
        return {name: piece.view(flat.shape[:-1] + shape) for name, piece, shape in pieces}


@stored_as("normal")
@dataclass(frozen=True)
class Normal:
    """Over the named weights as one vector, with covariance diag(sd²) + factorᵀ factor."""

    names: list[str]
    mean: Tensor
    sd: Tensor
    seed: int
    factor: Tensor | None = None

    def sample(self, index: int) -> Tensor:
        stream = generator(self.seed, "weights", index)
        # In float32 on the CPU, so that a draw and its batch statistics match on any device.
        drawn = self.mean + self.sd * torch.randn(len(self.mean), generator=stream).to(self.mean)
        if self.factor is None:
            return drawn
        return drawn + torch.randn(len(self.factor), generator=stream).to(drawn) @ self.factor


@stored_as("drawn")
@dataclass(frozen=True)
class Drawn(Approximation):
    """Each draw has a sample of `normal`, if any, and one entry of each `stored` stack."""

    samples: int
    stored: Weights
    normal: Normal | None = None

    @property
    def count(self) -> int:
        return self.samples

    def weights_at(self, index: int) -> Weights:
        """With nothing stored, `index` may pass `samples`."""
        stored = {name: stack[index] for name, stack in self.stored.items()}
        if self.normal is None:
            return stored
        return Layout(self.network, self.normal.names).named(self.normal.sample(index)) | stored

    def weights(self) -> Iterator[Weights]:
        return map(self.weights_at, range(self.samples))

    def draws(self) -> Iterator[Draw]:
        return (partial(self._with, weights) for weights in self.weights())

    def thinned(self, most: int) -> Self:
        return replace(self, samples=min(self.samples, most))

    def refreshed(self, problem: Problem, size: int) -> Self:
        """With each draw's own batch statistics: those of other weights would be stale."""
        frozen = self.network.frozen_norms()
        layers = {name: one for name, one in norm_layers(self.network).items() if one not in frozen}
        if not layers:
            return self
        count = -(-_REFRESH_ROWS // (size * problem.ranks.count))
        batches = list(islice(problem.data.batches(size, shuffle=True), count))
        found = stacked(
            [batch_statistics(self.network, layers, weights, batches) for weights in self.weights()]
        )
        if problem.ranks.are_many:
            _pool_statistics(found, problem)
        return replace(self, stored=self.stored | found)


def _pool_statistics(statistics: Weights, problem: Problem) -> None:
    """Make the means and variances of each rank's rows those of all rows."""
    share = problem.own_rows / problem.census.rows
    for name in [name for name in statistics if name.endswith("running_mean")]:
        mean, variance = statistics[name], statistics[name.removesuffix("mean") + "var"]
        own = mean.double()
        moments = share * torch.stack([own, variance + own**2])
        problem.ranks.add_up([moments])
        mean.copy_(moments[0])
        variance.copy_((moments[1] - moments[0] ** 2).clamp(min=0))


def stacked(draws: list[Weights]) -> Weights:
    return {name: torch.stack([draw[name] for draw in draws]) for name in draws[0]}


def norm_layers(network: Network) -> dict[str, _BatchNorm]:
    return {
        name: layer
        for name, layer in network.module.named_modules()
        if isinstance(layer, _BatchNorm) and layer.running_mean is not None
    }


def batch_statistics(
    network: Network, layers: dict[str, _BatchNorm], weights: Weights, batches: list[Batch]
) -> Weights:
    """The mean and variance of each batch normalisation's inputs over `batches`."""
    moments: dict[_BatchNorm, list[Tensor]] = {layer: [] for layer in layers.values()}
    prefixes = {layer: f"{name}." if name else "" for name, layer in layers.items()}

    def note(layer: Any, args: Any) -> None:
        inputs = args[0].to(network.precise)
        variance, mean = torch.var_mean(inputs, [0, *range(2, inputs.ndim)], correction=0)
        moments[layer].append(torch.stack([mean, variance]))
        # These are scratch buffers. The layer now normalises as it would in training.
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(variance)

    names = [p + kind for p in prefixes.values() for kind in ("running_mean", "running_var")]
    found = {name: network.state[name].clone() for name in names}
    with hooked(layers.values(), before=note):
        for batch in batches:
            network(batch.inputs, weights | found)
    for layer, seen in moments.items():
        if seen:
            means, variances = torch.stack(seen, 1)
            found[f"{prefixes[layer]}running_mean"] = means.mean(0)
            found[f"{prefixes[layer]}running_var"] = variances.mean(0) + means.var(0, correction=0)
    return found
