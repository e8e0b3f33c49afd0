"""What a family offers to a regression."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.syntax import Factor
from credibly.modeling.formula.table import Table

LogLikelihood = Callable[[Any, Mapping[str, Any]], Any]
"""In JAX: from the weights of a design's columns, and the family's own parameters, to a total."""


class Expansion(NamedTuple):
    """The log likelihood up to a constant, and each row's score and Fisher information."""

    value: float
    score: Array
    information: Array


class Scale(NamedTuple):
    """What the data say of a positive parameter that belongs to a family.

    Attributes:
        typical: The mean of its default, exponential, prior.
        estimate: A rough estimate.
        spread: A rough standard error of the log of `estimate`.
    """

    typical: float
    estimate: float
    spread: float


class Family(ABC):
    """A response, read from a table, and its distribution given the linear predictor `eta`."""

    links: ClassVar[tuple[str, ...]]
    """The first is the default."""
    parameters: ClassVar[tuple[str, ...]] = ()

    def __init__(self, response: Factor, table: Table, link: str) -> None:
        self.name, self.link = response.name, link
        self.cautions: list[str] = []
        self.meaning = ""
        """How the cells were coded, where that is not plain."""
        self.y = self._read(response, table)

    @abstractmethod
    def _read(self, response: Factor, table: Table) -> Array:
        """The response as numbers, or an error that quotes the first impossible cell."""

    @abstractmethod
    def extent(self, centred: bool) -> tuple[float, float]:
        """A location and a spread of `eta` for the default priors; around 0 unless `centred`."""

    @abstractmethod
    def expand(self, eta: Array, freedom: int) -> Expansion:
        """In NumPy, for Fisher scoring. `freedom` is the rows less the coefficients."""

    def scales(self, eta: Array, freedom: int, centred: bool) -> dict[str, Scale]:
        """Each of `parameters`, given the fitted `eta`."""
        return {}

    @abstractmethod
    def log_likelihood(self, offset: Array, design: Array) -> LogLikelihood:
        """For `eta = offset + design @ weights`, with all work on the data alone done now."""
