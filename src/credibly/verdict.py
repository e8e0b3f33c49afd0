"""How far to trust a posterior."""

from dataclasses import dataclass
from typing import Literal

Level = Literal["good", "doubtful", "bad", "unchecked"]

TOLERANCE = 0.25
"""The error that separates a good posterior from a bad one."""


@dataclass(frozen=True)
class Verdict:
    """A judgement of the computation, not of the model.

    Attributes:
        level: `"good"` if the evidence says that the error is under 0.25, `"bad"` if it says
            that it is over, `"doubtful"` if it is mixed or thin, and `"unchecked"` without any.
        reasons: Sentences that name the parameters concerned and a next step.
        error: An estimate of the largest, over all scalar parameters, of
            |mean - true mean| / true sd and |log(sd / true sd)|. `None` where there is none.

    A verdict from `credibly.deep` judges calibration instead. Its error is the largest gap between
    stated and observed frequencies, and its reasons give the tolerance. One from `factorize` judges
    predictions, and its error is the one that nine in ten of them stay under.
    """

    level: Level
    reasons: tuple[str, ...] = ()
    error: float | None = None

    def __str__(self) -> str:
        return f"{self.level}: {' '.join(self.reasons)}"
