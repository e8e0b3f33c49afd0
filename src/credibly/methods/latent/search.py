"""Look for a mode that a mixture missed: of the hyperparameters, or of the field."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from credibly.methods.latent.conditional import corrected_laplace
from credibly.methods.latent.mixture import Mixture
from credibly.methods.latent.surface import NoPosterior, Surface, find_peak
from credibly.methods.method import Run
from credibly.methods.numerics import Floats

_REACH, _REACH_IN_SDS, _HOME = 3.0, 5.0, 2.5
_WORK_FOR_ALL_CORNERS = 10_000
_FIELD_STARTS = 8
_TELLING = 0.1  # the odds of a mode times its squared distance in sds, which it adds to a variance


class OtherMode(NamedTuple):
    log_odds: float
    names: list[str]


def _of_hyperparameters(surface: Surface, mixture: Mixture) -> Iterator[OtherMode]:
    model, (mean, sd) = mixture.model, mixture.moments
    held = mixture.points[mixture.shares > mixture.shares.max() * np.exp(-5)]

    def is_known(point: Floats) -> bool:
        is_covered = (np.abs(held - point) <= mixture.cell).all(axis=1).any()
        return bool(is_covered or (np.abs(point - mean) < _HOME * sd).all())

    # Two scales often trade one for the other, so the first starts move them opposite ways.
    signs = [(-1.0) ** np.arange(surface.size)]
    if surface.size == 2 and model.size + model.rows < _WORK_FOR_ALL_CORNERS:
        signs.append(np.ones(2))
    for offset in np.concatenate([signs, np.negative(signs)]):
        with suppress(NoPosterior):
            peak = find_peak(
                surface, mean + offset * np.maximum(_REACH, _REACH_IN_SDS * sd), is_known
            )
            volume = -np.linalg.slogdet(peak.curvature / (2 * np.pi))[1] / 2
            odds, distances = peak.height + volume - mixture.log_evidence, (peak.point - mean) / sd
            if not is_known(peak.point) and odds + np.log(max(distances**2)) > np.log(_TELLING):
                names = model.layout.owners[np.abs(distances) >= _HOME]
                yield OtherMode(odds, list(dict.fromkeys(names.tolist())))


def _of_field(mixture: Mixture, rng: np.random.Generator) -> Iterator[OtherMode]:
    home, given, normal = mixture.component(mixture.nearest())
    own, prior = corrected_laplace(given, home), given.normal(np.zeros_like(home.weights))
    for start in prior.colour(rng.standard_normal((_FIELD_STARTS, prior.noise_size))):
        with suppress(np.linalg.LinAlgError):
            other = corrected_laplace(given, home._replace(mean=start))
            squares = given.field.etas(other.mean - own.mean) ** 2 / normal.row_variances
            odds, square = other.height - own.height, np.nanmax(squares)
            if square > 1 and odds + np.log(square) > np.log(_TELLING):
                yield OtherMode(odds, ["the coefficients or effects"])


def other_mode(mixture: Mixture, rng: np.random.Generator, run: Run) -> OtherMode | None:
    """The heaviest that a few climbs from dispersed starts find, if any matters."""
    model, found = mixture.model, []
    surface = Surface(model, corrected_laplace, lambda: run.progress("Looking for other modes"))
    if surface.size:
        found += _of_hyperparameters(surface, mixture)
    if not model.is_log_concave:
        found += _of_field(mixture, rng)
    return max(found, default=None)
