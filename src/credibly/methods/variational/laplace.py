"""The methods `"map"` and `"laplace"`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from credibly.common.options import check_integer
from credibly.methods.method import Run
from credibly.methods.numerics import Stage, stream
from credibly.methods.target import Target
from credibly.methods.variational.approximation import Approximation, Fit, prepare, result_of
from credibly.methods.variational.peak import highest_peak
from credibly.modeling.protocols import Density
from credibly.results.result import Result


@dataclass(frozen=True, kw_only=True)
class MAP:
    """The mode of the density on the parameters' natural scale, as a single draw."""

    name: ClassVar[str] = "map"
    needs: ClassVar[type] = Density

    def _solve(self, target: Target, run: Run) -> Result:
        natural = Target(target.model, natural=True)
        prepare(self.name, natural, run)
        run.progress("Finding the mode")
        rng = stream(run.seed, Stage.FITTING)
        peak, rough = highest_peak(natural, None, rng)
        mode = peak.normal.mean[None]
        if peak.failure is None:
            # At a mode, the Jacobian carries the volume over to the natural scale.
            fit = Fit(peak.normal, mode, target.log_densities(mode)[0] + peak.normal.log_volume)
        elif peak.is_edge:
            fit = Fit(rough, mode, remarks=(peak.failure,))
        else:
            fit = Fit(rough, rough.mean[None], failure=peak.failure)
        return result_of(self, fit, natural, run, 1).noting(point=True)


@dataclass(frozen=True, kw_only=True)
class Laplace(Approximation):
    """The normal with the density's mode and curvature, in coordinates free of constraints.

    Attributes:
        draws: The number of draws.
        rank: How many directions to resolve besides each parameter's scale, without ever forming
            the Hessian. By default all of them for up to 1,000 parameters, and 100 for more.
    """

    name: ClassVar[str] = "laplace"

    rank: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rank is not None:
            check_integer("rank", self.rank, 0)

    def _fit(self, target: Target, run: Run, rng: np.random.Generator) -> Fit:
        run.progress("Finding the mode")
        peak, rough = highest_peak(target, self.rank, rng)
        if peak.failure:
            return Fit(rough, failure=peak.failure)
        return Fit(peak.normal, log_evidence=peak.log_density + peak.normal.log_volume)
