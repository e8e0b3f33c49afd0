"""How a network's outputs give a distribution for the targets."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from math import log, pi
from typing import ClassVar, NamedTuple, Protocol, Self

import torch
from torch import Tensor
from torch.nn import functional

from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import IGNORED
from credibly.deep.core.predictive import Classes, Normals, Predictive
from credibly.errors import InputError

_PROBIT = pi / 8  # MacKay (1992): the mean of sigmoid(N(m, v)) is near sigmoid(m / √(1 + πv/8))
_SETTLED_GAP = 7.0  # a larger lead among logits changes no ratio, and would lose it to rounding


class Covariance(Protocol):
    """That of a batch's outputs, along their last axis."""

    def diagonal(self) -> Tensor: ...

    def along(self, directions: Tensor) -> Tensor:
        """The variance of the outputs' dot product with `directions`."""

    def centred(self) -> "Covariance":
        """The same for any differences between outputs, and with less to lose to rounding."""


class Hessian(NamedTuple):
    """diag(diagonal) − pull pullᵀ along the outputs' last axis: the Fisher information."""

    diagonal: Tensor
    pull: Tensor | None = None

    def root_times(self, vectors: Tensor) -> Tensor:
        """R v, for an R with R Rᵀ the Hessian."""
        scaled = self.diagonal.sqrt() * vectors
        return scaled if self.pull is None else scaled - self.pull * scaled.sum(-1, keepdim=True)


