"""What a forecast is, for either kind of model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtri

from credibly.common.options import check_fraction
from credibly.methods.numerics import Floats


@dataclass(frozen=True, eq=False)
class Forecast:
    """The rows that follow the last one, and their states.

    Attributes:
        mean: `(step, dimension)`.
        cov: `(step, dimension, dimension)`.
        draws: Equally weighted paths `(draw, step, dimension)`, for anything that spans steps.
        state_mean: As `mean`, of the state.
        state_cov: As `cov`, of the flattened state.
        state_draws: As `draws`, of the state.
        is_exact: Whether the moments and intervals are exact, and not those of the draws.
    """

    mean: Floats
    cov: Floats = field(repr=False)
    draws: Floats = field(repr=False)
    state_mean: Floats = field(repr=False)
    state_cov: Floats = field(repr=False)
    state_draws: Floats = field(repr=False)
    is_exact: bool

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and the upper end of each value's central interval, shaped as `mean`."""
        check_fraction("level", level)
        tail = (1 - level) / 2
        if not self.is_exact:
            lower, upper = np.quantile(self.draws, [tail, 1 - tail], axis=0, method="inverted_cdf")
            return lower, upper
        reach = -ndtri(tail) * np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2))
        return self.mean - reach, self.mean + reach


def _described(draws: Any) -> tuple[Floats, Floats, Floats]:
    mean = draws.mean(axis=0)
    centred = (draws - mean).reshape(*draws.shape[:2], -1).swapaxes(0, 1)
    return mean, centred.mT @ centred / len(draws), draws


def of_draws(states: Any, observations: Any) -> Forecast:
    return Forecast(*_described(observations), *_described(states), is_exact=False)
