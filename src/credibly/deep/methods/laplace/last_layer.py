"""Curvature and covariance of a final linear layer, in closed form from its inputs."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from credibly.deep.core.batches import Inputs, mapped
from credibly.deep.core.intercept import hooked
from credibly.deep.core.likelihoods import (
    Categorical,
    Covariance,
    Hessian,
    Heteroscedastic,
)
from credibly.deep.core.network import Network
from credibly.deep.core.problem import Problem
from credibly.deep.methods.laplace.covariances import Diagonal, Rooted, Rotated
from credibly.deep.methods.laplace.curvature import Block, Structure, Sums, add_outer


def find(problem: Problem) -> str | None:
    """The name of the `nn.Linear` whose result the module returns, if there is one."""
    network = problem.network
    called: list[tuple[nn.Linear, Any]] = []
    names = {m: name for name, m in network.module.named_modules() if isinstance(m, nn.Linear)}

    def note(layer: nn.Linear, args: Any, output: Any) -> None:
        called[:] = [(layer, args)]

    with hooked(names, after=note):
        outputs = network(problem.sample.inputs)
    if not called or not called[0][1]:
        return None
    layer, args = called[0]
    direct = functional.linear(args[0], layer.weight, layer.bias).to(outputs)
    needs_width = isinstance(problem.likelihood, Categorical | Heteroscedastic)
    if direct.numel() != outputs.numel() or (needs_width and direct.shape[-1] != outputs.shape[-1]):
        return None
    gaps = outputs - direct.reshape(outputs.shape)
    if isinstance(problem.likelihood, Categorical):  # a log-softmax changes nothing
        gaps = gaps - gaps.mean(-1, keepdim=True)
    rounding = 8 * torch.finfo(network.dtype).eps * float(outputs.abs().max() + direct.abs().max())
    return names[layer] if gaps.abs().max() <= rounding else None


def final_weights(problem: Problem) -> list[str]:
    """Those that reach the outputs through no other layer's weights, such as two heads'."""
    network = problem.network
    leaves = [m for m in network.module.modules() if [*m.parameters(False)] and not [*m.children()]]
    weights = {
        name: w.detach().requires_grad_()
        for name, w in network.module.named_parameters()
        if w.is_floating_point()
    }
    with hooked(leaves, before=lambda _, args: mapped(Tensor.detach, args)), torch.enable_grad():
        outputs = network(problem.sample.inputs, weights)
        if not outputs.requires_grad:
            return []
        gradients = torch.autograd.grad(outputs.sum(), [*weights.values()], allow_unused=True)
    return [name for name, gradient in zip(weights, gradients, strict=True) if gradient is not None]


class LastLayer:
    """Its weights are the matrix [W b], and its inputs φ get a 1 for the bias."""

    def __init__(self, network: Network, name: str) -> None:
        self._network = network
        self._layer = cast(nn.Linear, network.module.get_submodule(name))
        self._has_bias = self._layer.bias is not None
        self._shape = self._layer.out_features, self._layer.in_features + self._has_bias

    @property
    def weights(self) -> list[Tensor]:
        return [self._layer.weight, *[self._layer.bias] * self._has_bias]

    def _run(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        seen: list[Tensor] = []
        with hooked([self._layer], before=lambda _, args: seen.append(args[0])):
            outputs = self._network(inputs)
        features = seen[-1].reshape(-1, self._layer.in_features).to(outputs)
        return outputs, functional.pad(features, (0, self._has_bias), value=1)

    def start(self, structure: Structure, problem: Problem, seed: int) -> int:
        """Begin summing the curvature, and say how many rows to add at once."""
        height, width = self._shape
        shape = (1, height * width) if structure == "full" else self._shape
        self.sums, self._structure = [Sums([], shape, structure, self._network)], structure
        return problem.batch_size

    def outputs(self, inputs: Inputs) -> Tensor:
        outputs, self._features = self._run(inputs)
        return outputs

    def add(self, hessian: Hessian) -> None:
        """Add the rows of the last `outputs`."""
        (sums,) = self.sums
        features = sums.widened(self._features)
        diagonal = sums.widened(hessian.diagonal).reshape(len(features), -1)
        pull = None if hessian.pull is None else sums.widened(hessian.pull).view_as(diagonal)
        if self._structure == "full":
            height, width = self._shape
            for place, column in enumerate(diagonal.T):
                own = sums.right.view(height, width, height, width)[place, :, place]
                own += (features.T * column) @ features
            if pull is not None:
                add_outer(sums.right, (pull[:, :, None] * features[:, None]).flatten(1), sign=-1)
            sums.left.fill_(1)
            return
        entries = diagonal if pull is None else diagonal - pull**2
        if sums.diagonal is not None:
            sums.diagonal.addmm_(entries.T, features**2)
            return
        lengths = features.norm(dim=1, keepdim=True)
        add_outer(sums.right, features * entries.sum(1, keepdim=True).clamp(min=0).sqrt())
        on_diagonal = sums.left.diagonal() if sums.left.ndim == 2 else sums.left
        on_diagonal += (diagonal * lengths**2).sum(0)
        if pull is not None:
            add_outer(sums.left, pull * lengths, sign=-1)

    def covariances(
        self, inputs: Inputs, blocks: list[Block], dampings: Sequence[float]
    ) -> tuple[Tensor, Iterator[Covariance]]:
        """The outputs, and J (H + damping)⁻¹ Jᵀ for each damping."""
        (outputs, features), (block,) = self._run(inputs), blocks
        height, width = self._shape
        is_full = block.eigenvalues.shape != self._shape
        if is_full and block.right is not None:
            rotated = torch.einsum("nd,kdp->nkp", features, block.right.view(height, width, -1))
        else:
            rotated = (features if block.right is None else features @ block.right) ** 2
        is_reshaped = outputs.shape[-1] != height

        def covariance(damping: float) -> Covariance:
            variances, leading = 1 / (block.eigenvalues + damping), outputs.shape[:-1]
            leading = torch.Size([len(features)]) if is_reshaped else leading
            found: Covariance
            if is_full:
                found = Rooted((rotated * variances.sqrt()).reshape(*leading, height, -1))
            else:
                own = (rotated @ variances.T).view(*leading, height)
                found = Diagonal(own) if block.left is None else Rotated(own, block.left)
            return Diagonal(found.diagonal().view(outputs.shape)) if is_reshaped else found

        return outputs, map(covariance, dampings)
