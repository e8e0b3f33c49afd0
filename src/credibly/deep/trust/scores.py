"""How each prediction fared against its target, and the metrics that sum that up."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import torch
from torch import Tensor

from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import IGNORED
from credibly.deep.core.predictive import Classes, Predictive
from credibly.deep.trust import conformal

_BINS = 15


@stored_as("scores")
@dataclass(frozen=True)
class Scores:
    """One entry for each observation with a target, in float64 on the CPU.

    Attributes:
        column: Of a regression, the place on the targets' last axis; else 0.
        forecast: The probability of the likeliest class, or that of a number below the target.
        error: 1 for a wrong class, or the squared residual.
        choice: The likeliest class; 0 in a regression.
        rarity: The level above which the model's own set or interval holds the target.
        brier: The squared distance of the probabilities from the label; 0 in a regression.
    """

    row: Tensor
    column: Tensor
    log_prob: Tensor
    forecast: Tensor
    error: Tensor
    choice: Tensor
    brier: Tensor
    conformity: Tensor
    rarity: Tensor
    total: Tensor

    @classmethod
    def of(cls, predictive: Predictive, targets: Tensor, keys: Tensor, start: int) -> Self:
        """The first of these rows is number `start`."""
        log_prob = predictive.log_prob(targets)
        if isinstance(predictive, Classes):
            kept, labels = targets != IGNORED, targets.clamp(min=0)[..., None]
            forecast, choice = predictive.mean.max(-1)
            error = choice != targets
            brier = (predictive.mean**2).sum(-1) - 2 * log_prob.exp() + 1
            conformity = conformal.label_scores(predictive, labels, keys)
            rarity = (predictive.mean * (predictive.log_mean > log_prob[..., None])).sum(-1)
        else:
            kept = torch.ones_like(targets, dtype=torch.bool)
            forecast, error = predictive.cdf(targets), predictive.residual(targets).double() ** 2
            choice = brier = torch.zeros_like(forecast)
            conformity = conformal.residual_scores(predictive, targets)
            rarity = (2 * forecast - 1).abs()
        parts = log_prob, forecast, error, choice, brier, conformity, rarity, predictive.total
        places = kept.nonzero().cpu()
        column = places[:, -1] * (not isinstance(predictive, Classes))
        return cls(start + places[:, 0], column, *(p[kept].cpu().double() for p in parts))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def where(self, chosen: Tensor) -> Self:
        return type(self)(*(getattr(self, f.name)[chosen] for f in fields(self)))

    @property
    def rows(self) -> int:
        return len(self.row.unique())

    def columns(self) -> list[Self]:
        """Each column's scores, if all have as many; else they are steps of a sequence, and one."""
        counts = self.column.bincount()
        if len(counts) == 1 or counts.min() < counts.max():
            return [self]
        return [self.where(places) for places in self.column.argsort().view(len(counts), -1)]

    def thresholds(self, level: float, width: int) -> Tensor:
        """The conformal one of each of `width` columns."""
        if len(columns := self.columns()) != width:
            columns = [self]
        limits = [conformal.threshold(column.conformity, level) for column in columns]
        return self.conformity.new_tensor(limits).expand(width)

    def coverage(self, level: float, held: Self | None) -> float:
        """Of the conformal sets or intervals that `held` sets, or else of the model's own."""
        if held is None:
            return float((self.rarity < level).double().mean())
        limits = held.thresholds(level, int(self.column.max()) + 1)[self.column]
        return float((self.conformity <= limits).double().mean())

    def metrics(self, likelihood: str) -> dict[str, float]:
        units = len(self.row) if likelihood == "categorical" else self.rows
        found = {"nll": -float(self.log_prob.sum()) / units}
        if likelihood not in ("categorical", "bernoulli"):
            return found | {"rmse": float(self.error.mean().sqrt())}
        bins = (self.forecast * _BINS).ceil().long().clamp(1, _BINS)
        gaps = torch.bincount(bins, 1 - self.error - self.forecast)
        return found | {
            "accuracy": 1 - float(self.error.mean()),
            "ece": float(gaps.abs().sum()) / len(bins),
            "brier": float(self.brier.mean()) / (2 if likelihood == "bernoulli" else 1),
        }


def novelty(predictive: Predictive, weights: Tensor, is_point: bool) -> Tensor:
    """How unlike the training data each row is: its mean epistemic uncertainty.

    A single network has none, so its total uncertainty serves.
    """
    values = predictive.total if is_point else predictive.epistemic
    weighted, totals = (x.reshape(len(x), -1).sum(1) for x in (values * weights, weights))
    return (weighted / totals.clamp(min=1)).cpu().double()


def auroc(known: Tensor, unknown: Tensor) -> float:
    """The chance that an unknown row scores above a known one, with ties as half."""
    ordered = known.sort().values
    below = sum(torch.searchsorted(ordered, unknown, side=side).sum() for side in ("left", "right"))
    return int(below) / (2 * len(known) * len(unknown))
