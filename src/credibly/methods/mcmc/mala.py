"""The method `"mala"`."""

from dataclasses import dataclass
from typing import ClassVar

from credibly.methods.mcmc.langevin import Langevin
from credibly.methods.mcmc.sampler import Sampler


@dataclass(frozen=True, kw_only=True)
class MALA(Sampler):
    """The Metropolis-adjusted Langevin algorithm, in a fitted metric. A draw is several steps."""

    name: ClassVar[str] = "mala"

    @property
    def _kernel(self) -> Langevin:
        return Langevin()
