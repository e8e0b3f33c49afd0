"""Sparse variational dropout (Kingma et al. 2015; Molchanov, Ashukha and Vetrov 2017)."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from credibly.deep.core.approximation import Approximation
from credibly.deep.core.archive import stored_as
from credibly.deep.core.drawn import Drawn, Layout
from credibly.deep.core.likelihoods import Gaussian, Heteroscedastic, Likelihood
from credibly.deep.core.network import Weights, outputs_of
from credibly.deep.methods.vi import MeanField, Variational
from credibly.deep.training.learner import Setup

_K1, _K2, _K3 = 0.63576, 1.87320, 1.48695  # the paper's fit to the KL divergence
_PRUNED_LOG_ALPHA = 3.0  # a dropout rate of 95%
_WARM_UP = 0.3
_TINY = 1e-8


def _log_alpha(mean: Tensor, log_sd: Tensor) -> Tensor:
    return 2 * log_sd - (mean**2 + _TINY**2).log()


class _InUnits(nn.Module):
    """A module that learned standardised targets, with its outputs in the targets' own units."""

    shift: Tensor
    unit: Tensor

    def __init__(self, module: nn.Module, likelihood: Gaussian) -> None:
        super().__init__()
        self.module, self.is_paired = module, isinstance(likelihood, Heteroscedastic)
        self.register_buffer("shift", likelihood.shift.clone())
        self.register_buffer("unit", likelihood.unit.clone())

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        outputs = outputs_of(self.module(*args, **kwargs), self.is_paired)
        outputs = outputs.to(torch.promote_types(outputs.dtype, torch.float32))
        shift, unit = self.shift.to(outputs), self.unit.to(outputs)
        if not self.is_paired:
            return shift + unit * outputs
        means, log_variances = outputs.chunk(2, -1)
        return torch.cat([shift + unit * means, log_variances + 2 * unit.log()], -1)


def _in_units(module: nn.Module, likelihood: Likelihood) -> nn.Module:
    if isinstance(likelihood, Gaussian) and (
        likelihood.shift.any() or (likelihood.unit != 1).any()
    ):
        return _InUnits(module, likelihood)
    return module


@stored_as("sparse")
@dataclass(frozen=True)
class Sparse(Drawn):
    def _kept(self) -> tuple[Weights, float]:
        """The means without the weights that are nearly always dropped, and the share of those."""
        assert self.normal
        layout, mean = Layout(self.network, self.normal.names), self.normal.mean
        dropped = layout.named(_log_alpha(mean, self.normal.sd.log()) > _PRUNED_LOG_ALPHA)
        dropped = {name: mask for name, mask in dropped.items() if mask.ndim > 1}
        means = layout.named(mean)
        means |= {name: means[name] * ~mask for name, mask in dropped.items()}
        count = sum(mask.numel() for mask in dropped.values())
        return means, sum(int(mask.sum()) for mask in dropped.values()) / max(count, 1)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"sparsity": self._kept()[1]}

    def pruned(self) -> nn.Module:
        network, (means, sparsity) = copy.deepcopy(self.network), self._kept()
        statistics = {n: s.mean(0) for n, s in self.stored.items() if s.is_floating_point()}
        network.assign(statistics | means)
        for name in means:
            network.state[name].requires_grad_()
        module: Any = _in_units(network.module, self.likelihood).eval()
        module.sparsity = sparsity
        return module


class _Sparsifying(MeanField):
    """A log-uniform prior on each matrix. Biases and other vectors keep the Gaussian one."""

    stops_early = False  # sparsity comes late, and costs a little likelihood

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        weights = {name: self.network.state[name] for name in self.layout.names}
        self._is_matrix = (
            self.layout.flat({n: w * 0 + (w.ndim > 1) for n, w in weights.items()}) > 0
        )
        self._warmth = 0.0

    def before(self, step: int) -> None:
        # At full strength from the start, the prior would prune weights before they had learned.
        self._warmth = min((step + 1) / (_WARM_UP * self.setup.steps), 1)

    def prior_gradients(self) -> tuple[Tensor, Tensor]:
        log_alpha, mean = _log_alpha(self.weights, self.log_sds), self.weights
        bend = (_K2 + _K3 * log_alpha).sigmoid()
        slope = -_K1 * _K3 * bend * (1 - bend) - (-log_alpha).sigmoid() / 2  # of the KL, by log α
        slope *= self._warmth * self.setup.options.temperature
        by_mean, by_log_sd = super().prior_gradients()
        return (
            torch.where(self._is_matrix, -2 * slope * mean / (mean**2 + _TINY**2), by_mean),
            torch.where(self._is_matrix, 2 * slope, by_log_sd),
        )

    def approximation(self, member: int) -> Approximation:
        return Sparse(**vars(super().approximation(member)))


@dataclass(frozen=True, kw_only=True)
class VariationalDropout(Variational):
    name = "variational_dropout"
    learner = _Sparsifying
    prior: ClassVar[str] = "gaussian"
