"""Predictive distributions, with one for each observation: a label, or one number of a target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import log, pi
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor

from credibly.deep.core.batches import IGNORED

_MOST_COMPONENTS = 32
_BISECTIONS = 50


@dataclass(frozen=True)
class Classes:
    """Probabilities along a last axis.

    Attributes:
        contrast: Of Gaussian logits, half the variance of the gap between two likely classes.
        expected_entropy: Of draws, the mean of their entropies.
    """

    BY_ROW: ClassVar = ("log_mean", "contrast", "expected_entropy")

    log_mean: Tensor
    contrast: Tensor | None = None
    expected_entropy: Tensor | None = None

    @cached_property
    def mean(self) -> Tensor:
        return self.log_mean.exp()

    @property
    def raw(self) -> Tensor:
        """What shows at no cost whether the outputs were finite."""
        return self.log_mean

    @cached_property
    def total(self) -> Tensor:
        return torch.special.entr(self.mean).sum(-1)

    @cached_property
    def epistemic(self) -> Tensor:
        """The mutual information between the label and the weights."""
        if self.expected_entropy is not None:
            return (self.total - self.expected_entropy).clamp(min=0)
        if self.contrast is None:
            return torch.zeros_like(self.total)
        # With Λ the softmax's Hessian and Σ the logits' covariance, it is tr(ΛΣ) / 2 for small Σ,
        # and nears the whole entropy as 1 / sd does zero. This curve joins the two limits.
        trace = self.contrast * (self.mean * -self.log_mean.expm1()).sum(-1)
        ratio = trace / self.total.clamp(min=torch.finfo(trace.dtype).tiny)
        return self.total * -(-ratio.log1p() / 2).expm1()

    @property
    def aleatoric(self) -> Tensor:
        return self.total - self.epistemic

    def rescaled(self, temperature: float) -> Self:
        if temperature == 1:
            return self
        return replace(self, log_mean=(self.log_mean / temperature).log_softmax(-1))

    def log_prob(self, labels: Tensor) -> Tensor:
        """Zero for an ignored label."""
        chosen = self.log_mean.gather(-1, labels.clamp(min=0)[..., None])[..., 0]
        return torch.where(labels == IGNORED, 0, chosen)


@dataclass(frozen=True)
class Normals:
    """Mixtures of normals along a last axis, of targets less `shift` and divided by `unit`.

    Attributes:
        doubts: The variance that the weights add to each component.
        noises: The variance of each component's noise.
        shares: The components' weights.
        is_tied: Whether the doubts are proportional to the noise, as in linear regression.
    """

    BY_ROW: ClassVar = ("means", "doubts", "noises")

    means: Tensor
    doubts: Tensor
    noises: Tensor
    shares: Tensor
    shift: Tensor
    unit: Tensor
    is_tied: bool = False

    @property
    def raw(self) -> Tensor:
        return self.means + self.doubts + self.noises

    @cached_property
    def _centre(self) -> Tensor:
        return self._average(self.means)

    @cached_property
    def _sds(self) -> Tensor:
        return (self.doubts + self.noises).sqrt()

    def _average(self, values: Tensor) -> Tensor:
        return (values * self.shares).sum(-1)

    def _standard(self, targets: Tensor) -> Tensor:
        return ((targets - self.shift) / self.unit).to(self.means.dtype)

    def _natural(self, values: Tensor) -> Tensor:
        return (self.shift + self.unit * values).to(values.dtype)

    @property
    def mean(self) -> Tensor:
        return self._natural(self._centre)

    @cached_property
    def aleatoric(self) -> Tensor:
        return (self._average(self.noises) * self.unit**2).to(self.means.dtype)

    @cached_property
    def epistemic(self) -> Tensor:
        spread = self._average(self.doubts + (self.means - self._centre[..., None]) ** 2)
        return (spread * self.unit**2).to(self.means.dtype)

    @property
    def total(self) -> Tensor:
        return self.aleatoric + self.epistemic

    def rescaled(self, factor: float) -> Self:
        """With the noise's sd times `factor`."""
        doubts = self.doubts * factor**2 if self.is_tied else self.doubts
        return replace(self, noises=self.noises * factor**2, doubts=doubts)

    def residual(self, targets: Tensor) -> Tensor:
        return ((self._standard(targets) - self._centre) * self.unit).to(self.means.dtype)

    def log_prob(self, targets: Tensor) -> Tensor:
        z = (self._standard(targets)[..., None] - self.means) / self._sds
        mixed = (self.shares.log() - z**2 / 2 - self._sds.log()).logsumexp(-1)
        return mixed - log(2 * pi) / 2 - self.unit.log().to(mixed.dtype)

    def _cdf(self, standard: Tensor) -> Tensor:
        return self._average(torch.special.ndtr((standard[..., None] - self.means) / self._sds))

    def cdf(self, targets: Tensor) -> Tensor:
        return self._cdf(self._standard(targets))

    def quantile(self, probability: float) -> Tensor:
        z = float(torch.special.ndtri(torch.tensor(probability, dtype=torch.float64)))
        low, high = (self.means + z * self._sds).aminmax(dim=-1)
        for _ in range(_BISECTIONS if len(self.shares) > 1 else 0):
            middle = (low + high) / 2
            is_below = self._cdf(middle) < probability
            low, high = torch.where(is_below, middle, low), torch.where(is_below, high, middle)
        return self._natural(low)


