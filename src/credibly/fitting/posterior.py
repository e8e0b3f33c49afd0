"""The answer that `fit` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError, listed, unknown
from credibly.fitting.display import display
from credibly.fitting.summary import summarise
from credibly.modeling.protocols import Differentiable
from credibly.modeling.tracing import variable_shapes
from credibly.results import axes, storage
from credibly.results.datatree import to_datatree
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.verdict import Verdict

if TYPE_CHECKING:
    import pandas
    import xarray


class _Draws(Mapping[str, NDArray[Any]]):
    """Read-only views, so that the draws stay the ones that the verdict judged."""

    def __init__(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._arrays:
            raise KeyError(str(unknown("variable", name, self._arrays)))
        view = np.asarray(self._arrays[name]).view()
        view.flags.writeable = False
        return view

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<draws of {listed(f'{name} {a.shape}' for name, a in self._arrays.items())}>"


class Posterior:
    """Draws from a posterior, with a verdict on how far to trust them.

    Get one from `fit` or `load`, and print it for the summary table and the verdict.
    """

    def __init__(self, result: Result, verdict: Verdict, model: Any = None) -> None:
        self._result = replace(result, axes=axes.complete(result))
        self._verdict = verdict
        self._model = model

    @property
    def draws(self) -> Mapping[str, NDArray[Any]]:
        """Each variable as a read-only array `(chain, draw, ...)`, on its natural scale."""
        return _Draws(self._result.draws)

    @property
    def dims(self) -> Mapping[str, tuple[str, ...]]:
        """The names of each variable's axes, starting with `chain` and `draw`."""
        return axes.dims_of(self._result)

    @property
    def coords(self) -> Mapping[str, NDArray[Any]]:
        """The labels along each axis. They count from 0 where the model gives none."""
        return axes.coords_of(self._result)

    @property
    def verdict(self) -> Verdict:
        """How far to trust the computation, and why."""
        return self._verdict

    @property
    def method(self) -> str:
        """The name of the method that ran."""
        return self._result.method

    @property
    def log_evidence(self) -> float | None:
        """The method's estimate of log p(data), if it has one."""
        return self._result.log_evidence

    def summary(self) -> "pandas.DataFrame":
        """A row for each scalar entry: mean, sd, the central 95% interval, ESS and R-hat."""
        return summarise(Scalars(self._result))

    def to_datatree(self) -> "xarray.DataTree":
        """The draws and the sampler's statistics in ArviZ's layout, as a copy free to change."""
        return to_datatree(self._result).copy(deep=True)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a NetCDF file for `load` or ArviZ. A failed write leaves an old file whole."""
        storage.write(_as_path(path), self._result, self._verdict)

    def __repr__(self) -> str:
        return display(self._result, self._verdict)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | PathLike):
        raise InputError(f"Give the path of a file, such as 'post.nc', not {type(path).__name__}.")
    return Path(path).expanduser()


def _check_match(model: Any, result: Result, path: Path) -> None:
    if not isinstance(model, Differentiable):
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
    if differences:
        raise InputError(
            f"{path} holds a fit of another model: {'; '.join(differences[:3])}. "
            "Pass the model that was fitted, or none."
        )


def load(path: str | PathLike[str], model: Any = None) -> Posterior:
    """The posterior that `Posterior.save` wrote. Loading runs no code from the file.

    Args:
        path: The file.
        model: The model that was fitted, which a file does not hold. One whose variables have
            other names or shapes is refused.
    """
    path = _as_path(path)
    result, verdict = storage.read(path)
    if model is not None:
        _check_match(model, result, path)
    return Posterior(result, verdict, model)
