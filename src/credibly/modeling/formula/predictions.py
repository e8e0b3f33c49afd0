"""From draws of a regression's parameters to its response, in NumPy."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.errors import CrediblyWarning, InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.encoding import Grouping, Rows
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.families.base import Family, Given
from credibly.modeling.formula.families.binomial import read_trials, trials_of
from credibly.modeling.formula.families.levels import Categorical, Choice, Ordinal
from credibly.modeling.formula.prior_densities import correlation_matrices
from credibly.modeling.formula.specification import Specification
from credibly.modeling.formula.syntax import columns_of
from credibly.modeling.formula.table import Table, as_table
from credibly.modeling.protocols import Draws

_CHUNK_NUMBERS = 2_000_000
MOST_NUMBERS = 1_000_000_000


@dataclass(frozen=True)
class Predictions:
    """Of some rows, under `draws` that have an effect for each of their groups."""

    family: Family
    rows: Rows
    known: dict[str, Array]
    draws: Draws

    @property
    def _shape(self) -> tuple[int, ...]:
        """Of one parameter's draws."""
        count, family = len(next(iter(self.draws.values()))), self.family
        return (count, len(family.levels) - 1) if isinstance(family, Categorical) else (count,)

    def eta(self, chosen: Any) -> Array:
        """As `(draw, row)`, or for a categorical response `(draw, row, level)`."""
        design, zeros = self.rows.design, np.zeros(self._shape)
        is_ordinal = isinstance(self.family, Ordinal)
        columns = [zeros] * is_ordinal + [self.draws[name] for name in design.names[is_ordinal:]]
        eta = np.stack(columns, axis=-1) @ design.matrix[chosen].T + self.rows.offset[chosen]
        for grouping in self.rows.groupings:
            for name, column in zip(grouping.names, grouping.design.matrix[chosen].T, strict=True):
                eta += np.moveaxis(self.draws[name][:, grouping.index[chosen]], 1, -1) * column
        for term in self.rows.terms:
            eta += term.rows(chosen).shares(self.draws[term.structure.name])
        return np.moveaxis(eta, -1, 1)

    def given(self, chosen: Any) -> Given:
        own = {name: self.draws[name][:, None] for name in self.family.own(centred=True)}
        if isinstance(self.family, Ordinal):
            own["cutpoints"] = self.draws["cutpoints"]
        return own | {name: column[chosen] for name, column in self.known.items()}

    def chunks(self, rows: int) -> Iterator[slice]:
        size = max(1, _CHUNK_NUMBERS // (self._shape[0] * _width(self.family)))
        return (slice(start, start + size) for start in range(0, rows, size))

    def response(self, chosen: Any, rng: np.random.Generator | None) -> NDArray[Any]:
        """A draw of it, or without `rng` its mean; NaN where the link allows no mean."""
        family, eta, given = self.family, self.eta(chosen), self.given(chosen)
        impossible = (eta <= 0) & (family.links[0] == "log" != family.link.name)
        eta[impossible] = 1
        with np.errstate(all="ignore"):
            values = family.mean(eta, given) if rng is None else family.draw(rng, eta, given)
        return np.where(impossible, np.nan, values) if impossible.any() else values


def _width(family: Family) -> int:
    """The numbers in one row's mean."""
    return len(family.levels) if isinstance(family, Choice) else 1


def read_new_rows(specification: Specification, new_data: Any) -> Table:
    """Refuses a missing value, as dropping its row would shift the others."""
    formula, table = specification.formula, as_table(new_data)
    names = list(dict.fromkeys([*formula.predictors, *columns_of(trials_of(formula.response))]))
    if not names and len(table.frame):
        return table
    regions = columns_of(call.inputs[0] for call in formula.calls if call.graph is not None)
    for name in columns_of(factor for group in formula.groups for factor in group.by) + regions:
        try:
            table.locate(name)
        except InputError as error:
            new = "" if name in regions else " For a new group, give any new label."
            raise InputError(
                f"{error}{new} For an average one, say groups=False or --no-groups."
            ) from None
    complete, cautions = table.complete(names)
    if len(complete.frame) < len(table.frame):
        where = cautions[0].replace("Dropped", "Cannot predict", 1)
        raise InputError(f"{where} Fill the values in, or take those rows out.")
    return complete


def for_new_rows(
    specification: Specification, table: Table, draws: Draws, rng: np.random.Generator
) -> Predictions:
    values = Values(table, specification.memory)
    rows, extended = specification.encode(values), dict(draws)
    for caution in dict.fromkeys(rows.cautions):
        if caution not in specification.cautions:  # a new group that looks like a known one
            warnings.warn(caution, CrediblyWarning, stacklevel=5)
    for grouping in rows.groupings:
        extended |= _with_new_groups(grouping, draws, rng)
    for term in (term for term in rows.terms if len(term.new)):
        fitted = draws[name := term.structure.name]
        _check_size(len(fitted) * len(term.new))
        extended[name] = np.hstack([fitted, term.structure.extend(term.new, draws, rng)])
    known = read_trials(specification.formula.response, values)
    return Predictions(specification.family, rows, known, extended)


def _with_new_groups(grouping: Grouping, draws: Draws, rng: np.random.Generator) -> Draws:
    """A group that the fit never saw gets effects from the distribution of groups."""
    new = len(grouping.levels) - draws[grouping.names[0]].shape[1]
    if not new:
        return {}
    sds = np.stack([draws[name] for name in grouping.sd_names], axis=-1)
    _check_size(sds.size * new)
    variances, axes = np.linalg.eigh(correlation_matrices(grouping, draws))
    normals = np.sqrt(np.maximum(variances, 0))[..., None] * rng.normal(size=(*sds.shape, new))
    effects = np.moveaxis(sds[..., None] * (axes @ normals), (-2, -1), (0, 2))
    pairs = zip(grouping.names, effects, strict=True)
    return {name: np.concatenate([draws[name], more], axis=1) for name, more in pairs}


def _check_size(numbers: int) -> None:
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"The predictions would take {numbers * 8 / 1e9:,.0f} GB, and the limit is "
            f"{MOST_NUMBERS * 8 / 1e9:.0f} GB. Predict fewer rows at a time."
        )


def responses(
    predictions: Predictions, table: Table, rng: np.random.Generator | None
) -> Iterator[NDArray[Any]]:
    """Of consecutive chunks of rows. A level is its place among the levels."""
    for chunk in predictions.chunks(len(table.frame)):
        values = predictions.response(chunk, rng)
        if (broken := ~np.isfinite(values).all(axis=(0, *range(2, values.ndim)))).any():
            raise InputError(
                f"The fit gives {predictions.family.name!r} no possible mean in "
                f"{table.row(chunk.start + int(broken.argmax()))}, which lies far from the fitted "
                "rows or in a new group. Check its values, or fit with the family's default link."
            )
        yield values


def predict(
    specification: Specification, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator
) -> NDArray[Any]:
    table = specification.table if new_data is None else read_new_rows(specification, new_data)
    family, count = specification.family, len(next(iter(draws.values())))
    _check_size(len(table.frame) * count * (_width(family) if mean else 1))
    predictions = for_new_rows(specification, table, draws, rng)
    values = np.concatenate(list(responses(predictions, table, None if mean else rng)), axis=1)
    return family.labelled(values) if isinstance(family, Choice) and not mean else values
