"""What every method is given besides its own options."""

from dataclasses import dataclass
from pathlib import Path

from credibly.common.progress import Progress
from credibly.deep.core.data import Data
from credibly.deep.core.problem import Problem
from credibly.deep.core.randomness import generator
from credibly.errors import InputError


@dataclass
class Run:
    """One call of `fit`.

    Attributes:
        others: The same problem for each further module, where a list was given.
        validation: The held-out rows that nothing has used yet.
    """

    problem: Problem
    others: list[Problem]
    validation: Data | None
    epochs: int | None
    trained: bool
    seed: int
    progress: Progress
    checkpoint: Path | None

    def stopping_rows(self) -> Data | None:
        """Half of the validation rows, which then serve nothing else."""
        if self.validation is None:
            return None
        if self.validation.rows < 2:
            raise InputError("validation has one row. Give more, or early_stopping=False.")
        self.validation, stopping = self.validation.halves(generator(self.seed, "stopping"))
        return stopping
