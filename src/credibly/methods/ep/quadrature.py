"""The mass, mean and variance of many densities on the line at once, one for each row.

Gauss's rule serves while they are nearly standard normal. A likelihood with a step or a spike that
is narrow beside its cavity needs panels, which each row splits where its own error is largest.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e, legendre
from scipy import special

from credibly.methods.latent.conditional import hermite
from credibly.methods.numerics import Floats

LogRatio = Callable[[Floats], Floats]
"""From points, with the row on the last axis, to the log density over the standard normal's."""

_HERMITE_NODES = (10, 20, 40, 80)
_PANEL_NODES, _PARTS, _MOST_SPLITS = 13, 3, 30
# Of the highest coefficients that a rule resolves. At a step, its error can be ten times theirs.
_HERMITE_ROUGHNESS, _PANEL_ROUGHNESS = 5e-5, 1e-4
_HIGHEST = 4  # at least: a step's coefficients oscillate, so two in a row can both be small
_OWN_EDGES, _CAVITY_EDGES = np.array([[-8.0], [-2.5], [2.5], [8.0]]), np.array([[-7.0], [0], [7]])


class Moments(NamedTuple):
    """`roughness` is as a share of the mass."""

    log_mass: Floats
    mean: Floats
    variance: Floats
    roughness: Floats


class _Rule(NamedTuple):
    """`highest` has the highest orthonormal polynomials that the nodes tell apart."""

    nodes: Floats
    log_weights: Floats
    highest: Floats


@cache
def _hermite(count: int) -> _Rule:
    nodes, log_weights = hermite(count)
    degrees = np.arange(count - max(_HIGHEST, count // 4), count)
    highest = hermite_e.hermevander(nodes[:, 0], count - 1)[:, degrees]
    return _Rule(nodes, log_weights, (highest / np.sqrt(special.factorial(degrees))).T)


@cache
def _lobatto(count: int) -> _Rule:
    """For the mean over [-1, 1]. It has nodes at the ends, so no step can hide beside one."""
    nodes = np.concatenate([[-1], legendre.Legendre.basis(count - 1).deriv().roots(), [1]])
    highest = legendre.legvander(nodes, count - 1)[:, -_HIGHEST:].T
    weights = 1 / (count * (count - 1) * highest[-1] ** 2)
    norms = np.sqrt(highest**2 @ weights)
    return _Rule(nodes[:, None], np.log(weights)[:, None], highest / norms[:, None])


def _apply(rule: _Rule, heights: Floats) -> Moments:
    """In the coordinate of the rule's nodes. A height that is NaN has overflowed."""
    heights = np.fmax(heights + rule.log_weights, -1e300)
    heights -= (top := heights.max(axis=-2))[..., None, :]
    masses, nodes = np.exp(heights, out=heights), rule.nodes[:, 0]
    sums = np.moveaxis(np.vstack([nodes**0, nodes, nodes**2, rule.highest]) @ masses, -2, 0)
    mean, square, *highest = sums[1:] / sums[0]
    return Moments(top + np.log(sums[0]), mean, square - mean**2, np.linalg.norm(highest, axis=0))


def _panels(log_ratio: LogRatio, edges: Floats) -> Floats:
    """Between the edges `(edge, row)`: the ends and then the moments, each as `(panel, row)`."""
    rule, low, high = _lobatto(_PANEL_NODES), edges[:-1], edges[1:]
    middle, half = (low + high) / 2, (high - low) / 2
    points = middle[:, None] + half[:, None] * rule.nodes
    log_mass, mean, variance, roughness = _apply(rule, log_ratio(points) - points**2 / 2)
    log_mass += np.log(half * np.sqrt(2 / np.pi))
    return np.array([low, high, log_mass, middle + half * mean, half**2 * variance, roughness])


def by_panels(log_ratio: LogRatio, centres: Floats, widths: Floats) -> Moments:
    """The mass lies under the standard normal, or under cavities of these centres and widths."""
    rows = np.arange(len(centres))
    own = np.broadcast_to(_OWN_EDGES, (len(_OWN_EDGES), len(rows)))
    edges = np.sort(np.vstack([own, centres + widths * _CAVITY_EDGES]), axis=0)
    panels = _panels(log_ratio, edges)
    for _ in range(_MOST_SPLITS):
        lows, highs, log_masses, means, variances, roughnesses = panels
        shares = special.softmax(log_masses, axis=0)
        mean = (shares * means).sum(axis=0)
        squares = shares * (variances + (means - mean) ** 2)
        errors = roughnesses * (shares + squares / (variance := squares.sum(axis=0) + 1e-300))
        if not errors.max() > _PANEL_ROUGHNESS:
            break
        worst = errors.argmax(axis=0)
        parts = _panels(log_ratio, np.linspace(lows[worst, rows], highs[worst, rows], _PARTS + 1))
        panels = np.concatenate([panels, parts[:, 1:]], axis=1)
        panels[:, worst, rows] = parts[:, 0]
    return Moments(np.logaddexp.reduce(panels[2], axis=0), mean, variance, errors.max(axis=0))


class Quadrature:
    """Takes the cheapest rule that is accurate in every row. It starts from the last that was."""

    def __init__(self) -> None:
        self._level = 0

    def relax(self) -> None:
        """Try a cheaper rule next."""
        self._level = max(self._level - 1, 0)

    def __call__(self, log_ratio: LogRatio, centres: Floats, widths: Floats) -> Moments:
        for count in _HERMITE_NODES[self._level :]:
            rule = _hermite(count)
            found = _apply(rule, log_ratio(rule.nodes))
            if found.roughness.max() < _HERMITE_ROUGHNESS:
                return found
            self._level += 1
        return by_panels(log_ratio, centres, widths)
