"""The method `"vi"`: its options."""

from dataclasses import dataclass
from math import isfinite
from numbers import Real
from typing import ClassVar

import numpy as np

from credibly.common.options import check_choice, check_integer
from credibly.errors import InputError
from credibly.methods.estimates import MOST_PARTICLES
from credibly.methods.method import Run
from credibly.methods.target import Target
from credibly.methods.variational import generalised
from credibly.methods.variational.approximation import Approximation, Fit
from credibly.methods.variational.stages import Stages
from credibly.results.result import Result

FAMILIES = ("meanfield", "fullrank", "lowrank", "mixture", "flow")
DIVERGENCES = ("kl", "renyi", "chi2", "wasserstein")
_ESTIMATORS = ("reparameterised", "score")


@dataclass(frozen=True, kw_only=True)
class VI(Approximation):
    """Variational inference, with no rate or number of steps to tune.

    Attributes:
        draws: The number of draws.
        family: `"meanfield"`, `"fullrank"`, `"lowrank"`, `"mixture"` or `"flow"`.
        divergence: `"kl"`, `"renyi"`, `"chi2"` or `"wasserstein"`.
        alpha: The order of `"renyi"`, by default 0.5. A lower one covers more of the posterior.
        rank: The directions of `"lowrank"`: by default the root of the size, and at least 4.
        components: The normals of `"mixture"`, by default 4.
        batch_size: Estimate each gradient from so many rows.
        estimator: `"score"` uses the density's values alone. It is the default without a gradient.
        max_evaluations: The evaluations of the density after which the optimiser stops.
        particles: For an estimated likelihood, as for `"pseudo_marginal"`. By default, enough for
            the log estimate to have a variance near 0.3 all around the posterior.
        regularizer: The divergence from the prior that is added to the expected loss: `"kl"`,
            `"renyi"`, whose order is `alpha`, or `"wasserstein"`. Only the first aims at Bayes.
        loss: `"beta"` replaces the log likelihood by the β-divergence loss, which outliers hardly
            move. By default it is `"log"`, unless `beta` is given.
        beta: That loss's robustness, up to 1, and by default 0.5.
    """

    name: ClassVar[str] = "vi"
    _takes_estimates: ClassVar[bool] = True

    family: str = "meanfield"
    divergence: str = "kl"
    alpha: float | None = None
    rank: int | None = None
    components: int | None = None
    batch_size: int | None = None
    estimator: str | None = None
    max_evaluations: int = 500_000
    particles: int | None = None
    regularizer: str = "kl"
    loss: str | None = None
    beta: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("family", self.family, FAMILIES)
        check_choice("divergence", self.divergence, DIVERGENCES)
        check_integer("max_evaluations", self.max_evaluations, 1)
        if self.particles is not None:
            check_integer("particles", self.particles, 1, MOST_PARTICLES)
        if self.estimator is not None:
            check_choice("estimator", self.estimator, _ESTIMATORS)
        for option, owner, wanted in (
            ("alpha", "divergence" if self.regularizer == "kl" else "regularizer", "renyi"),
            ("batch_size", "divergence", "kl"),
            ("rank", "family", "lowrank"),
            ("components", "family", "mixture"),
        ):
            if (value := getattr(self, option)) is None:
                continue
            if getattr(self, owner) != wanted:
                raise InputError(f"{option} is only for {owner}={wanted!r}. Set that, or drop it.")
            if option != "alpha":
                check_integer(option, value, 1)
            elif isinstance(value, bool) or not (isinstance(value, Real) and isfinite(value)):
                raise InputError(f"alpha must be a finite number, such as 0.5, not {value!r}.")
        generalised.check_options(self)

    def _solve(self, target: Target, run: Run) -> Result:
        return generalised.solved(self, super()._solve, target, run)

    def _fit(self, target: Target, run: Run, rng: np.random.Generator) -> Fit:
        return Stages(self, target, run, rng).fit()
