"""From a way to approximate the field at one point, to a posterior."""

from dataclasses import replace
from typing import Any

import numpy as np

from credibly.errors import InputError
from credibly.methods.latent import designs
from credibly.methods.latent.component import Component
from credibly.methods.latent.conditional import Solve
from credibly.methods.latent.mixture import Mixture
from credibly.methods.latent.surface import NoPosterior, Surface, find_peak
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.target import Target, check_room
from credibly.methods.variational.approximation import record_of
from credibly.methods.variational.family import matched_noise
from credibly.modeling.latent.field import LatentField
from credibly.modeling.protocols import LatentGaussian
from credibly.results.result import Result

DESIGNS = {"auto": designs.automatic, "grid": designs.grid, "ccd": designs.composite}
MOST_HYPERPARAMETERS = 20


def objection(model: LatentGaussian) -> str | None:
    """Why no nested method can fit the model."""
    if model.latent_obstacle:
        return model.latent_obstacle
    if (count := model.latent_field().layout.size) > MOST_HYPERPARAMETERS:
        return f"{count} parameters have no normal prior, and the limit is {MOST_HYPERPARAMETERS}"
    return None


def integrate(model: LatentField, solve: Solve, run: Run, design: str = "auto") -> Mixture:
    """Raises `NoPosterior` if `solve` fails at the start."""
    surface = Surface(model, solve, lambda: run.progress("Integrating", surface.evaluations))
    design = design if surface.size else "grid"
    rng = stream(run.seed, Stage.FITTING)
    try:
        mixture = DESIGNS[design](surface, find_peak(surface, np.zeros(surface.size)), rng)
    except NoPosterior as failure:
        if not (best := surface.highest):
            raise
        return Mixture(model, [best], np.ones(1), np.ones(surface.size), np.nan, 0.0, str(failure))
    mean, sd = mixture.moments
    for point, cause in surface.failures:
        if (np.abs(point - mean) <= 3 * sd).all():
            flaw = f"The field could not be fitted at some likely hyperparameters. {cause}"
            return replace(mixture, flaw=flaw)
    return mixture


def solve_nested(method: Any, target: Target, run: Run, solve: Solve, design: str) -> Result:
    """`method` has the options, of which `draws` is one."""
    assert isinstance(target.model, LatentGaussian)
    model, rng = target.model.latent_field(), stream(run.seed, Stage.SAMPLING)
    run.refuse_checkpoint(method.name)
    check_room(method.draws * 8 * model.size)
    try:
        mixture = integrate(model, solve, run, design)
    except NoPosterior as failure:
        raise InputError(f"{method.name!r} cannot fit this model. {failure} Try 'nuts'.") from None

    def shifts(component: Component, count: int) -> Floats:
        run.progress("Drawing")
        return component.normal.colour(matched_noise(rng, count, component.normal.noise_size))

    draws = mixture.draw(rng.permutation(method.draws), rng, shifts)
    notes = {"evidence": "latent", "points": len(mixture.shares)}
    return Result(
        method.name,
        {name: values[None] for name, values in draws.items()},
        target.model.axes,
        record=record_of(method, run, mixture.flaw) | notes,
        log_evidence=None if mixture.flaw else float(mixture.log_evidence),
        mixture=mixture if run.check else None,
    )
