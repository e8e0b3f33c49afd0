"""All that a fit leaves, and the passes over new rows that use it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor

from credibly.common.progress import progress_bar
from credibly.deep.core.approximation import Approximation
from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import Batch, row_weights
from credibly.deep.core.data import Data, as_data
from credibly.deep.core.predictive import Predictive, joined
from credibly.deep.core.problem import check_finite, check_observed, checked_batches
from credibly.deep.core.randomness import RowKeys, isolated
from credibly.deep.trust.held_out import beside_targets
from credibly.deep.trust.scores import Scores, novelty
from credibly.errors import InputError


@stored_as("evaluation")
@dataclass(frozen=True)
class Evaluation:
    """How the predictions for some rows fared, and how novel each row was."""

    scores: Scores
    novelty: Tensor


@stored_as("fitted")
@dataclass(frozen=True)
class Fitted:
    """A posterior, and what it knows of the module's inputs and outputs.

    Attributes:
        arity: How many positional inputs the module takes.
        shape: That of one row's outputs.
    """

    method: str
    approximation: Approximation
    seed: int
    arity: int
    shape: list[int]

    @contextmanager
    def _streaming(
        self, data: Data, shown: bool | None
    ) -> Iterator[Iterator[tuple[Predictive, Batch]]]:
        approximation, network = self.approximation, self.approximation.network
        with (
            isolated(network.device, self.seed, "predict"),
            progress_bar(shown, "Predicting") as bar,
        ):
            size = network.batch_size(data.first(1).inputs)
            batches = checked_batches(
                data, size, approximation.likelihood, self.shape[-1], network.device
            )

            def stream() -> Iterator[tuple[Predictive, Batch]]:
                done = 0
                for predictive, batch in approximation.stream(batches, prod(self.shape)):
                    check_finite(predictive.raw, data.name, done)
                    bar("Predicting", done := done + batch.rows, data.known_rows)
                    yield predictive, batch

            yield stream()

    def _inputs(self, source: Any, name: str) -> Data:
        """Several tensors like the first are its batches, and must not pass for its targets."""
        parts = source if isinstance(source, tuple | list) and self.arity == 1 else ()
        if len(parts) > 1 and all(isinstance(part, Tensor) for part in parts):
            is_alike = len({(part.dtype, part.shape[1:]) for part in parts}) == 1
            could_be_targets = len(parts) == 2 and len(parts[0]) == len(parts[1])
            could_be_targets &= parts[1][:1].numel() in (1, prod(self.shape), prod(self.shape) / 2)
            if is_alike and not could_be_targets:
                source = [(part,) for part in parts]
            elif is_alike and isinstance(source, list):
                raise InputError(
                    f"{name} could be two batches, or inputs and their targets. Give the inputs "
                    "alone, as one tensor."
                )
        return as_data(source, name, self.arity)

    def predict(self, x: Any, shown: bool | None) -> tuple[Predictive, Tensor]:
        """And each row's key."""
        key = RowKeys(self.seed)
        with self._streaming(self._inputs(x, "x"), shown) as stream:
            found = [(part, key(batch.inputs)) for part, batch in stream]
        parts, keys = zip(*found, strict=True)
        if len({part.raw.shape[1:] for part in parts}) > 1:
            raise InputError(
                "The batches of x have outputs of different lengths. Pad them to one length, or "
                "predict a batch at a time."
            )
        return joined(parts), torch.cat(keys)

    def novelty(self, ood: Any, shown: bool | None) -> Tensor:
        is_point = self.approximation.is_point
        with self._streaming(self._inputs(ood, "ood"), shown) as stream:
            return torch.cat(
                [novelty(p, row_weights(b.inputs, p.total), is_point) for p, b in stream]
            )

    def evaluate(self, source: Any, shown: bool | None) -> Evaluation:
        approximation, scores, novelties, start = self.approximation, [], [], 0
        with self._streaming(as_data(source, "data"), shown) as stream:
            pairs = (([predictive], batch) for predictive, batch in stream)
            for seen in beside_targets(pairs, approximation.likelihood, "data", self.seed):
                (predictive,) = seen.predictions
                scores.append(Scores.of(predictive, seen.targets, seen.keys, start))
                novelties.append(novelty(predictive, seen.weights, approximation.is_point))
                start += len(seen.targets)
        check_observed(sum(len(part.row) for part in scores), "data")
        return Evaluation(Scores.joined(scores), torch.cat(novelties))
