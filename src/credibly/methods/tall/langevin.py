"""How the two gradient methods choose a step size, with no acceptance rate to steer by."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from credibly.common.options import check_positive
from credibly.errors import InputError
from credibly.methods.mcmc.program import Segment
from credibly.methods.tall.estimator import Estimator
from credibly.methods.tall.sampler import TallSampler

_MOST_HEATING = 0.03  # the share by which a variance may grow
_MOST_CUT = 4.0
_UNSTABLE = 2


@dataclass(frozen=True, kw_only=True)
class Langevin(TallSampler):
    _uses_gradient: ClassVar[bool] = True
    _step_sizes: ClassVar[tuple[float, float]]
    """The least and the most that tuning may choose."""

    step_size: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.step_size is not None:
            check_positive("step_size", self.step_size)
            if self.step_size >= _UNSTABLE:
                raise InputError(
                    f"step_size must be under {_UNSTABLE}, not {self.step_size}: it is in standard "
                    "deviations, and chains with longer steps blow up."
                )

    def _first_step_size(self) -> float:
        return float(self.step_size or self._step_sizes[1])

    def _steps_per_draw(self, step_size: float) -> float:
        return 2 / step_size

    def _better_step_size(self, step_size: float, segment: Segment, estimator: Estimator) -> float:
        """Both kernels are exact on a normal, so only what the gradient has beyond it does harm.

        As noise of variance `v`, that adds about `step_size * v / 2` to a variance of 1.
        """
        if self.step_size is not None:
            return step_size
        normal = estimator.normal
        beyond = normal.metric.whiten_gradient(segment.gradients - normal.score(segment.positions))
        beyond = beyond.reshape(-1, len(normal.mean))
        better = 0.0
        if not segment.statistic("diverging").any():
            # Chance alone spreads the eigenvalues of a sample's covariance by this much.
            chance = (1 + np.sqrt(beyond.shape[1] / len(beyond))) ** 2
            variance = np.linalg.norm(beyond - beyond.mean(axis=0), 2) ** 2 / len(beyond) / chance
            better = 2 * _MOST_HEATING / variance
        return float(np.clip(better, max(step_size / _MOST_CUT, self._step_sizes[0]), step_size))