@dataclass(frozen=True)
class Likelihood(ABC):
    """Its methods take outputs with a last axis, and targets from `paired`.

    Attributes:
        scale: The temperature of classes, or the factor on the noise's sd.
        is_flat: Whether the user's targets lack the last axis of length 1 that these have.
    """

    name: ClassVar[str]
    scale: float = 1.0
    is_flat: bool = False

    def rescaled(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def shape_for(self, outputs: Tensor) -> torch.Size:
        """The shape of the targets of `outputs`."""
        return outputs.shape

    def paired(self, targets: Tensor, shape: torch.Size, name: str) -> Tensor:
        """The user's targets, checked and in `shape`. Nothing is ever broadcast."""
        if targets.shape not in (shape, (*shape, 1)) and (*targets.shape, 1) != shape:
            raise InputError(
                f"The targets of {name} have shape {tuple(targets.shape)} for {shape[0]} rows, and "
                f"under the {self.name} likelihood the module's outputs need {tuple(shape)}. "
                f"{self._shape_advice}"
            )
        return targets.reshape(shape)

    _shape_advice: ClassVar[str] = "Give one target for each output."

    @abstractmethod
    def checked(self, targets: Tensor, classes: int, name: str, start: int) -> Tensor:
        """Targets of the right type and range. The first is row `start` of the data."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Minus the log likelihood at scale 1, less constants. Outputs may have more axes."""

    @abstractmethod
    def hessian(self, outputs: Tensor, targets: Tensor) -> Hessian:
        """The expected Hessian of `losses`."""

    @abstractmethod
    def predictive(self, outputs: Tensor, covariance: Covariance | None = None) -> Predictive: ...


def _refuse_first(wrong: Tensor, targets: Tensor, name: str, start: int, wanted: str) -> None:
    if wrong.any():
        place = tuple(wrong.nonzero()[0].tolist())
        raise InputError(
            f"Row {start + place[0]} of {name} has the target {targets[place].item():g}. {wanted}"
        )


@stored_as("categorical")
@dataclass(frozen=True)
class Categorical(Likelihood):
    name = "categorical"
    _shape_advice = (
        "Give the number of each row's class, not a one-hot vector, and have the classes on the "
        "outputs' last axis."
    )

    def shape_for(self, outputs: Tensor) -> torch.Size:
        return outputs.shape[:-1]

    def checked(self, targets: Tensor, classes: int, name: str, start: int) -> Tensor:
        labels = targets.long()
        wrong = (labels != targets) | (labels >= classes) | (labels < 0) & (labels != IGNORED)
        wanted = (
            f"That is out of range: the module has {classes} classes, so a label is a whole number "
            f"from 0 to {classes - 1}, or {IGNORED} to leave it out."
        )
        _refuse_first(wrong, targets, name, start, wanted)
        return labels

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        labels = targets.expand(outputs.shape[:-1])
        flat = functional.cross_entropy(outputs.flatten(0, -2), labels.flatten(), reduction="none")
        return flat.view(labels.shape)

    def hessian(self, outputs: Tensor, targets: Tensor) -> Hessian:
        p = outputs.softmax(-1) * (targets != IGNORED)[..., None]
        return Hessian(p, p)

    def predictive(self, outputs: Tensor, covariance: Covariance | None = None) -> Classes:
        if covariance is None:
            return Classes((outputs / self.scale).log_softmax(-1))
        covariance = covariance.centred()
        classes, variances = outputs.shape[-1], covariance.diagonal()
        # One probit factor for all classes keeps their order. Its variance is that of a class
        # against the mean of the others, as shifting all logits alike changes nothing.
        centred = variances.mean(-1) - covariance.along(torch.full_like(outputs, 1 / classes))
        spread = centred.clamp(min=0) * (classes / (classes - 1)) ** 2
        sharpness = (1 + _PROBIT * spread).rsqrt() / self.scale
        runner_up = outputs.topk(2).values[..., 1:]
        p = outputs.minimum(runner_up + _SETTLED_GAP).softmax(-1)
        contrast = ((p * variances).sum(-1) - covariance.along(p)) / (p * (1 - p)).sum(-1)
        return Classes((outputs * sharpness[..., None]).log_softmax(-1), contrast.clamp(min=0))


@stored_as("bernoulli")
@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """Each output is the logit of a label of its own, and is predicted as two classes."""

    name = "bernoulli"
    _shape_advice = 'Give one label for each logit, or use "categorical" for a logit per class.'

    def checked(self, targets: Tensor, classes: int, name: str, start: int) -> Tensor:
        labels = targets.long()
        wrong = (labels != targets) | (labels != 0) & (labels != 1) & (labels != IGNORED)
        wanted = f"That is out of range: a label is 0 or 1, or {IGNORED} to leave it out."
        _refuse_first(wrong, targets, name, start, wanted)
        return labels

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.softplus(outputs * (1 - 2 * targets)) * (targets != IGNORED)

    def hessian(self, outputs: Tensor, targets: Tensor) -> Hessian:
        return Hessian(outputs.sigmoid() * (-outputs).sigmoid() * (targets != IGNORED))

    def predictive(self, outputs: Tensor, covariance: Covariance | None = None) -> Classes:
        logits, contrast = outputs / self.scale, None
        if covariance is not None:
            variances = covariance.diagonal()
            logits, contrast = logits * (1 + _PROBIT * variances).rsqrt(), variances / 2
        return Classes(functional.logsigmoid(torch.stack([-logits, logits], -1)), contrast)


@stored_as("gaussian")
@dataclass(frozen=True)
class Gaussian(Likelihood):
    """The outputs are the mean of (target − shift) / unit, whose noise has the sd `scale`."""

    name = "gaussian"
    shift: Tensor = field(default_factory=lambda: torch.tensor(0.0))
    unit: Tensor = field(default_factory=lambda: torch.tensor(1.0))

    def checked(self, targets: Tensor, classes: int, name: str, start: int) -> Tensor:
        _refuse_first(~targets.isfinite(), targets, name, start, "Leave that row out, or fill it.")
        return targets if targets.is_floating_point() else targets.double()

    def _residuals(self, means: Tensor, targets: Tensor) -> Tensor:
        return ((targets - self.shift) / self.unit).to(means.dtype) - means

    def log_constant(self, observations: int) -> float:
        """What `losses` leaves out of the log likelihood."""
        return -observations * (log(2 * pi) / 2 + float(self.unit.log().mean()))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self._residuals(outputs, targets) ** 2 / 2

    def hessian(self, outputs: Tensor, targets: Tensor) -> Hessian:
        return Hessian(torch.ones_like(outputs))

    def _normals(self, means: Tensor, doubts: Tensor, noises: Tensor, is_tied: bool) -> Normals:
        if self.unit.numel() not in (1, means.shape[-1]):
            raise InputError(
                f"The module was trained on {self.unit.numel()} columns of targets, each in its "
                f"own units, and now gives {means.shape[-1]}. For a sequence of any length, keep a "
                "last axis of 1 on the outputs."
            )
        parts = means[..., None], doubts[..., None], noises[..., None], means.new_ones(1)
        return Normals(*parts, self.shift, self.unit, is_tied).rescaled(self.scale)

    def predictive(self, outputs: Tensor, covariance: Covariance | None = None) -> Normals:
        doubts = torch.zeros_like(outputs) if covariance is None else covariance.diagonal()
        return self._normals(outputs, doubts, torch.ones_like(outputs), is_tied=True)


@stored_as("heteroscedastic")
@dataclass(frozen=True)
class Heteroscedastic(Gaussian):
    """The first half of the outputs' last axis has means, and the second their log variances."""

    name = "heteroscedastic"
    _shape_advice = "The module must return a mean and a log variance for each target."

    def shape_for(self, outputs: Tensor) -> torch.Size:
        return outputs.chunk(2, -1)[0].shape

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        means, log_variances = outputs.chunk(2, -1)
        return (self._residuals(means, targets) ** 2 * (-log_variances).exp() + log_variances) / 2

    def hessian(self, outputs: Tensor, targets: Tensor) -> Hessian:
        precisions = (-outputs.chunk(2, -1)[1]).exp()
        return Hessian(torch.cat([precisions, torch.full_like(precisions, 0.5)], -1))

    def predictive(self, outputs: Tensor, covariance: Covariance | None = None) -> Normals:
        means, log_variances = outputs.chunk(2, -1)
        doubts = torch.zeros_like(outputs) if covariance is None else covariance.diagonal()
        # Far from the data a log variance can pass what a float can raise.
        limit = log(torch.finfo(outputs.dtype).max) / 2
        noises = log_variances.clamp(-limit, limit).exp()
        return self._normals(means, doubts.chunk(2, -1)[0], noises, is_tied=False)


LIKELIHOODS: dict[str, type[Likelihood]] = {
    kind.name: kind for kind in (Categorical, Bernoulli, Gaussian, Heteroscedastic)
}
