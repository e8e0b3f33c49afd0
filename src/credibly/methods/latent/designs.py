"""Where to evaluate the hyperparameters' posterior, and how to weigh each point."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, special

from credibly.methods.latent.conditional import Conditional
from credibly.methods.latent.mixture import Mixture
from credibly.methods.latent.profiles import Profiles
from credibly.methods.latent.surface import Peak, Surface
from credibly.methods.numerics import Floats
from credibly.methods.variational.family import standardised
from credibly.methods.weights import effective_size

# `docs/inla.md` gives the reason for each.
_STEP, _LONGEST_STEP = 1.0, 1.5
_COSTLY, _STEP_IF_COSTLY = 10_000, 1.4
_DEPTH, _MOST_GRID_POINTS = 6.0, 1500
_RADIUS = 1.1
_FEWEST_POINTS, _MOST_POINTS, _WORK = 64, 128, 1e6
_WIDENING, _ROUNDS = 1.1, 3
PRECISE = 0.06
_EVEN, _DOUBT_IF_UNEVEN = 0.7, 1 / 3
_MOST_ON_A_GRID, _ON_A_GRID_IF_BENT, _MORE_IF_BENT = 2, 3, 3


def _mixture(
    surface: Surface, found: Sequence[Conditional | None], log_volumes: Floats, cell: Floats
) -> Mixture:
    """Each point stands for so much volume."""
    kept = [conditional for conditional in found if conditional]
    masses = np.array([c.height for c in kept]) + log_volumes[[c is not None for c in found]]
    return Mixture(surface.field, kept, special.softmax(masses), cell, special.logsumexp(masses))


def _standardised_moments(mixture: Mixture) -> Floats:
    """At each point, the terms whose means are the errors of each mean and each log sd."""
    mean, sd = mixture.moments
    standard = (mixture.points - mean) / np.maximum(sd, mixture.cell / 12)
    return np.hstack([standard, (standard**2 - 1) / 2])


def _flood(surface: Surface, peak: Peak, steps: Floats) -> Mixture:
    """The cells around the peak, as far as they hold mass."""
    origin = (0,) * surface.size
    found: dict[tuple[int, ...], Conditional | None] = {}
    queue, top, flaw = deque([origin]), peak.height, None
    most = _MOST_GRID_POINTS * (_MORE_IF_BENT if surface.size == _ON_A_GRID_IF_BENT else 1)
    while queue and len(found) < most:
        if (cell := queue.popleft()) in found:
            continue
        found[cell] = conditional = surface(peak.point + steps * cell)
        if conditional and conditional.height > top - _DEPTH:
            top = max(top, conditional.height)
            for move in np.eye(surface.size, dtype=int):
                queue += [tuple((cell + move).tolist()), tuple((cell - move).tolist())]
    if queue:
        flaw = f"The hyperparameters spread over more than the grid's {len(found):,} points."
    mixture = _mixture(surface, [*found.values()], np.full(len(found), np.log(steps).sum()), steps)
    # The two colours of a chessboard are each a coarser grid.
    signs = np.array([(-1) ** (sum(cell) % 2) for cell, c in found.items() if c])
    doubt = np.abs((signs * mixture.shares) @ _standardised_moments(mixture)).max(initial=0)
    return replace(mixture, doubt=float(doubt) / 4, flaw=flaw)


def _is_costly(surface: Surface) -> bool:
    return surface.size > 1 and surface.field.size + surface.field.rows > _COSTLY


def grid(surface: Surface, peak: Peak, rng: np.random.Generator) -> Mixture:
    """Its axes are the hyperparameters' own, so it follows a ridge wherever that bends."""
    step = _STEP_IF_COSTLY if _is_costly(surface) else _STEP
    steps = np.minimum(step / np.sqrt(np.diag(peak.curvature)), _LONGEST_STEP)
    mixture = _flood(surface, peak, steps)
    if mixture.doubt > PRECISE and not mixture.flaw:
        finer = _flood(surface, peak, steps / 2)
        return mixture if finer.flaw else finer
    return mixture


