"""Coordinate ascent for a latent field with a normal response.

One normal factor holds all coefficients and effects. The joint log density is linear in some
*features* of the hyperparameters, so that factor needs only their expectations. The hyperparameters
get factors of free form, under the priors that they have.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import combinations

import numpy as np
from scipy import linalg

from credibly.methods.cavi.ascent import Arrays, Ascent, Factors, Sweep, ascend, tolerance
from credibly.methods.cavi.quadrature import Grid
from credibly.methods.numerics import Floats
from credibly.modeling.latent.blocks import Values
from credibly.modeling.latent.field import LatentField
from credibly.modeling.latent.normal import FieldNormal, FieldPrior

_MOST_GRIDS, _PASSES_TO_PLACE = 60, 12
_ROUNDING = 1e-11
_BATCH_NUMBERS = 2_000_000


class _Features:
    """The prior's coefficients and precisions, the rows' precision, and that times the move of the
    rows' means, as coefficients that have no normal prior shift them."""

    def __init__(self, field: LatentField, on_step: Callable[[], None]) -> None:
        self._field, self._on_step = field, on_step
        # No special point, at which a correlation of 0 might hide an interaction.
        self.origin = np.sin(np.arange(1, (size := field.layout.size) + 1)) / 10
        self.rows, *others = map(self._rows_at, self.origin + np.eye(size + 1, size, -1))
        moves = [move / np.linalg.norm(move) for x in others if (move := x - self.rows).any()]
        self.axes = linalg.orth(np.transpose(moves)) if moves else np.zeros((field.rows, 0))
        given = field.given(self.origin)
        self.prior, self.level = given.prior, self._of(given.log_prior, given.values)

    def _rows_at(self, point: Floats) -> Floats:
        normal = self._field.given(point).response.normal
        assert normal
        return normal[0]

    def _of(self, log_prior: float, values: Values) -> Floats:
        """First the part of the log density that the field does not enter, then the features."""
        prior, response = self._field.prior(values), self._field.response(values)
        assert response.normal
        rows, precision = response.normal
        move = (rows - self.rows) @ self.axes if self.axes.size else np.zeros(0)
        base = log_prior + response.constant + (prior.log_determinant - precision * move @ move) / 2
        parts = [prior.coefficients, prior.precisions, precision * np.append(1, move)]
        return np.append(base, np.concatenate(parts))

    def changes(self, coordinates: list[int], places: Floats) -> Floats:
        """From the origin to each of `places`, in only these coordinates. NaN where one fails."""
        points = np.tile(self.origin, (len(places), 1))
        points[:, coordinates] = places
        log_priors, values = self._field.constrain(points)
        found = np.full((len(points), len(self.level)), np.nan)
        for n, log_prior in enumerate(log_priors):
            self._on_step()
            with suppress(np.linalg.LinAlgError):
                found[n] = self._of(log_prior, {name: x[n] for name, x in values.items()})
        return found - self.level

    def groups(self) -> list[list[int]]:
        """Coordinates that interact. The best factor for all is a product over these groups."""
        size = len(self.origin)
        every, steps, pairs = (
            list(range(size)),
            np.eye(size) / 2,
            list(combinations(range(size), 2)),
        )
        moves = np.array([*steps, *(steps[a] + steps[b] for a, b in pairs)])
        singles, doubles = np.split(self.changes(every, self.origin + moves), [size])
        owners = np.arange(size)
        for (a, b), both in zip(pairs, doubles, strict=True):
            scale = np.abs([self.level, singles[a], singles[b]]).sum(axis=0)
            if not (np.abs(both - singles[a] - singles[b]) <= _ROUNDING * scale).all():
                owners[owners == owners[b]] = owners[a]
        return [np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)]


