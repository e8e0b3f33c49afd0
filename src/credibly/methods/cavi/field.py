"""Coordinate ascent for a latent field with a normal response.

One normal factor holds all coefficients and effects. The joint log density is linear in some
*features* of the hyperparameters, so that factor needs only their expectations. The hyperparameters
get factors of free form, under the priors that they have.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np
from scipy import linalg

from credibly.methods.cavi.ascent import Arrays, Ascent, Factors, Sweep, ascend, tolerance
from credibly.methods.cavi.quadrature import Grid
from credibly.methods.numerics import Floats
from credibly.modeling.latent.field import LatentField
from credibly.modeling.latent.normal import FieldNormal, FieldPrior

_MOST_GRIDS, _PASSES_TO_PLACE = 60, 12
_ROUNDING = 1e-11
_BATCH_NUMBERS = 2_000_000


class _Features:
    """The prior's coefficients and precisions, the rows' precision, and that times the move of the
    rows' means, as coefficients that have no normal prior shift them."""

    def __init__(self, field: LatentField) -> None:
        # No special point, at which a correlation of 0 might hide an interaction.
        self._field, self.origin = field, np.sin(np.arange(1, field.layout.size + 1)) / 10
        self.given = field.given(self.origin)
        self.rows = self._rows_at(self.origin)
        moves = [self._rows_at(point) - self.rows for point in self.origin + self._steps]
        moves = [move / np.linalg.norm(move) for move in moves if move.any()]
        self.axes = linalg.orth(np.transpose(moves)) if moves else np.zeros((field.rows, 0))
        self.base, self.level = self._at(self.origin)

    @property
    def _steps(self) -> Floats:
        return np.eye(len(self.origin))

    def _rows_at(self, point: Floats) -> Floats:
        normal = self._field.given(point).response.normal
        assert normal
        return normal[0]

    def _at(self, point: Floats) -> tuple[float, Floats]:
        given = self._field.given(point)
        assert given.response.normal
        (rows, precision), prior = given.response.normal, given.prior
        move = (rows - self.rows) @ self.axes
        base = given.log_prior + given.response.constant + prior.log_determinant / 2
        features = [prior.coefficients, prior.precisions, precision * np.append(1, move)]
        return base - precision * (move @ move) / 2, np.concatenate(features)

    def changes(self, coordinates: list[int], values: Floats) -> tuple[float, Floats]:
        """From the origin, as only these coordinates leave it."""
        point = self.origin.copy()
        point[coordinates] = values
        try:
            base, features = self._at(point)
        except np.linalg.LinAlgError:
            return -np.inf, self.level
        return base - self.base, features - self.level

    def groups(self) -> list[list[int]]:
        """Coordinates that interact. The best factor for all is a product over these groups."""

        def change(*moved: int) -> Floats:
            return np.append(*self.changes([*moved], self.origin[[*moved]] + 0.5))

        singles, owners = list(map(change, range(len(self.origin)))), np.arange(len(self.origin))
        scale = np.abs(np.append(self.base, self.level))
        for a, b in combinations(range(len(owners)), 2):
            if owners[a] != owners[b]:
                excess = np.abs(change(a, b) - singles[a] - singles[b])
                if not (excess <= _ROUNDING * (scale + abs(singles[a]) + abs(singles[b]))).all():
                    owners[owners == owners[b]] = owners[a]
        return [np.flatnonzero(owners == owner).tolist() for owner in np.unique(owners)]


class FieldAscent:
    """All hyperparameters' factors have one natural parameter, which comes from the field."""

    def __init__(self, field: LatentField, on_step: Callable[[], None]) -> None:
        self._field, self._features, self._on_step = field, _Features(field), on_step
        self._groups = self._features.groups()
        self._grids = [self._first_grid(group) for group in self._groups]

    def _first_grid(self, group: list[int]) -> Grid:
        def terms(values: Floats) -> tuple[float, Floats]:
            self._on_step()
            return self._features.changes(group, values)

        return Grid(terms, np.zeros(len(group)), np.eye(len(group)) / 2)

    def _expected(self, natural: Floats) -> tuple[Floats, float]:
        found = [grid.expected(natural) for grid in self._grids]
        moments = self._features.level + sum(pair[0] for pair in found)
        return moments, self._features.base + sum(pair[1] for pair in found)

    def _field_given(self, moments: Floats) -> tuple[Floats, float, tuple[Floats, FieldNormal]]:
        """The natural parameter that the best field sends; its part of the bound; and itself."""
        field, features, first = self._field, self._features, self._features.given.prior
        ends = np.cumsum([len(first.coefficients), len(first.precisions), 1])
        coefficients, precisions, (precision,), pull = np.split(moments, ends)
        prior = FieldPrior(field.pattern, coefficients, first.pinning, precisions, np.nan)
        normal = FieldNormal(prior, field.columns, np.full(field.rows, precision))
        mean = normal.solve(field.gather(precision * features.rows + features.axes @ pull))
        pattern, misfit = field.pattern, features.rows - field.etas(mean)
        effects, weights = np.split(mean, [pattern.size])
        forms = (
            pattern.outer_entries(effects[None]) * pattern.multiplicities @ pattern.from_matrices
        )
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
        natural, passes = self._field_given(self._features.level)[0], 0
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
