"""The particle filter part of the way through a series, and its simulated forecast."""

from typing import Any

import jax
import numpy as np

from credibly.statespace.dynamics import Proposal
from credibly.statespace.futures import Futures, simulate_ahead
from credibly.statespace.series import as_series
from credibly.statespace.swarm import SUMMARIES, Model, Swarm


class ParticleStream:
    """`particle_filter` one row at a time, with the same numbers and in constant memory.

    Attributes:
        mean: Of the latest state. It is `None` before the first row, as are `variance` and `ess`.
    """

    def __init__(
        self,
        model: Model,
        particles: int = 1000,
        seed: Any = 0,
        *,
        proposal: Proposal | None = None,
        resample_below: float = 0.5,
    ) -> None:
        with jax.enable_x64():
            self._swarm = Swarm(model, particles, seed, proposal, resample_below)
        self.mean: Any = None
        self.variance: Any = None
        self.ess: Any = None

    @property
    def time(self) -> int:
        """The number of rows so far, which is the next row's `t`."""
        return self._swarm.time

    @property
    def log_likelihood(self) -> Any:
        """Of all rows so far."""
        return self._swarm.log_likelihood

    @property
    def cov(self) -> Any:
        """Of the latest state, flattened."""
        if not self.time:
            return None
        weights = np.exp(np.asarray(self._swarm.cloud.log_weights))
        states = np.asarray(self._swarm.cloud.states).reshape(len(weights), -1)[weights > 0]
        centred = states - np.ravel(self.mean)
        return centred.T * weights[weights > 0] @ centred

    def extend(self, y: Any) -> None:
        """Takes further rows. If it raises, the filter is as it was."""
        with jax.enable_x64():
            found = self._swarm.take(as_series(y), SUMMARIES)
        self.mean, self.variance, self.ess = (
            found[n][-1].copy() for n in ("mean", "variance", "ess")
        )

    def forecast(self, steps: int) -> Futures:
        """One draw for each particle. It changes nothing that the filter finds later."""
        with jax.enable_x64():
            return simulate_ahead(self._swarm, steps)
