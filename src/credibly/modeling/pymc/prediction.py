"""New observations of a PyMC model, drawn by PyMC's own generators."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from credibly.errors import InputError, unknown
from credibly.modeling.arguments import as_numbers
from credibly.modeling.protocols import Draws
from credibly.modeling.pymc.function import unnamed


def _as_data(variable: Any, value: Any) -> Any:
    what = f"new_data[{variable.name!r}]"
    array = np.asarray(as_numbers(what, value))
    if array.ndim != variable.ndim:
        raise InputError(f"{what} has {array.ndim} axes, and its pm.Data has {variable.ndim}.")
    if np.isnan(array).any():
        raise InputError(f"{what} holds a NaN. Drop that row, or fill it.")
    typed = array.astype(variable.dtype)
    if typed.dtype.kind != "f" and not np.array_equal(typed, array):
        raise InputError(f"{what} must be of {variable.dtype}, as its pm.Data is.")
    return typed


def _check_draws_still_hold(model: Any, free: Draws, data: Any, new: Any) -> None:
    """A free variable with an entry for each row of `data` was fitted to the old rows."""
    from pytensor.graph.traversal import ancestors
    from pytensor.tensor.shape import Shape, Shape_i

    if not data.ndim or np.array_equal(old := data.get_value(), new):
        return
    for rv in model.free_RVs:
        if len(old) not in np.shape(free[rv.name])[1:]:
            continue
        inputs = rv.owner.inputs
        lengths = [
            v for v in ancestors(inputs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)
        ]
        if data in ancestors(inputs, blockers=[*lengths, *model.basic_RVs]):
            raise InputError(
                f"The distribution of {rv.name!r} depends on {data.name!r}, and its draws are for "
                "the fitted values, so the prediction would ignore the new ones. Write it as a "
                f"pm.Deterministic of {data.name!r} and a free variable that does not depend on it."
            )


def _replacements(model: Any, free: Draws, new_data: Any) -> dict[Any, Any]:
    """What `pm.set_data` would change, so that the user's model stays as it is."""
    if not (isinstance(new_data, Mapping) or hasattr(new_data, "columns")):
        raise InputError('new_data must be a dict as for pm.set_data, such as {"x": x}.')
    if not (data := {variable.name: variable for variable in model.data_vars}):
        raise InputError(
            "The model has no pm.Data, so it can only predict its fitted rows. Wrap each predictor "
            "in pm.Data. For a Bambi model, write the formula for from_formula."
        )
    found = {}
    for name, value in new_data.items():
        if name not in data:
            raise unknown("pm.Data in new_data", name, data)
        found[data[name]] = array = _as_data(data[name], value)
        _check_draws_still_hold(model, free, data[name], array)
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), array.shape, strict=False):
            if dim is not None and found.setdefault(model.dim_lengths[dim], length) != length:
                raise InputError(
                    f"new_data gives the dimension {dim!r} two lengths, {length} and "
                    f"{found[model.dim_lengths[dim]]}. Give each pm.Data the same rows."
                )
    return {old: old.type.make_constant(np.asarray(new, old.dtype)) for old, new in found.items()}


def predicted(model: Any, free: Draws, new_data: Any, seed: int) -> dict[str, Any]:
    """Of each observed variable, for each draw of the `free` ones."""
    from pymc.pytensorf import compile as compile_graph
    from pytensor.graph import clone_replace

    natural = {rv: rv.type(rv.name) for rv in model.free_RVs}
    data = {} if new_data is None else _replacements(model, free, new_data)
    try:
        outputs = clone_replace(model.observed_RVs, natural | data)
        function = compile_graph(
            list(natural.values()), list(map(unnamed, outputs)), seed, on_unused_input="ignore"
        )
        found = [function(*draw) for draw in zip(*free.values(), strict=True)]
    except (ValueError, IndexError, AssertionError) as error:
        raise InputError(
            "The model fails on new_data. Give every pm.Data that has a value for each row, and "
            "tie the observed variable's length to them with dims= or shape=x.shape. PyTensor "
            f"says: {str(error).splitlines()[0]}"
        ) from error
    columns = map(np.stack, zip(*found, strict=True))
    return {rv.name: column for rv, column in zip(model.observed_RVs, columns, strict=True)}
