"""Exact chains for the field at some points, in the noise that their approximations colour.

The normal part of the motion is a rotation, so only the approximation's error needs integrating
(Beskos, Pinski, Sanz-Serna and Stuart 2011). A quarter turn then gives a nearly independent draw.
"""

from collections.abc import Sequence

import numpy as np

from credibly.methods.latent.component import Component
from credibly.methods.numerics import Floats

_FIRST_STEPS, _MOST_STEPS = 2, 32
_SETTLED_AFTER, _MOST_SETTLING = 5, 20
_ACCEPT = 0.8


class FieldChains:
    """They follow the sum of the noise's densities at the points. They start normal, and settle.

    Attributes:
        noise: The state of each chain.
        log_weights: The log of that sum over the standard normal, at each.
    """

    def __init__(
        self, components: Sequence[Component], count: int, rng: np.random.Generator
    ) -> None:
        self._components, self._rng, self._steps = components, rng, _FIRST_STEPS
        self._is_exact = components[0].given.response.normal is not None
        self.noise = rng.standard_normal((count, components[0].normal.noise_size))
        self.log_weights, self._forces = self._state(self.noise)
        self._accepted: list[float] = []
        for _ in range(0 if self._is_exact else _MOST_SETTLING):
            if len(self._accepted) == _SETTLED_AFTER:
                break
            self.advance()
            if np.mean(self._accepted) < _ACCEPT and self._steps < _MOST_STEPS:
                self._steps, self._accepted = min(self._steps * 3 // 2, _MOST_STEPS), []

    @property
    def acceptance(self) -> float:
        return float(np.mean(self._accepted or [1.0]))

    def _state(self, noise: Floats, *, weighed: bool = True) -> tuple[Floats, Floats]:
        """The log weights, if `weighed`, and their gradients."""
        if len(self._components) == 1:
            return self._components[0].in_noise(noise, weighed)
        levels, forces = map(
            np.array, zip(*(c.in_noise(noise, True) for c in self._components), strict=True)
        )
        shares = np.exp(levels - (total := np.logaddexp.reduce(levels)))[..., None]
        return total, np.sum(shares * forces, axis=0, where=shares > 0)

    def advance(self) -> None:
        momenta = self._rng.standard_normal(self.noise.shape)
        if self._is_exact:
            self.noise = momenta
            return
        angle = np.pi / 2 / self._steps * self._rng.uniform(0.7, 1.2, (len(momenta), 1))
        cosine, sine, noise, forces = np.cos(angle), np.sin(angle), self.noise, self._forces
        before = _energy(noise, momenta) - self.log_weights
        for step in range(self._steps):
            momenta = momenta + (angle if step else angle / 2) * forces
            noise, momenta = cosine * noise + sine * momenta, cosine * momenta - sine * noise
            log_weights, forces = self._state(noise, weighed=step == self._steps - 1)
        gain = before - _energy(noise, momenta + angle / 2 * forces) + log_weights
        chances = np.exp(np.minimum(np.where(np.isfinite(gain), gain, -np.inf), 0))
        moves = self._rng.uniform(size=len(gain)) < chances
        self.noise = np.where(moves[:, None], noise, self.noise)
        self._forces = np.where(moves[:, None], forces, self._forces)
        self.log_weights = np.where(moves, log_weights, self.log_weights)
        self._accepted.append(chances.mean())


def _energy(noise: Floats, momenta: Floats) -> Floats:
    return (np.einsum("cn,cn->c", noise, noise) + np.einsum("cn,cn->c", momenta, momenta)) / 2
