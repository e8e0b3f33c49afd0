"""The figures that describe each scalar entry of a posterior."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from credibly.results.scalars import Scalars
from credibly.trust.diagnostics import diagnose

if TYPE_CHECKING:
    import pandas

COLUMNS = ("mean", "sd", "q2.5", "q97.5", "ess_bulk", "ess_tail", "r_hat")


def _describe(values: NDArray[np.float64], of_chains: bool) -> NDArray[np.float64]:
    pooled = values.reshape(len(values), -1)
    with np.errstate(all="ignore"):  # a deterministic site may be infinite or NaN
        # Measured from the first draw, a constant has exactly its value as mean, and sd 0.
        origin = np.where(np.isfinite(pooled[:, 0]), pooled[:, 0], 0)
        shifted = pooled - origin[:, None]
        sd = shifted.std(axis=1, ddof=1) if pooled.shape[1] > 1 else np.full(len(values), np.nan)
        interval = np.quantile(pooled, [0.025, 0.975], axis=1)
        checks: Any = diagnose(values) if of_chains else np.full((3, len(values)), np.nan)
        return np.column_stack([origin + shifted.mean(axis=1), sd, *interval, *checks])


def figures(scalars: Scalars, entries: NDArray[np.intp] | None = None) -> NDArray[np.float64]:
    """A row of `COLUMNS` for each of `entries`, or else for all."""
    scalars = scalars.nested()
    blocks = (_describe(values, scalars.are_chains) for values in scalars.blocks(entries))
    return np.concatenate([np.empty((0, len(COLUMNS))), *blocks])


def summarise(scalars: Scalars) -> "pandas.DataFrame":
    import pandas  # slow to import, and printing a posterior does without it

    names = [scalars.name(entry) for entry in range(len(scalars))]
    return pandas.DataFrame(figures(scalars), index=names, columns=list(COLUMNS))
