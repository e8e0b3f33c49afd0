"""The design matrix of a formula, and an orthogonal basis for its columns."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from credibly.errors import InputError, listed
from credibly.modeling.formula.columns import Array, Labels, look_alikes
from credibly.modeling.formula.expressions import evaluate
from credibly.modeling.formula.syntax import Factor, Formula
from credibly.modeling.formula.table import Table

MOST_COLUMNS = 1_000
MAGNITUDES = (1e-100, 1e100)
"""The sizes of a column whose squares and ratios are safe in float64."""

_COLLINEAR = 1e-9
_ROUNDING = 8 * np.finfo(np.float64).eps

Values = Mapping[Factor, Array | Labels]
# The factors of a block of columns, each with the first level that gets a column (0 for numbers).
Block = dict[Factor, int]


@dataclass(frozen=True)
class Design:
    """One column per coefficient.

    Attributes:
        names: Of the coefficients.
        matrix: `(row, coefficient)`.
        baseline: Marks the columns that sum to one in every row: the intercept, or the levels
            of the factor that takes its place.
        cautions: What the user should be warned of.
    """

    names: list[str]
    matrix: Array
    baseline: NDArray[np.bool_]
    cautions: list[str]


@dataclass(frozen=True)
class Basis:
    """Orthogonal columns of mean square 1, with `matrix @ to_coefficients == columns`.

    `to_centred` gives instead the coefficients of the design with centred predictors.
    """

    columns: Array
    to_coefficients: Array
    to_centred: Array


def build_design(formula: Formula, table: Table) -> Design:
    factors = dict.fromkeys(factor for term in formula.terms for factor in term)
    values = {factor: evaluate(factor, table) for factor in factors}
    cautions = []
    for factor, value in values.items():
        if isinstance(value, Labels):
            if len(value.levels) == 1:
                raise _constant(factor.name, repr(value.levels[0]))
            cautions += look_alikes(factor.name, value)
    _check_size(formula, values)

    names: list[str] = []
    columns, baseline = [], []
    for block, is_baseline in _blocks(formula, values):
        for parts in product(*(_columns(f, values[f], first) for f, first in block.items())):
            if len(names) == MOST_COLUMNS:
                raise _too_wide(values)
            names.append(":".join(name for name, _ in parts) or "Intercept")
            with np.errstate(over="ignore", invalid="ignore"):
                columns.append(prod((x for _, x in parts), start=np.ones(len(table.frame))))
            baseline.append(is_baseline)
            check_magnitude(names[-1], columns[-1])
    return Design(names, np.stack(columns).T, np.array(baseline), cautions)


def check_names(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(
                f"The column {name!r} clashes with another parameter of that name. Rename the "
                "column, or wrap it in I()."
            )


def check_magnitude(name: str, column: Array) -> None:
    largest = np.abs(column).max()
    if largest != 0 and not MAGNITUDES[0] <= largest <= MAGNITUDES[1]:
        raise InputError(
            f"The largest value of {name!r} is {largest:.3g}, and the limits are "
            f"{MAGNITUDES[0]:g} and {MAGNITUDES[1]:g}. Change its units."
        )


def _check_size(formula: Formula, values: Values) -> None:
    """Refuse a term that alone is too wide, before anything is made of it."""
    for term in formula.terms:
        sizes = [len(v.levels) for factor in term if isinstance(v := values[factor], Labels)]
        if prod(sizes) > MOST_COLUMNS:
            raise _too_wide(values)


def _too_wide(values: Values) -> InputError:
    sizes = {f.name: len(v.levels) for f, v in values.items() if isinstance(v, Labels)}
    largest = [f" {n!r} has {k:,} levels." for n, k in Counter(sizes).most_common(1)]
    return InputError(
        f"The formula needs over {MOST_COLUMNS:,} coefficients, which is the limit."
        f"{''.join(largest)} Use fewer terms, or merge levels."
    )


def _blocks(formula: Formula, values: Values) -> Iterator[tuple[Block, bool]]:
    """Drop a factor's first level just where earlier terms already span it, as patsy does."""
    spanned: set[frozenset[Factor]] = set()
    for term in formula.terms:
        labelled = [factor for factor in term if isinstance(values[factor], Labels)]
        numeric = {factor: 0 for factor in term if factor not in labelled}
        blocks: list[Block] = []
        for size in range(len(labelled) + 1):
            for chosen in combinations(labelled, size):
                if (key := frozenset([*numeric, *chosen])) not in spanned:
                    spanned.add(key)
                    blocks.append(numeric | dict.fromkeys(chosen, 1))
        for factor in labelled:
            # A block without the factor and the same with its contrasts make one with all levels.
            for short in [block for block in blocks if factor not in block]:
                if (long := short | {factor: 1}) in blocks:
                    blocks[blocks.index(long)] = short | {factor: 0}
                    blocks.remove(short)
        for block in blocks:
            ordered = {factor: block[factor] for factor in term if factor in block}
            yield ordered, not numeric and not any(block.values())


def _columns(factor: Factor, value: Array | Labels, first: int) -> list[tuple[str, NDArray[Any]]]:
    if not isinstance(value, Labels):
        return [(factor.name, value)]
    levels = list(enumerate(value.levels))[first:]
    return [(f"{factor.name}[{level}]", value.codes == code) for code, level in levels]


def orthogonalise(design: Design) -> Basis:
    """The basis of a design, or an error that names its constant or collinear columns."""
    rows, size = design.matrix.shape
    if rows < size:
        raise InputError(
            f"The formula has {size} coefficients, and the data only {rows} complete rows. Use "
            "fewer terms or more rows, and leave out any column that labels each row."
        )
    means = design.matrix.mean(axis=0) * (design.baseline.any() & ~design.baseline)
    centred = design.matrix - means
    spreads = np.sqrt(np.mean(centred**2, axis=0))
    for j in np.flatnonzero(~design.baseline | (spreads == 0)):
        column = design.matrix[:, j]
        is_flat = np.ptp(column) <= _ROUNDING * abs(column[0])
        if is_flat and (design.baseline.any() or column[0] == 0):
            raise _constant(design.names[j], f"{column[0]:g}")
    q, r = linalg.qr(centred / spreads, mode="economic", overwrite_a=True, check_finite=False)
    r /= np.sqrt(rows)
    # Centring leaves the rounding error of a large mean behind, which is no information.
    noise = np.maximum.accumulate(_ROUNDING * np.abs(means) / spreads)
    for j in np.flatnonzero(np.abs(np.diag(r)) < _COLLINEAR + noise):
        weights = linalg.solve_triangular(r[:j, :j], r[:j, j])
        others = [repr(design.names[k]) for k in np.flatnonzero(np.abs(weights) > 1e-6)]
        raise InputError(
            f"{design.names[j]!r} is collinear with {listed(others) or 'the intercept'}, so the "
            "data cannot tell their effects apart. Take one of them out of the formula."
        )
    shift = np.outer(design.baseline, means)
    to_centred = linalg.solve_triangular(r, np.eye(size)) / spreads[:, None]
    return Basis(q * np.sqrt(rows), to_centred - shift @ to_centred, to_centred)


def _constant(name: str, value: str) -> InputError:
    return InputError(
        f"{name!r} is constant: it is {value} in every complete row, so the data say nothing of "
        "its effect. Take it out of the formula."
        + " In an interaction, merge the levels that never meet."
        * (":" in name)
    )
