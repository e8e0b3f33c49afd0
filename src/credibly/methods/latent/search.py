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

_HOME, _DISTANCES = 2.5, np.geomspace(2.5, 1e4, 60)  # in posterior standard deviations
_PRIOR_DEPTH, _PROBES, _WORK_TO_CLIMB = 2.0, 5, 10_000
_FIELD_STARTS = 8
_FAR, _LEAST_FALL = np.array([6.0, 12, 24, 48]), 0.5  # in posterior standard deviations; in logs
_TELLING = 0.1  # the odds of a mode times its squared distance in sds, which it adds to a variance


class OtherMode(NamedTuple):
    log_odds: float
    names: list[str]


class Edges(NamedTuple):
    """Of each coordinate's prior, below the mean and above it.

    Attributes:
        offsets: From the mean to where it dies away.
        are_reached: Whether it does so before the numbers overflow.
    """

    offsets: Floats
    are_reached: np.ndarray


def prior_edges(mixture: Mixture) -> Edges:
    (mean, sd), size = mixture.moments, len(mixture.cell)
    if not size:
        return Edges(np.zeros((2, 0)), np.zeros((2, 0), bool))
    offsets = np.multiply.outer([-1, 1], np.outer(sd, _DISTANCES))
    points = mean + offsets[..., None] * np.eye(size)[:, None]
    levels = mixture.model.constrain(points.reshape(-1, size))[0].reshape(offsets.shape)
    has_fallen = ~(levels > np.maximum.accumulate(levels, axis=2) - _PRIOR_DEPTH)
    last = np.where(has_fallen.any(axis=2), has_fallen.argmax(axis=2), -1)
    edges = np.take_along_axis(offsets, last[..., None], axis=2)[..., 0]
    return Edges(edges, np.asarray((has_fallen & np.isfinite(levels)).any(axis=2)))


def endless(mixture: Mixture, edges: Edges, run: Run) -> list[str]:
    """The hyperparameters whose prior has no end, on a side where the posterior stops falling."""
    model, (mean, sd), names = mixture.model, mixture.moments, []
    surface = Surface(model, mixture.solve, lambda: run.progress("Looking for other modes"))
    for side, axis in np.argwhere(~edges.are_reached):
        points = mean + np.outer((2 * side - 1) * _FAR, sd * np.eye(surface.size)[axis])
        heights = np.array([*map(surface.height, points)])
        if (np.diff(heights[np.isfinite(heights)]) > -_LEAST_FALL).any():
            names.append(str(model.layout.owners[axis]))
    return list(dict.fromkeys(names))


def _starts(surface: Surface, mixture: Mixture, edges: Edges) -> Iterator[Floats]:
    """On the way to some corners of the prior: wherever the density rises again."""
    (below, above), mean, model = edges.offsets, mixture.moments[0], mixture.model
    # Two scales often trade one for the other, so the first corners move them opposite ways.
    odd = np.arange(surface.size) % 2 == 1
    corners = [np.where(odd, below, above), np.where(odd, above, below)]
    if surface.size == 2 and model.size + model.rows < _WORK_TO_CLIMB:
        yield from mean + corners
    for corner in corners + [below, above] * (surface.size > 1):
        points = mean + np.outer(np.arange(1, _PROBES + 1) / _PROBES, corner)
        heights = np.array([np.inf, *map(surface.height, points), -np.inf])
        yield from points[(heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])]


def _of_hyperparameters(surface: Surface, mixture: Mixture, edges: Edges) -> Iterator[OtherMode]:
    model, (mean, sd) = mixture.model, mixture.moments
    held = mixture.points[mixture.shares > mixture.shares.max() * np.exp(-5)]

    def is_known(point: Floats) -> bool:
        is_covered = (np.abs(held - point) <= mixture.cell).all(axis=1).any()
        return bool(is_covered or (np.abs(point - mean) < _HOME * sd).all())

    for start in _starts(surface, mixture, edges):
        with suppress(NoPosterior):
            peak = find_peak(surface, start, is_known)
            volume = -np.linalg.slogdet(peak.curvature / (2 * np.pi))[1] / 2
            odds, distances = peak.height + volume - mixture.log_evidence, (peak.point - mean) / sd
            if not is_known(peak.point) and odds + np.log(max(distances**2)) > np.log(_TELLING):
                names = model.layout.owners[np.abs(distances) >= _HOME]
                yield OtherMode(odds, list(dict.fromkeys(names.tolist())))


def _of_field(mixture: Mixture, rng: np.random.Generator) -> Iterator[OtherMode]:
    component = mixture.component(mixture.nearest())
    home, given, normal = component.conditional, component.given, component.normal
    own, prior = corrected_laplace(given, home), given.normal(np.zeros_like(home.weights))
    for start in prior.colour(rng.standard_normal((_FIELD_STARTS, prior.noise_size))):
        with suppress(np.linalg.LinAlgError):
            other = corrected_laplace(given, home._replace(mean=start))
            squares = given.field.etas(other.mean - own.mean) ** 2 / normal.row_variances
            odds, square = other.height - own.height, np.nanmax(squares)
            if square > 1 and odds + np.log(square) > np.log(_TELLING):
                yield OtherMode(odds, ["the coefficients or effects"])


def other_mode(
    mixture: Mixture, edges: Edges, rng: np.random.Generator, run: Run
) -> OtherMode | None:
    """The heaviest that a few climbs from dispersed starts find, if any matters."""
    model = mixture.model
    found: list[OtherMode] = []
    surface = Surface(model, mixture.solve, lambda: run.progress("Looking for other modes"))
    if surface.size:
        found += _of_hyperparameters(surface, mixture, edges)
    if not model.is_log_concave:
        found += _of_field(mixture, rng)
    return max(found, default=None)