Predictive = Classes | Normals
_Kind = TypeVar("_Kind", bound=Predictive)


def joined(parts: Sequence[_Kind]) -> _Kind:
    """The rows of each part in turn."""
    first: Any = parts[0]
    if len(parts) == 1:
        return first
    names = [name for name in first.BY_ROW if getattr(first, name) is not None]
    return replace(first, **{name: torch.cat([getattr(p, name) for p in parts]) for name in names})


class Pool:
    """The equal mixture of `count` draws, each of one component, in memory that does not grow.

    Beyond 32 normals, runs of them are merged into one with the same mean and variance.
    """

    def __init__(self, count: int) -> None:
        self._count, self._added = count, 0
        self._last: Any = None
        self._sums: list[list[Tensor]] = []
        self._sizes: list[int] = []

    def add(self, draw: Predictive) -> None:
        if self._count > 1 and isinstance(draw, Classes):
            self._add_classes(draw)
        elif self._count > 1 and isinstance(draw, Normals):
            self._add_normal(draw)
        self._last, self._added = draw, self._added + 1

    def _add_classes(self, draw: Classes) -> None:
        if not self._sums:
            self._sums = [[draw.log_mean, draw.aleatoric]]
        else:
            log_sum, entropy = self._sums[0]
            self._sums = [[log_sum.logaddexp(draw.log_mean), entropy + draw.aleatoric]]

    def _add_normal(self, draw: Normals) -> None:
        run = self._added * min(self._count, _MOST_COMPONENTS) // self._count
        if run == len(self._sums):
            self._sums.append([draw.means, draw.doubts, draw.noises])
            self._sizes.append(1)
            return
        (mean, squares, noise), size = self._sums[run], self._sizes[run] + 1
        gap = draw.means - mean  # Welford's update
        squares = squares + draw.doubts + gap**2 * (size - 1) / size
        self._sums[run], self._sizes[run] = [mean + gap / size, squares, noise + draw.noises], size

    def mixture(self) -> Predictive:
        if self._count == 1:
            return self._last
        if isinstance(self._last, Classes):
            log_sum, entropy = self._sums[0]
            return Classes(log_sum - log(self._count), expected_entropy=entropy / self._count)
        means, squares, noises = (torch.cat(parts, -1) for parts in zip(*self._sums, strict=True))
        sizes = means.new_tensor(self._sizes)
        shift, unit = self._last.shift, self._last.unit
        return Normals(means, squares / sizes, noises / sizes, sizes / self._count, shift, unit)
