"""A model with more rows than it was built with. Its own data are left as they are."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError, listed, unknown
from credibly.modeling.arguments import as_numbers
from credibly.modeling.likelihood import RowModel
from credibly.modeling.numpyro_model import NumPyroModel
from credibly.modeling.precision import upcast

Positions = NDArray[np.float64]


class Growth(NamedTuple):
    """A model before and after it gained rows.

    Attributes:
        before: The old posterior over the coordinates of `after`; `None` if they are unrelated.
        carry: From draws of the old model's positions, on the last axis, to those of `before`.
    """

    before: Any
    after: Any
    carry: Callable[[Positions, np.random.Generator], Positions] = lambda positions, _: positions


def _stacked(name: str, old: Any, new: Any) -> NDArray[Any]:
    old, new = np.asarray(upcast(old)), np.asarray(as_numbers(f"new_rows[{name!r}]", new))
    if new.ndim != old.ndim or new.shape[1:] != old.shape[1:]:
        raise InputError(
            f"new_rows[{name!r}] has shape {new.shape}, and the fitted rows {old.shape}. Give an "
            "array whose first axis is the row, even for one row."
        )
    if not len(new):
        raise InputError(f"new_rows[{name!r}] has no rows. Give at least one.")
    if old.dtype == bool:  # as numbers, `~` would negate the old rows' bits
        if not np.isin(new, (0, 1)).all():
            raise InputError(f"new_rows[{name!r}] must be true or false, as the fitted rows are.")
        new = new.astype(bool)
    is_whole = (
        old.dtype.kind in "iu" and np.array_equal(new, np.round(new)) and np.isfinite(new).all()
    )
    return np.concatenate([old, new.astype(np.int64) if is_whole else new])  # an index stays one


def _check_lengths(old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Arrays that were of one length must stay so."""
    for length in {len(rows) for rows in old.values()}:
        gains = {name: len(new[name]) - length for name in old if len(old[name]) == length}
        if len(set(gains.values())) > 1:
            raise InputError(
                "The arrays in new_rows must have the same number of rows: "
                f"{listed(f'{name!r} has {gain}' for name, gain in gains.items())}."
            )


def _of_likelihood(model: RowModel, new_rows: Any) -> Growth:
    old = dict(model._data.items())
    for name in (name for name in new_rows if name not in old):
        raise unknown("column in new_rows", name, old)
    if missing := [repr(name) for name in old if name not in new_rows]:
        raise InputError(f"new_rows lacks {listed(missing)}. Give every column of the fitted data.")
    data = {name: _stacked(name, rows, new_rows[name]) for name, rows in old.items()}
    _check_lengths(old, data)
    return Growth(model, model.with_data(data))


def _of_numpyro(model: NumPyroModel, new_rows: Any) -> Growth:
    bound, keywords = model.arguments()
    given = {k: v for k, v in bound.arguments.items() if v is not keywords} | keywords
    grown, counts = {}, {}
    for name, rows in new_rows.items():
        if name not in given:
            raise unknown("argument in new_rows", name, given)
        if isinstance(given[name], int | np.integer) and isinstance(rows, int | np.integer):
            counts[name] = rows
        elif hasattr(given[name], "columns") or not np.ndim(given[name]):
            raise InputError(
                f"The argument {name!r} is no array, so it cannot take more rows. Pass the model "
                "its columns as arrays, each an argument."
            )
        else:
            grown[name] = _stacked(name, given[name], rows)
    _check_lengths({name: given[name] for name in grown}, grown)
    for name, value in (grown | counts).items():
        (keywords if name in keywords else bound.arguments)[name] = value
    advice = (
        "Give the new rows of every argument that has a value for each row, and the new total of "
        "any that counts rows or groups."
    )
    try:
        after = type(model)(model._fn, bound.args, bound.kwargs)
        has_grown = row_count(after) > row_count(model)
    except (TypeError, ValueError, IndexError) as error:
        raise InputError(f"The model fails with new_rows. {advice} It says: {error}") from error
    if not (has_grown or (grown and model._has_factors)):
        raise InputError(f"new_rows add no observation. {advice}")
    after.power = model.power
    return Growth(
        model if [*after.layout.shapes.items()] == [*model.layout.shapes.items()] else None, after
    )


def row_count(model: Any) -> int:
    """Of the observations that `model` explains."""
    if isinstance(model, RowModel):
        return model.row_count
    return len(model.observations().values) if getattr(model, "has_rows", True) else 0


def appended(model: Any, new_rows: Any) -> Growth:
    if hasattr(model, "specification"):
        from credibly.modeling.formula.extension import extended  # pandas is slow to import

        return extended(model, new_rows)
    if not isinstance(model, RowModel | NumPyroModel):
        raise InputError(
            "Only a model from from_formula, from_likelihood, from_loss or from_numpyro has rows "
            "to add to. Build this one again with all the data, and fit that."
        )
    if not (isinstance(new_rows, Mapping) or hasattr(new_rows, "columns")):
        raise InputError('new_rows must be a dict of arrays, such as {"y": y}, or a DataFrame.')
    if isinstance(model, RowModel):
        return _of_likelihood(model, new_rows)
    return _of_numpyro(model, new_rows)
