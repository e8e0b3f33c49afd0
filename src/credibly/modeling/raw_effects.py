"""Tell the non-centred form of a hierarchical effect from a prior that a user chose."""

import numpy as np
from numpy.typing import NDArray

from credibly.modeling.protocols import Draws


def without_raw_effects(log_priors: Draws, draws: Draws) -> dict[str, NDArray[np.float64]]:
    """Leaves out each standard normal vector, whose scale is another parameter's business."""

    def is_raw(name: str) -> bool:
        values = draws[name].reshape(len(log_priors[name]), -1)
        return values.shape[1] > 1 and np.ptp(log_priors[name] + (values**2).sum(axis=1) / 2) < 1e-6

    return {name: values for name, values in log_priors.items() if not is_raw(name)}
