"""Integrated nested Laplace approximations (Rue, Martino and Chopin 2009)."""

from dataclasses import dataclass
from typing import ClassVar

from credibly.common.options import check_choice, check_integer
from credibly.methods.latent.conditional import corrected_laplace
from credibly.methods.latent.nested import DESIGNS, objection, solve_nested
from credibly.methods.method import Run
from credibly.methods.target import Target
from credibly.modeling.protocols import LatentGaussian
from credibly.results.result import Result


@dataclass(frozen=True, kw_only=True)
class INLA:
    """For a formula: a sparse normal for the effects, at each of some values of the scales.

    Attributes:
        draws: The number of joint draws.
        design: Where the hyperparameters are evaluated: on a `"grid"`, or from a central composite
            design, `"ccd"`. By default a grid for up to two, and for three on a bent ridge.
    """

    name: ClassVar[str] = "inla"
    needs: ClassVar[type] = LatentGaussian

    draws: int = 4000
    design: str = "auto"

    def __post_init__(self) -> None:
        check_integer("draws", self.draws, 1)
        check_choice("design", self.design, list(DESIGNS))

    @staticmethod
    def _objection(model: LatentGaussian) -> str | None:
        if not model.latent_obstacle and not model.latent_field().is_log_concave:
            return "its likelihood is not log-concave, so the effects may have several modes"
        return objection(model)

    def _solve(self, target: Target, run: Run) -> Result:
        return solve_nested(self, target, run, corrected_laplace, self.design)
