"""Whether the model that `load` is given is the one whose fit the file holds."""

from pathlib import Path
from typing import Any

import numpy as np

from credibly.errors import InputError
from credibly.modeling.protocols import Density
from credibly.modeling.tempering import power_of
from credibly.modeling.tracing import variable_shapes
from credibly.results.result import Result


def _check_match(model: Any, result: Result, path: Path) -> None:
    if not isinstance(model, Density):
        raise InputError(
            f"model must come from a constructor such as from_numpyro, not {type(model).__name__}."
        )
    offered = variable_shapes(model)
    stored = {name: values.shape[2:] for name, values in result.draws.items()}
    differences = [
        f"{name!r} is {stored.get(name, 'absent')} in the file "
        f"and {offered.get(name, 'absent')} in the model"
        for name in stored | offered
        if stored.get(name) != offered.get(name)
    ]
    power = (result.recipe.description if result.recipe else result.record).get("power", 1.0)
    if result.recipe and not result.recipe.matches(getattr(model, "recipe", None)):
        differences.append("its family, its link, its graphs or its data differ")
    elif not np.isclose(power, power_of(model), atol=0):
        differences.append(f"it has another power or learning rate, {power:.8g}")
    elif result.recipe:
        calibration = result.recipe.description.get("calibration", {})
        if calibration.get("quantile") != getattr(model, "quantile", None):
            differences.append("it is of another quantile")
    if differences:
        raise InputError(
            f"{path} holds a fit of another model: {'; '.join(differences[:3])}. "
            "Pass the model that was fitted, or none."
        )


def matched(model: Any, result: Result, path: Path) -> Any:
    """`model`, under the priors and the coding of its first rows if the fit was updated."""
    _check_match(model, result, path)
    if not (result.recipe and "first_rows" in result.recipe.description):
        return model
    from credibly.modeling.formula.extension import restored  # pandas is slow to import

    return restored(result.recipe, model)
