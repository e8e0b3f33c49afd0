"""The method `"ep"`: its options, and which sites a model gets."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from credibly.common.options import check_flag, check_positive
from credibly.errors import InputError
from credibly.methods.ep.blocks import Blocks
from credibly.methods.ep.field import solve_field
from credibly.methods.ep.stochastic import SharedSite
from credibly.methods.latent.nested import objection
from credibly.methods.method import Run
from credibly.methods.numerics import Stage, stream
from credibly.methods.target import Target
from credibly.methods.variational.approximation import Approximation, Fit
from credibly.methods.variational.beginning import first_normal
from credibly.methods.variational.family import matched_noise
from credibly.modeling.protocols import LatentGaussian
from credibly.modeling.rowwise import Rowwise
from credibly.results.result import Result

_MOST_COORDINATES, _LEAST_POWER = 64, 0.001


def _too_large(model: Any) -> str | None:
    """Why sites over all coordinates are out of reach, as a clause."""
    if (size := model.layout.size) > _MOST_COORDINATES:
        return f"its sites would span {size:,} coordinates, and the limit is {_MOST_COORDINATES}"
    return None


@dataclass(frozen=True, kw_only=True)
class EP(Approximation):
    """Expectation propagation (Minka 2001): a normal site in place of each factor.

    Attributes:
        draws: The number of draws.
        power: The share of a factor that each update puts back, up to 1 (Minka 2004). A small one
            is more stable, and nearer to variational inference.
        stochastic: Whether all rows share one site, which batches of them update (Li,
            Hernández-Lobato and Turner 2015).
    """

    name: ClassVar[str] = "ep"
    needs: ClassVar[type] = Rowwise

    power: float = 1.0
    stochastic: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("power", self.power)
        if not _LEAST_POWER <= self.power <= 1:
            raise InputError(
                f"power must be from {_LEAST_POWER} to 1, not {self.power!r}. For the limit at 0, "
                'use "vi".'
            )
        check_flag("stochastic", self.stochastic)

    @staticmethod
    def _objection(model: Rowwise) -> str | None:
        if not isinstance(model, LatentGaussian):
            return _too_large(model)
        if (size := _too_large(model)) and (structure := objection(model)):
            return f"{structure}; so {size}"
        return None

    def _suits_field(self, model: Any) -> bool:
        if not isinstance(model, LatentGaussian) or objection(model):
            return False
        # A normal response needs no sites, so it has none to share.
        return not self.stochastic or model.latent_field().has_normal_response

    def _solve(self, target: Target, run: Run) -> Result:
        if self._suits_field(model := target.model):
            return solve_field(self, target, run)
        if size := _too_large(model):
            raise InputError(f"stochastic=True cannot fit this model, as {size}. Leave it out.")
        assert isinstance(model, Rowwise)
        if not len(model.columns()[0]):
            raise InputError('The data have no rows. To draw from the prior, use "nuts".')
        return super()._solve(target, run)

    def _fit(self, target: Target, run: Run, rng: np.random.Generator) -> Fit:
        scheme = (SharedSite if self.stochastic else Blocks)(target, self.power, run, rng)
        run.progress("Finding the mode")
        joint, log_evidence, failure = scheme.propagate(first_normal(target, target.size, rng))
        noise = matched_noise(stream(run.seed, Stage.SAMPLING), self.draws, target.size)
        return Fit(joint.normal, joint.positions(noise), log_evidence, failure, scheme.remarks)
