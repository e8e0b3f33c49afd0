"""Set credibly's run of a model beside a peer's."""

import numpy as np


def side_by_side(draws):
    """All entries, as `(chain, draw, entry)`."""
    return np.dstack([np.reshape(draws[k], (*draws[k].shape[:2], -1)) for k in sorted(draws)])


def moments_of(values):
    return {"mean": values.mean((0, 1)).tolist(), "sd": values.std((0, 1)).tolist()}


def compared(ours, theirs):
    """Cells: the verdict, each side's time and ESS, the ratio of rates, the largest difference."""
    shifts = np.subtract(ours["mean"], theirs["mean"]) / ours["sd"]
    difference = np.abs([shifts, np.log(np.divide(ours["sd"], theirs["sd"]))]).max()
    ratio = ours["ess"] / ours["seconds"] / (theirs["ess"] / theirs["seconds"])
    runs = (f"{run['seconds']:.1f} s, {run['ess']:.0f}" for run in (ours, theirs))
    return ours["level"], *runs, f"{ratio:.1f}", f"{difference:.2f}"