class FieldAscent:
    """All hyperparameters' factors have one natural parameter, which comes from the field."""

    def __init__(self, field: LatentField, on_step: Callable[[], None]) -> None:
        self._field, self._features, self._on_step = field, _Features(field, on_step), on_step
        self._groups = self._features.groups()
        self._grids = [
            Grid(partial(self._features.changes, own), np.zeros(len(own)), np.eye(len(own)) / 2)
            for own in self._groups
        ]

    def _expected(self, natural: Floats) -> tuple[Floats, float]:
        found, level = [grid.expected(natural) for grid in self._grids], self._features.level
        return level[1:] + sum(x[0] for x in found), level[0] + sum(x[1] for x in found)

    def _field_given(self, moments: Floats) -> tuple[Floats, float, tuple[Floats, FieldNormal]]:
        """The natural parameter that the best field sends; its part of the bound; and itself."""
        field, features, first = self._field, self._features, self._features.prior
        ends = np.cumsum([len(first.coefficients), len(first.precisions), 1])
        coefficients, precisions, (precision,), pull = np.split(moments, ends)
        prior = FieldPrior(field.pattern, coefficients, first.pinning, precisions, np.nan)
        normal = FieldNormal(prior, field.columns, np.full(field.rows, precision))
        mean = normal.solve(field.gather(precision * features.rows + features.axes @ pull))
        pattern, misfit = field.pattern, features.rows - field.etas(mean)
        effects, weights = np.split(mean, [pattern.size])
        forms = pattern.traces(pattern.outer_entries(effects[None]))
        at_mean = np.concatenate([forms, weights**2, [misfit @ misfit], 2 * misfit @ features.axes])
        of_rows = np.append(normal.row_variances.sum(), 0 * pull)
        spread = np.concatenate([normal.traces, normal.weight_variances, of_rows])
        # The spread's share of the expected log density cancels with part of the entropy.
        bound = -(float(moments @ at_mean) + normal.log_determinant) / 2
        return -(at_mean + spread) / 2, bound, (mean, normal)

    def _sweep(self, naturals: Arrays) -> Sweep:
        self._on_step()
        moments, of_factors = self._expected(naturals[""])
        natural, of_field, hidden = self._field_given(moments)
        after = Factors({"": natural}, {"": self._expected(natural)[0]})
        return Sweep(
            Factors(naturals, {"": moments}), after, np.array(of_factors + of_field), hidden
        )

    def run(self, most: int) -> Ascent:
        """The grids follow the factors. The trace is that on the last, as the others were rough."""
        natural, passes = self._field_given(self._features.level[1:])[0], 0
        least, length = tolerance(self._field.layout.size) / 10, _PASSES_TO_PLACE
        for _ in range(_MOST_GRIDS):
            found = ascend(self._sweep, {"": natural}, least, min(length, most - passes))
            natural, passes = found.last.before.naturals[""], passes + found.passes
            if passes >= most:
                break
            grids = [grid.fitted(natural) for grid in self._grids]
            if grids == self._grids and found.has_converged:
                return found._replace(passes=passes)
            self._grids, length = grids, most if grids == self._grids else _PASSES_TO_PLACE
        return found._replace(passes=passes, has_converged=False)

    def draw(self, optimum: Sweep, count: int, rng: np.random.Generator) -> dict[str, Floats]:
        field, (mean, normal) = self._field, optimum.hidden
        points = np.empty((count, field.layout.size))
        for group, grid in zip(self._groups, self._grids, strict=True):
            points[:, group] = grid.draw(optimum.before.naturals[""], count, rng)
        values, step = field.constrain(points)[1], max(1, _BATCH_NUMBERS // (field.size + 1))
        draws: dict[str, Floats] = {}
        for first in range(0, count, step):
            self._on_step()
            these = slice(first, first + step)
            noise = rng.standard_normal((len(points[these]), normal.noise_size))
            found = field.report(
                mean + normal.colour(noise), {k: x[these] for k, x in values.items()}
            )
            for name, x in found.items():
                draws.setdefault(name, np.empty((count, *x.shape[1:])))[these] = x
        return draws
