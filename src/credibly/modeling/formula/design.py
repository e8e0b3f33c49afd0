"""The design matrix of some terms."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array, Labels
from credibly.modeling.formula.syntax import Factor, Term

MOST_COLUMNS = 1_000
MOST_ENTRIES = 2_000_000_000  # 16 GB, of which a model holds several copies
MAGNITUDES = (1e-100, 1e100)
"""The sizes of a column whose squares and ratios are safe in float64."""

Evaluated = Mapping[Factor, Array | Labels]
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
    """

    names: list[str]
    matrix: Array
    baseline: NDArray[np.bool_]


def build_design(terms: Sequence[Term], values: Evaluated, rows: int) -> Design:
    """For terms that `count_columns` has passed."""
    names: list[str] = []
    columns, baseline = [], []
    for block, is_baseline in _blocks(terms, values):
        for parts in product(*(_columns(f, values[f], first) for f, first in block.items())):
            names.append(":".join(name for name, _ in parts) or "Intercept")
            with np.errstate(over="ignore", invalid="ignore"):
                columns.append(prod((x for _, x in parts), start=np.ones(rows)))
            baseline.append(is_baseline)
            check_magnitude(names[-1], columns[-1])
    return Design(names, np.stack(columns).T, np.array(baseline))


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


def count_columns(terms: Sequence[Term], values: Evaluated, rows: int) -> int:
    """Refuses too large a design before any of it is made. Of numbers, only the width is read."""
    for term in terms:  # first, as a term has a block for each subset of its labelled factors
        sizes = [len(v.levels) for factor in term if isinstance(v := values[factor], Labels)]
        if prod(sizes) > MOST_COLUMNS:
            raise _too_wide(values)
    count = 0
    for block, _ in _blocks(terms, values):
        count += prod(_width(values[factor]) - first for factor, first in block.items())
        if count > MOST_COLUMNS:
            raise _too_wide(values)
    if rows * count > MOST_ENTRIES:
        raise InputError(
            f"{rows:,} rows by {count:,} coefficients are too many: the limit of their product is "
            f"{MOST_ENTRIES:,}. Use fewer rows or terms, or write a factor with many levels as a "
            "group term, (1 | g)."
        )
    return count


def _width(value: Array | Labels) -> int:
    return len(value.levels) if isinstance(value, Labels) else prod(value.shape[1:])


def _too_wide(values: Evaluated) -> InputError:
    sizes = {f.name: len(v.levels) for f, v in values.items() if isinstance(v, Labels)}
    largest = [f" {n!r} has {k:,} levels." for n, k in Counter(sizes).most_common(1)]
    return InputError(
        f"The formula needs over {MOST_COLUMNS:,} coefficients, which is the limit."
        f"{''.join(largest)} Use fewer terms, merge levels, or write a factor with many levels "
        "as a group term, (1 | g)."
    )


def _blocks(terms: Sequence[Term], values: Evaluated) -> Iterator[tuple[Block, bool]]:
    """Drop a factor's first level just where earlier terms already span it, as patsy does."""
    spanned: set[frozenset[Factor]] = set()
    for term in terms:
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
        if value.ndim == 1:
            return [(factor.name, value)]
        return [(f"{factor.name}[{n}]", column) for n, column in enumerate(value.T, 1)]
    levels = list(enumerate(value.levels))[first:]
    return [(f"{factor.name}[{level}]", value.codes == code) for code, level in levels]


def constant_error(name: str, value: str) -> InputError:
    return InputError(
        f"{name!r} is constant: it is {value} in every complete row, so the data say nothing of "
        "its effect. Take it out of the formula."
        + " In an interaction, merge the levels that never meet."
        * (":" in name)
    )
