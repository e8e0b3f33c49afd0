"""A rough normal approximation of the posterior, in NumPy, which only sets the coordinates.

The density is exact in any coordinates, so a poor approximation costs warm-up and nothing else.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.families.base import Expansion, Family
from credibly.modeling.formula.priors import NormalPriors

_MOST_STEPS = 50
_MOST_HALVINGS = 30
_CLOSE_ENOUGH = 0.01  # in posterior standard deviations


@dataclass(frozen=True)
class Approximation:
    """The weights of a basis are about `mean + root @ z`, for standard normal `z`."""

    mean: Array
    root: Array

    def marginal(self, row: Array) -> tuple[float, float]:
        """The mean and the sd of `row @ weights`."""
        return float(row @ self.mean), float(linalg.norm(row @ self.root))

    def with_marginal(self, row: Array, mean: float, sd: float) -> "Approximation":
        """Give `row @ weights` these moments, and keep the distribution of the rest given it."""
        old_mean, old_sd = self.marginal(row)
        direction = row @ self.root / old_sd
        response = self.root @ direction
        return Approximation(
            self.mean + response * (mean - old_mean) / old_sd,
            self.root - (1 - sd / old_sd) * np.outer(response, direction),
        )


def approximate(
    family: Family, columns: Array, priors: NormalPriors, start: float
) -> Approximation:
    """Fisher scoring with step halving, from the constant linear predictor `start`."""
    rows, size = columns.shape
    prior_rows, prior_means = priors.rows / priors.sds[:, None], priors.means / priors.sds

    def expand(weights: Array) -> tuple[float, Expansion]:
        with np.errstate(all="ignore"):  # a step too far overflows, and is halved
            expansion = family.expand(columns @ weights, rows - size)
            return expansion.value - 0.5 * np.sum(
                (prior_rows @ weights - prior_means) ** 2
            ), expansion

    weights = start * columns.mean(axis=0)
    height, expansion = expand(weights)
    for _ in range(_MOST_STEPS):
        information = (columns.T * expansion.information) @ columns
        jitter = 1e-12 * np.trace(information) + np.finfo(float).tiny
        upper = linalg.cholesky(information + jitter * np.eye(size))
        # Adding a very tight prior's precision to the information would round the latter away.
        upper = np.linalg.qr(np.vstack([upper, prior_rows]), mode="r")
        root = linalg.solve_triangular(upper * np.sign(np.diag(upper))[:, None], np.eye(size))
        gradient = expansion.score @ columns + (prior_means - prior_rows @ weights) @ prior_rows
        step = gradient @ root
        if linalg.norm(step) < _CLOSE_ENOUGH:
            break
        for halvings in range(_MOST_HALVINGS):
            trial = weights + root @ step / 2**halvings
            if (found := expand(trial))[0] > height:
                weights, (height, expansion) = trial, found
                break
        else:
            break
    return Approximation(weights, root)
