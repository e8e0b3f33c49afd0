"""The Laplace estimate of log p(data), and the prior and noise that make it greatest."""

from dataclasses import dataclass
from math import exp, log, sqrt

from scipy.optimize import minimize_scalar

from credibly.deep.core.archive import stored_as
from credibly.deep.methods.laplace.curvature import Block

_REACH = log(1e12)
_LEAST_NOISE = 1e-12


@stored_as("evidence")
@dataclass(frozen=True)
class Evidence:
    """With σ the noise (1 if there is none), the prior's precision is damping / σ².

    Attributes:
        loss: Minus the log likelihood at σ = 1, without `constant`.
        noisy: The number of observations that have the noise σ.
        square: The weights' sum of squares.
    """

    loss: float
    constant: float
    noisy: int
    square: float

    def at(self, blocks: list[Block], damping: float, noise: float) -> float:
        # log det(H / σ² + δ) − P log δ
        volume = sum(float((b.eigenvalues / damping).log1p().cpu().double().sum()) for b in blocks)
        misfit = (self.loss + damping * self.square / 2) / noise**2
        return self.constant - self.noisy * log(noise) - misfit - volume / 2

    def best(
        self, blocks: list[Block], prior_precision: float | None, noise: float | None
    ) -> tuple[float, float]:
        """The damping and the noise, of which either may be fixed."""
        noise = noise if self.noisy else 1.0
        if noise is not None and prior_precision is not None:
            return prior_precision * noise**2, noise

        def noise_for(damping: float) -> float:
            if noise is not None:
                return noise
            if prior_precision is not None:
                return sqrt(damping / prior_precision)
            return max(sqrt((2 * self.loss + damping * self.square) / self.noisy), _LEAST_NOISE)

        guess = noise**2 if noise else max(2 * self.loss / self.noisy, _LEAST_NOISE)
        centre = log(guess * (prior_precision or 1 / max(self.square, _LEAST_NOISE)))
        found = minimize_scalar(
            lambda x: -self.at(blocks, exp(x), noise_for(exp(x))),
            bounds=(centre - _REACH, centre + _REACH),
            options={"xatol": 1e-4},
        )
        return exp(found.x), noise_for(exp(found.x))
