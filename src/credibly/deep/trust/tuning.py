"""Choose among candidates on held-out rows, and score each row by a choice made without it."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from math import exp, inf, log
from typing import NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from credibly.deep.core.approximation import Approximation
from credibly.deep.core.predictive import Predictive, joined
from credibly.deep.trust.scores import Scores, novelty

_FOLDS = 5
_MERGED = 2**19  # numbers that stay in a processor's cache
_CLEAR_GAIN = 2.0  # nats: about a likelihood-ratio test at 5%
# The reach of the log of a factor, and its prior sd. With no mistake among the rows and no prior,
# the best temperature would be zero.
_OF_CLASSES, _OF_NOISE = (log(1e3), 2.0), (log(1e6), inf)


class Candidate(NamedTuple):
    """A posterior that held-out rows may choose.

    Attributes:
        method: Its name, if it is chosen.
        is_scaled: Whether its temperature or its noise is to be tuned.
    """

    method: str
    approximation: Approximation
    is_scaled: bool


class Seen(NamedTuple):
    """A batch of held-out rows, and each candidate's prediction for it."""

    predictions: Sequence[Predictive]
    targets: Tensor
    keys: Tensor
    weights: Tensor


class Choice(NamedTuple):
    index: int  # type: ignore[assignment]
    factor: float
    losses: list[float]
    """Each candidate's total, at its best scale."""


def _merged(batches: Sequence[Seen]) -> list[Seen]:
    """Larger batches where their shapes allow, since a search goes through them many times."""
    sizes = accumulate(seen.predictions[0].raw.numel() for seen in batches)
    keys = [(size // _MERGED, s.targets.shape[1:]) for size, s in zip(sizes, batches, strict=True)]
    runs = [[batches[n] for n in run] for _, run in groupby(range(len(keys)), keys.__getitem__)]
    return [
        Seen(
            [joined(parts) for parts in zip(*(seen.predictions for seen in run), strict=True)],
            *(torch.cat(parts) for parts in zip(*(seen[1:] for seen in run), strict=True)),
        )
        for run in runs
    ]


class HeldOut:
    """The candidates come in order of preference: a later one must be clearly better to win."""

    def __init__(self, candidates: Sequence[Candidate], batches: Sequence[Seen]) -> None:
        self._candidates, self._batches = candidates, _merged(batches)
        self._starts = [0, *accumulate(len(seen.targets) for seen in self._batches)]
        self.rows = self._starts.pop()
        self._losses: dict[tuple[int, float], Tensor] = {}
        is_regression = batches[0].targets.is_floating_point()
        self._reach, self._prior_sd = _OF_NOISE if is_regression else _OF_CLASSES

    @property
    def is_tuned(self) -> bool:
        return len(self._candidates) > 1 or self._candidates[0].is_scaled

    def _loss(self, log_factor: float, index: int, rows: Tensor) -> float:
        if (index, log_factor) not in self._losses:  # the folds' searches start alike
            parts = (
                seen.predictions[index].rescaled(exp(log_factor)).log_prob(seen.targets)
                for seen in self._batches
            )
            by_row = torch.cat([part.reshape(len(part), -1).sum(1) for part in parts])
            self._losses[index, log_factor] = -by_row.cpu().double()
        return float(self._losses[index, log_factor][rows].sum())

    def _best(self, index: int, rows: Tensor) -> tuple[float, float]:
        """The least loss, and the log of the factor that gives it."""
        unscaled = self._loss(0.0, index, rows), 0.0
        if not self._candidates[index].is_scaled or not rows.any():
            return unscaled
        found = minimize_scalar(
            lambda x: self._loss(x, index, rows) + (x / self._prior_sd) ** 2 / 2,
            bounds=(-self._reach, self._reach),
            options={"xatol": 2e-3},
        )
        return min(unscaled, (self._loss(found.x, index, rows), float(found.x)))

    def choose(self, rows: Tensor | None = None) -> Choice:
        """The first candidate that none beats clearly, and that no untuned one beats at all."""
        rows = torch.ones(self.rows, dtype=torch.bool) if rows is None else rows
        losses, log_factors = zip(
            *(self._best(index, rows) for index in range(len(self._candidates))), strict=True
        )
        plain = [x for x, c in zip(losses, self._candidates, strict=True) if c.method == "map"]
        limit = min([min(losses) + _CLEAR_GAIN, *plain])
        index = next(index for index, loss in enumerate(losses) if loss <= limit)
        return Choice(index, exp(log_factors[index]), list(losses))

    def _predictions(self, choice: Choice) -> list[Predictive]:
        return [seen.predictions[choice.index].rescaled(choice.factor) for seen in self._batches]

    def novelty(self, choice: Choice) -> Tensor:
        is_point = self._candidates[choice.index].approximation.is_point
        parts = zip(self._predictions(choice), self._batches, strict=True)
        return torch.cat([novelty(p, seen.weights, is_point) for p, seen in parts])

    def _scores(self, choice: Choice) -> Scores:
        parts = zip(self._predictions(choice), self._batches, self._starts, strict=True)
        return Scores.joined([Scores.of(p, seen.targets, seen.keys, at) for p, seen, at in parts])

    def cross_fitted(self, generator: torch.Generator) -> Scores:
        """No row is scored by a choice that it helped to make."""
        if not self.is_tuned:
            return self._scores(self.choose())
        folds, parts = torch.randperm(self.rows, generator=generator) % _FOLDS, []
        for fold in range(min(_FOLDS, self.rows)):
            scores = self._scores(self.choose(folds != fold))
            parts.append(scores.where(folds[scores.row] == fold))
        return Scores.joined(parts)
