"""What a method returns: a distribution over networks, and how to predict with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from credibly.deep.core.archive import stored_as
from credibly.deep.core.batches import Batch, Inputs, tensors
from credibly.deep.core.likelihoods import Gaussian, Likelihood
from credibly.deep.core.network import Network, Weights
from credibly.deep.core.predictive import Pool, Predictive

Draw = Callable[[Inputs], Predictive]

_CHUNK = 2**23  # numbers in the inputs and outputs that one draw of the weights serves
_DRAWN_WEIGHTS, _FEWEST_DRAWS, _MOST_DRAWS = 2**21, 32, 256


@dataclass(frozen=True)
class Approximation(ABC):
    network: Network
    likelihood: Likelihood

    @property
    def count(self) -> int:
        """How many draws there are."""
        return 1

    @property
    def is_point(self) -> bool:
        """Whether it is one network, with no epistemic uncertainty."""
        return self.count == 1

    @abstractmethod
    def draws(self) -> Iterator[Draw]:
        """The same equally weighted draws at each call. Each must be done with before the next."""

    def rescaled(self, factor: float) -> Self:
        return replace(self, likelihood=self.likelihood.rescaled(factor))

    def differentiable(self) -> "Approximation":
        """What to take gradients by the inputs through."""
        return self

    def thinned(self, most: int) -> Self:
        """With fewer draws, where that is a saving."""
        return self

    @property
    def log_evidence(self) -> float | None:
        return None

    def settings(self) -> dict[str, Any]:
        """The figures that were chosen or learned, for the user to read."""
        found: dict[str, Any] = {"samples": self.count} if self.count > 1 else {}
        likelihood = self.likelihood
        if type(likelihood) is Gaussian:
            noise = (likelihood.scale * likelihood.unit).squeeze()
            return found | {"noise": noise.tolist() if likelihood.unit.ndim else likelihood.scale}
        name = "noise_factor" if isinstance(likelihood, Gaussian) else "temperature"
        return found | ({} if likelihood.scale == 1 else {name: likelihood.scale})

    def _with(self, weights: Weights | None, inputs: Inputs) -> Predictive:
        return self.likelihood.predictive(self.network(inputs, weights))

    def stream(self, batches: Iterable[Batch], width: int) -> Iterator[tuple[Predictive, Batch]]:
        """The prediction for each batch, whose rows have about `width` outputs."""
        for chunk in _chunks(batches, width, _CHUNK if self.count > 1 else 0):
            pools = [Pool(self.count) for _ in chunk]
            for draw in self.draws():
                for pool, batch in zip(pools, chunk, strict=True):
                    pool.add(draw(batch.inputs))
            yield from zip((pool.mixture() for pool in pools), chunk, strict=True)


def _chunks(batches: Iterable[Batch], width: int, most: int) -> Iterator[list[Batch]]:
    chunk, size = [], 0
    for batch in batches:
        chunk.append(batch)
        size += batch.rows * width + sum(x.numel() for x in tensors(batch.inputs))
        if size > most:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def default_draws(network: Network) -> int:
    """More for a small network, where they cost little."""
    return min(max(_DRAWN_WEIGHTS // max(network.size, 1), _FEWEST_DRAWS), _MOST_DRAWS)


@stored_as("point")
@dataclass(frozen=True)
class Point(Approximation):
    """The network as it stands."""

    def draws(self) -> Iterator[Draw]:
        yield partial(self._with, None)


def _averaged(values: list[Any]) -> Any:
    if isinstance(first := values[0], dict):
        return {key: _averaged([value[key] for value in values]) for key in first}
    return first if values.count(first) == len(values) else sum(values) / len(values)


@stored_as("mixture")
@dataclass(frozen=True)
class Mixture(Approximation):
    """Members with equally many draws. Its own network and likelihood are the first one's."""

    members: list[Approximation]

    @staticmethod
    def of(members: list[Approximation]) -> Approximation:
        first = members[0]
        return Mixture(first.network, first.likelihood, members) if members[1:] else first

    @property
    def count(self) -> int:
        return sum(member.count for member in self.members)

    def draws(self) -> Iterator[Draw]:
        for member in self.members:
            yield from member.draws()

    def rescaled(self, factor: float) -> Self:
        members = [member.rescaled(factor) for member in self.members]
        return replace(super().rescaled(factor), members=members)

    def settings(self) -> dict[str, Any]:
        scale = (sum(m.likelihood.scale**2 for m in self.members) / len(self.members)) ** 0.5
        typical = replace(self.likelihood, scale=scale)
        each = [replace(member, likelihood=typical).settings() for member in self.members]
        return _averaged(each) | {"members": len(self.members), "samples": self.count}
