"""The options of the training loop, which every method takes."""

from dataclasses import dataclass
from pathlib import Path

import torch

from credibly.common.options import check_choice, check_flag, check_integer, check_positive
from credibly.errors import InputError, listed

PRECISIONS = {"bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass(frozen=True, kw_only=True)
class Training:
    prior_precision: float | None = None
    learning_rate: float | None = None
    batch_size: int | None = None
    accumulate: int = 1
    mixed_precision: str | None = None
    early_stopping: bool = True

    def __post_init__(self) -> None:
        if self.prior_precision is not None:
            check_positive("prior_precision", self.prior_precision, or_zero=True)
        if self.learning_rate is not None:
            check_positive("learning_rate", self.learning_rate)
        if self.batch_size is not None:
            check_integer("batch_size", self.batch_size, 1)
        check_integer("accumulate", self.accumulate, 1)
        if self.mixed_precision is not None:
            check_choice("mixed_precision", self.mixed_precision, PRECISIONS)
        check_flag("early_stopping", self.early_stopping)

    def check_unused(self, checkpoint: Path | None) -> None:
        """Where nothing is trained, refuse options that would do nothing."""
        given = {
            "learning_rate": self.learning_rate,
            "accumulate": self.accumulate > 1,
            "mixed_precision": self.mixed_precision,
            "checkpoint": checkpoint,
        }
        if names := [name for name, value in given.items() if value]:
            raise InputError(
                f"The module is taken as trained, so {listed(names)} would do nothing. Give epochs "
                "to train it."
            )
