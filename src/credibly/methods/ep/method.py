"""The method `"ep"`."""

from dataclasses import dataclass
from typing import ClassVar

from credibly.methods.variational.approximation import Approximation


@dataclass(frozen=True, kw_only=True)
class EP(Approximation):
    """Expectation propagation (Minka 2001)."""

    name: ClassVar[str] = "ep"
