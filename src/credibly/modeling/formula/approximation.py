"""A rough normal approximation of the posterior, in NumPy, which only sets the coordinates.

The density is exact in any coordinates, so a poor approximation costs time and nothing else. It
comes from Fisher scoring, in turn with EM for the variances (Breslow and Clayton 1993).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from credibly.errors import InputError
from credibly.modeling.formula.basis import Basis
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.elimination import (
    Eliminated,
    block_diagonal,
    eliminate,
    indicators,
    level_blocks,
    shape_of,
)
from credibly.modeling.formula.encoding import Rows
from credibly.modeling.formula.families.base import Estimate, Family
from credibly.modeling.formula.families.operations import NUMPY
from credibly.modeling.formula.priors import WIDTH, Priors
from credibly.modeling.formula.terms.rough import RoughTerm

_MOST_STEPS = 50
_MOST_VARIANCE_STEPS = 15  # EM crawls towards 0, where a typical value serves better
_MOST_STEPS_WITH_TERMS = 20
_LARGE_FIELD, _MOST_LARGE_STEPS = 10_000, 4  # each of which takes several sparse factorisations
_MOST_HALVINGS = 30
_CLOSE_ENOUGH = 0.01  # in posterior standard deviations
_LEAST_LEFT = 1e-7  # of a row's information
_SETTLED = 0.03  # the relative change of a scale


@dataclass(frozen=True)
class Effects:
    """Of one grouping: they are about `mode + response @ (weights - mean)`, as `(effect, level)`.

    Attributes:
        covariance: A typical value of the covariance of one level's effects.
    """

    mode: Array
    response: Array
    covariance: Array
    eliminated: Eliminated


@dataclass(frozen=True)
class Approximation:
    """The weights of a basis are about `mean + root @ z`, for standard normal `z`.

    Attributes:
        of_rows, of_effects: The parts of their precision that the rows give, and the priors of the
            effects that give way to them.
    """

    mean: Array
    root: Array
    effects: list[Effects]
    own: dict[str, Estimate]
    terms: list[RoughTerm]
    of_rows: Array
    of_effects: Array

    def marginal(self, row: Array) -> tuple[float, float]:
        """The mean and the sd of `row @ weights`."""
        return float(row @ self.mean), float(linalg.norm(row @ self.root))

    def with_marginal(self, row: Array, mean: float, sd: float) -> "Approximation":
        """Give `row @ weights` these moments, and keep the distribution of the rest given it."""
        old_mean, old_sd = self.marginal(row)
        direction = row @ self.root / old_sd
        response = self.root @ direction
        shift = response * (mean - old_mean) / old_sd
        root = self.root - (1 - sd / old_sd) * np.outer(response, direction)
        effects = [replace(e, mode=e.mode + e.response @ shift) for e in self.effects]
        return replace(self, mean=self.mean + shift, root=root, effects=effects)


def approximate(
    family: Family, basis: Basis, rows: Rows, priors: Priors, power: float
) -> Approximation:
    """The groupings run from the fewest levels to the most."""
    has_effects, most = bool(rows.groupings or rows.terms), _MOST_STEPS
    if rows.terms:
        is_large = sum(term.field_size for term in rows.structures) > _LARGE_FIELD
        most = _MOST_LARGE_STEPS if is_large else _MOST_STEPS_WITH_TERMS
    with np.errstate(all="ignore"):  # a step too far overflows, and is halved
        search = _Search(family, basis, rows, priors, power)
        for count in range(most):
            moved = search.tune_terms() if count and rows.terms else 0.0
            distance = search.step()
            change = search.update_scales(covariances=count < _MOST_VARIANCE_STEPS)
            if max(distance, moved) < _CLOSE_ENOUGH * (1 + 30 * has_effects) and change < _SETTLED:
                break
        search.step()
    return search.approximation()


class _Search:
    root: Array
    _parts: tuple[Array, Array]
    effects: list[Effects]

    def __init__(
        self, family: Family, basis: Basis, rows: Rows, priors: Priors, power: float
    ) -> None:
        self._power = power
        offset, groupings = rows.offset, rows.groupings
        self.terms = [RoughTerm(placed, priors) for placed in rows.terms]
        self._family, self._columns, self._offset = family, basis.columns, offset
        self._groupings, self._indicators = groupings, [indicators(g) for g in groupings]
        self._prior_rows, self._prior_means = priors.standardising(basis)
        self._covariances = [
            np.diag([(priors.group_scales[name] / WIDTH / 2) ** 2 for name in g.sd_names])
            for g in groupings
        ]
        self.weights = priors.location * basis.columns.mean(axis=0)
        self._modes: list[Array] = [np.zeros(shape_of(g)) for g in groupings]
        self._modes += [term.mode for term in self.terms]
        self._doubt = self._leverage = np.zeros(len(offset))
        self.own: dict[str, Estimate] = {}
        self.update_scales(covariances=False)
        if not np.isfinite(self._height(self.weights, self._modes)):
            raise InputError(
                f"With the {family.link.name} link, the mean of {family.name!r} is impossible in "
                "some row at the start. Add an intercept, or choose the default link."
            )

    def _eta(self, weights: Array, modes: list[Array]) -> Array:
        """`modes` are those of the groupings, and then of the terms."""
        return sum(self._shares(modes), self._offset + self._columns @ weights)

    def _shares(self, modes: list[Array]) -> list[Array]:
        maps = [*(z.dot for z in self._indicators), *(term.field.etas for term in self.terms)]
        return [to_rows(mode.ravel()) for to_rows, mode in zip(maps, modes, strict=False)]

    def _slopes(self) -> tuple[Array, Array]:
        """Each row's information and score."""
        eta, given = self._eta(self.weights, self._modes), self._family.given(self.own)
        information = self._family.information(eta, given)
        return self._power * information, self._power * self._family.score(eta, given, information)

    def _left_by_terms(self, information: Array) -> list[Array]:
        """What the terms from each on leave of each row's information; last, all of it."""
        left = [information]
        for term in reversed(self.terms):
            left.insert(0, left[0] * np.maximum(1 - term.variances * left[0], _LEAST_LEFT))
        return left

    def tune_terms(self) -> float:
        """Returns the longest step of their parameters, in posterior sds."""
        information, score = self._slopes()
        return max(term.tune(information, score) for term in self.terms)

    def approximation(self) -> Approximation:
        for count, term in enumerate(self.terms, len(self._groupings) + 1):
            so_far = sum(self._shares(self._modes[:count]), self._columns @ self.weights)
            term.pull = self._slopes()[1] + term.information * so_far
        return Approximation(
            self.weights, self.root, self.effects, self.own, self.terms, *self._parts
        )

    def _height(self, weights: Array, modes: list[Array]) -> float:
        family, eta = self._family, self._eta(weights, modes)
        squares: Any = np.sum((self._prior_rows @ weights - self._prior_means) ** 2)
        for covariance, mode in zip(self._covariances, modes, strict=False):
            squares += np.sum(mode * np.linalg.solve(covariance, mode))
        for term, mode in zip(self.terms, modes[len(self._groupings) :], strict=True):
            squares += mode @ term.given.prior.times(mode)
        of_rows = family.log_density(NUMPY, family.y, eta, family.given(self.own)).sum()
        return self._power * of_rows - squares / 2

    def step(self) -> float:
        """One step of Fisher scoring, with the group effects eliminated. Returns its length."""
        information, score = self._slopes()
        self._require_finite(information, score)
        for_groups, *for_terms = self._left_by_terms(information)
        steps, length = self._linearise(for_groups, score)

        size = len(self.weights)
        columns, precision = self._columns, np.zeros((size, size))
        gradient: Any = (self._prior_means - self._prior_rows @ self.weights) @ self._prior_rows
        for z, effects in zip(self._indicators, self.effects, strict=True):
            columns = columns + z @ effects.response.reshape(-1, size)
            pull = np.tensordot(np.linalg.inv(effects.covariance), effects.response, 1)
            precision += np.tensordot(pull, effects.response, ((0, 1), (0, 1)))
            gradient -= np.tensordot(effects.mode, pull, 2)
        for term, left in zip(self.terms, for_terms, strict=True):
            # Each is solved given the steps before it, as a joint system could fill in.
            steps.append(term.linearise(left, score - left * sum(self._shares(steps)), columns))
            columns = columns + term.field.etas(term.response.T).T
            pull = term.given.prior.times(term.response.T)
            precision += pull @ term.response
            gradient -= pull @ term.mode
            length += np.sqrt(np.mean(left * term.field.etas(steps[-1]) ** 2))
        self._parts = (columns.T * information) @ columns, precision
        precision = np.add(*self._parts)
        self._require_finite(precision)
        jitter = 1e-12 * np.trace(precision) + np.finfo(float).tiny
        upper = linalg.cholesky(precision + jitter * np.eye(size))
        # Adding a very tight prior's precision to the information would round the latter away.
        upper = np.linalg.qr(np.vstack([upper, self._prior_rows]), mode="r")
        self.root = linalg.solve_triangular(upper * np.sign(np.diag(upper))[:, None], np.eye(size))
        whitened = (gradient + score @ columns) @ self.root
        self._require_finite(whitened)
        shift = self.root @ whitened
        responses = [*(e.response for e in self.effects), *(t.response for t in self.terms)]
        self._advance(shift, [s + r @ shift for s, r in zip(steps, responses, strict=True)])
        return float(np.hypot(linalg.norm(whitened), length))

    def _require_finite(self, *arrays: Array) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise InputError(
                f"The likelihood of {self._family.name!r} is too extreme for float64. Check the "
                "size of any offset, which is on the scale of the link, and of any prior."
            )

    def _linearise(self, information: Array, score: Array) -> tuple[list[Array], float]:
        """Sets `effects`. Returns their step at fixed weights, and its length for one effect."""
        self.effects = []
        if not self._groupings:
            return [], 0.0
        from scipy.sparse.linalg import splu  # slow to import

        zs, modes = self._indicators, self._modes[: len(self._groupings)]
        weighted = [z.multiply(information[:, None]).tocsr() for z in zs]
        priors = [np.linalg.inv(covariance) for covariance in self._covariances]
        own = [level_blocks(z, w, m.shape[1]) for z, w, m in zip(zs, weighted, modes, strict=True)]
        shared = [[(w.T @ z).tocsr() for z in zs[:k]] for k, w in enumerate(weighted)]
        order = range(len(zs))[::-1]  # the finest first, which fills in least
        blocks: list[list[Any]] = [
            [shared[k][n] if n < k else shared[n][k].T if n > k else None for n in order]
            for k in order
        ]
        for place, k in enumerate(order):
            blocks[place][place] = block_diagonal(own[k] + priors[k])
        factors = splu(sparse.block_array(blocks).tocsc(), "NATURAL", diag_pivot_thresh=0)
        gradient = np.concatenate([score @ zs[k] - (priors[k] @ modes[k]).ravel() for k in order])
        coupling = np.concatenate([weighted[k].T @ self._columns for k in order])
        solved = factors.solve(np.column_stack([gradient, -coupling]))
        parts = np.split(solved, np.cumsum([modes[k].size for k in order])[:-1])[::-1]
        parts = [part.reshape(*mode.shape, -1) for part, mode in zip(parts, modes, strict=True)]

        eliminated = eliminate(self._groupings, shared, own, priors)
        variance = np.zeros(len(score))
        for k in range(len(zs)):
            self.effects.append(
                Effects(modes[k], parts[k][..., 1:], self._covariances[k], eliminated[k])
            )
            spread = zs[k] @ block_diagonal(np.linalg.inv(own[k] + priors[k]))
            variance += (spread * zs[k]).sum(axis=1)
        self._doubt, self._leverage = np.sqrt(variance), np.minimum(variance * information, 0.9)
        return [part[..., 0] for part in parts], np.sqrt(abs(gradient @ solved[:, 0]) / len(solved))

    def _advance(self, shift: Array, steps: list[Array]) -> None:
        height = self._height(self.weights, self._modes)
        for share in 0.5 ** np.arange(_MOST_HALVINGS):
            modes = [mode + share * step for mode, step in zip(self._modes, steps, strict=True)]
            found = self._height(self.weights + share * shift, modes)
            if found >= height - _CLOSE_ENOUGH**2:
                self.weights, self._modes = self.weights + share * shift, modes
                self.effects = [
                    replace(e, mode=m) for e, m in zip(self.effects, modes, strict=False)
                ]
                for term, mode in zip(self.terms, modes[len(self.effects) :], strict=True):
                    term.mode = mode
                return

    def update_scales(self, *, covariances: bool) -> float:
        """Returns the largest relative change."""
        freedom = len(self._offset) - len(self.weights) - self._leverage.sum()
        eta, last, doubt = self._eta(self.weights, self._modes), self.own, self._doubt
        if self.terms and last:
            information = self._slopes()[0]
            left = self._left_by_terms(information)[0] / np.maximum(information, 1e-300)
            freedom = left @ (1 - self._leverage) - len(self.weights) - 1
            doubt = np.sqrt(sum((term.variances for term in self.terms), doubt**2))
        if self._power != 1 and freedom > 0:  # a row counts `power` times, and a parameter once
            freedom = max(len(eta) - (len(eta) - freedom) / self._power, freedom / 2)
        # Where terms can stand in for all the noise, its estimate would crawl to 0.
        if freedom >= 1 or not (self.terms and last):
            self.own = self._family.estimate(eta, doubt, freedom, last)
        changes = [np.log(self.own[name].value / old.value) for name, old in last.items()]
        for k, effects in enumerate(self.effects if covariances else ()):
            old, shifts = effects.covariance, effects.response @ self.root
            doubt = np.linalg.inv(effects.eliminated.information + np.linalg.inv(old)).sum(axis=0)
            total = (
                effects.mode @ effects.mode.T
                + doubt
                + np.tensordot(shifts, shifts, ((1, 2), (1, 2)))
            )
            mask = linalg.block_diag(*(np.ones((n, n)) for n in self._groupings[k].sets))
            self._covariances[k] = new = mask * total / effects.mode.shape[1]
            changes += list(np.log(np.diag(new) / np.diag(old)) / 2)
        return float(np.abs(changes).max(initial=0))