def _central_composite(size: int) -> tuple[Floats, Floats]:
    """Points and weights that give a standard normal its mass, mean and covariance."""
    runs = linalg.hadamard(1 << (size - 1).bit_length())[:, :size]
    sphere = np.vstack([runs, np.sqrt(size) * np.eye(size)])
    points = np.vstack([np.zeros(size), _RADIUS * sphere, -_RADIUS * sphere])
    weights = np.full(len(points), _RADIUS**-2 / (len(points) - 1))
    weights[0] = 1 - _RADIUS**-2
    return points, weights


def _scattered(size: int, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Likewise, with a point in each stratum of each coordinate, and each point's mirror image."""
    half = special.ndtri((np.arange(count // 2) + 0.5) / count) * _WIDENING
    half = rng.permuted(np.tile(half, (size, 1)), axis=1) * rng.choice([-1, 1], (size, len(half)))
    points = np.hstack([half, -half]).T
    weights = special.softmax(-(1 - _WIDENING**-2) * (points**2).sum(axis=1) / 2)
    return standardised(points, weights), weights


def _evenness(mixture: Mixture) -> float:
    """The effective share of its points."""
    return effective_size(mixture.shares) / len(mixture.shares)


def composite(surface: Surface, peak: Peak, rng: np.random.Generator) -> Mixture:
    """A central composite design gives the shape, and points drawn from that shape the weights."""
    size, model = surface.size, surface.field
    profiles, centre = Profiles(surface, peak), np.zeros(size)
    root: Any = np.eye(size)
    count = np.clip(_WORK // (model.size + model.rows), _FEWEST_POINTS, _MOST_POINTS)
    count = max(int(count) // 2 * 2, 8 * size)
    standard, weights = _central_composite(size)
    for turn in range(_ROUNDS + 1):
        scores = centre + standard @ root.T
        points, log_volumes = profiles.points(scores)
        log_volumes += np.log(weights) + np.log(np.diag(root)).sum()
        log_volumes += ((standard**2).sum(axis=1) + size * np.log(2 * np.pi)) / 2
        found = [surface(point) for point in points]
        mixture = _mixture(surface, found, log_volumes, np.zeros(size))
        mixture = replace(mixture, cell=mixture.moments[1] * np.sqrt(12 / count))
        kept = [conditional is not None for conditional in found]
        # The design integrates its own shape well, so the error is in the change of weights.
        change = (mixture.shares - weights[kept])[:, None] * _standardised_moments(mixture)
        mixture = replace(mixture, doubt=float(np.linalg.norm(change, axis=0).max()))
        if turn and mixture.doubt < PRECISE:
            break
        centre = mixture.shares @ scores[kept]
        offsets, trust = scores[kept] - centre, 1 / (1 + size * mixture.shares @ mixture.shares)
        covariance = trust * (offsets.T * mixture.shares) @ offsets + (1 - trust) * root @ root.T
        root = np.linalg.cholesky(covariance)
        standard, weights = _scattered(size, count << turn, rng)
    if (evenness := _evenness(mixture)) < _EVEN:
        # The shape does not suit the density, so mass may lie where no weight shows it.
        mixture = replace(mixture, doubt=max(mixture.doubt, _DOUBT_IF_UNEVEN * (1 - evenness)))
    return mixture


def automatic(surface: Surface, peak: Peak, rng: np.random.Generator) -> Mixture:
    """Two scales that stand in for each other make an L, of which only a grid finds both arms."""
    if surface.size <= _MOST_ON_A_GRID:
        return grid(surface, peak, rng)
    mixture = composite(surface, peak, rng)
    is_bent = not mixture.flaw and _evenness(mixture) < _EVEN
    if is_bent and surface.size == _ON_A_GRID_IF_BENT and not _is_costly(surface):
        gridded = grid(surface, peak, rng)
        return mixture if gridded.flaw else gridded
    return mixture
