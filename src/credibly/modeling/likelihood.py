"""A model from priors and a log likelihood with one value per row."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from credibly.errors import InputError, listed
from credibly.modeling.arguments import as_numbers, check_function, checksum
from credibly.modeling.mapping import over_draws
from credibly.modeling.precision import upcast, warn_of_lost_precision
from credibly.modeling.priors import PriorModel
from credibly.modeling.protocols import Draws, Evaluation, Observations, Term
from credibly.modeling.supports import constrain_all
from credibly.modeling.tempering import raised

LogLikelihood = Callable[[dict[str, Any], dict[str, Any]], Any]


def _columns(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: as_numbers(f"data[{name!r}]", column) for name, column in data.items()}


def _count_rows(data: Mapping[str, Any]) -> int:
    for name, column in data.items():
        if column.ndim == 0:
            raise InputError(
                f"data[{name!r}] must have one entry per row. Let the function close over any "
                "constant."
            )
    lengths = {name: len(column) for name, column in data.items()}
    if len(set(lengths.values())) != 1:
        found = listed(f"{name!r} has {length}" for name, length in lengths.items()) or "none given"
        raise InputError(f"The arrays in data must have the same number of rows: {found}.")
    return next(iter(lengths.values()))


class RowModel(PriorModel):
    """Priors, and a user's function with one value for each row of the data."""

    power = 1.0
    _argument, _of_all_rows = "log_likelihood", ""

    def __init__(
        self, function: LogLikelihood, prior: Mapping[str, Any], data: Mapping[str, Any]
    ) -> None:
        check_function(function, self._argument)
        super().__init__(prior)
        if not (isinstance(data, Mapping) or hasattr(data, "columns")):
            raise InputError('data must be a dict of arrays, such as {"y": y}.')
        self._function, self._data = function, data
        columns = _columns(data)
        _count_rows(columns)
        warn_of_lost_precision(columns)

    def tempered(self, alpha: float) -> Self:
        """A copy whose likelihood is raised to the power `alpha`."""
        model = copy(self)
        model.power = raised(self.power, alpha)
        return model

    def with_data(self, data: Mapping[str, Any]) -> Self:
        model = copy(self)
        model._data = data
        return model

    @property
    def row_count(self) -> int:
        return _count_rows(_columns(self._data))

    def arrays(self) -> dict[str, Any]:
        return upcast(_columns(self._data))

    def checksum(self) -> int:
        return checksum(_columns(self._data))

    def _called(self, params: Mapping[str, Any], data: dict[str, Any]) -> Any:
        count, rows = _count_rows(data), self._function(dict(params), dict(data))
        if rows is None or np.shape(rows) != (count,):
            got = "None" if rows is None else f"shape {np.shape(rows)}"
            raise InputError(
                f"{self._argument} must return one value per row, shape ({count},), not {got}. "
                "Do not sum over rows, and look for a column of shape (n, 1) that broadcasts "
                f"against one of shape (n,).{self._of_all_rows}"
            )
        return rows


class LikelihoodModel(RowModel):
    """See `from_likelihood`."""

    def evaluate(self, position: jax.Array) -> Evaluation:
        (terms, params), data = self.evaluate_prior(position), self.arrays()
        rows = self.power * self._of_rows(params, data)
        return Evaluation([*terms, Term(self._argument, rows, data)], params)

    def columns(self) -> list[NDArray[Any]]:
        return [np.asarray(column) for column in _columns(self._data).values()]

    def evaluate_batch(self, position: jax.Array, batch: Sequence[Any]) -> jax.Array:
        params = constrain_all(self.layout, self._supports, position).values
        return self.power * self._of_rows(params, dict(zip(self._data, batch, strict=True)))

    def _of_rows(self, params: Mapping[str, Any], data: dict[str, Any]) -> jax.Array:
        return jnp.asarray(self._called(params, data))

    def observations(self) -> Observations:
        """Nothing says which column is the response, so all of a row's numbers stand for it."""
        total = 0.0
        for n, (_, column) in enumerate(sorted(_columns(self._data).items())):
            rows = np.nan_to_num(np.asarray(column, float).reshape(len(column), -1))
            total += rows @ np.sqrt(n + np.arange(1, rows.shape[1] + 1) / rows.shape[1])
        return Observations("a sum over all columns of data", np.asarray(total))

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        data = self.arrays()
        return over_draws(lambda params: self._of_rows(params, data)[rows], dict(draws))


def from_likelihood(
    log_likelihood: LogLikelihood, prior: Mapping[str, Any], data: Mapping[str, Any]
) -> LikelihoodModel:
    """A model from independent priors and a likelihood over rows.

    Args:
        log_likelihood: Takes `(params, data)` and returns one value per row, with `jax.numpy`.
        prior: A NumPyro distribution for each parameter. It gives the shape and the support.
        data: Arrays whose first axis is the row, or a DataFrame. They are read again at each fit.
    """
    return LikelihoodModel(log_likelihood, prior, data)
