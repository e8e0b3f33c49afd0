"""Exponentially weighted aggregation under a sparsity prior (Dalalyan and Tsybakov 2012)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro import distributions as dist

from credibly.common.options import check_positive
from credibly.errors import InputError
from credibly.modeling.arguments import finite
from credibly.modeling.protocols import Axes, Draws, Evaluation, Layout, Observations, Term
from credibly.modeling.shrinkage import Array, Shrinkage
from credibly.modeling.tempering import raised
from credibly.models.columns import check_width, in_order, labels_of, table_of
from credibly.models.sparse_columns import Standardised, centre_and_spread

_FEWEST_ROWS, _MOST_WORK, _MOST_COLUMNS = 3, 1e10, 50_000
_LEAST_NOISE = 1e-5  # beside the sd of y; with less, the sampler's factorisation has no digits left
_LEAST_DF, _MOST_DF, _LEAST_TAU, _MOST_TAU = 1, 100, 1e-9, 100
_LEAST_TEMPERATURE = 0.5
_USUAL_COUNT = 12  # `docs/sparse-regression.md` gives the reason


def _response(y: Any, rows: int) -> Array:
    values = finite("y", y)
    if values.shape not in ((rows,), (rows, 1)):
        raise InputError(
            f"y must have one number for each of the {rows:,} rows of x, not the shape "
            f"{values.shape}."
        )
    if rows < _FEWEST_ROWS:
        raise InputError(f"A regression needs at least {_FEWEST_ROWS} rows, and x has {rows}.")
    return values.ravel()


def _check_size(rows: int, columns: int) -> None:
    if columns > _MOST_COLUMNS or min(rows, columns) ** 2 * columns > _MOST_WORK:
        raise InputError(
            f"x has {rows:,} rows of {columns:,} columns. The limits are {_MOST_COLUMNS:,} "
            f"columns, and {_MOST_WORK:.0e} for columns × min(rows, columns)². Screen the columns."
        )


def _at_most_square(x: Array, y: Array) -> tuple[Array, Array, float]:
    """With the same sums of squares, but for the one that comes back apart."""
    if len(x) <= x.shape[1]:
        return np.asfortranarray(x), y, 0.0
    root: Any = np.linalg.qr(np.column_stack([x, y]), mode="r")
    return np.asfortranarray(root[:-1, :-1]), root[:-1, -1].copy(), float(root[-1, -1] ** 2)


class SparseRegression:
    """See `sparse_regression`. Its positions are in units of each column's sd."""

    has_rows = True

    def __init__(
        self, x: Any, y: Any, sigma: float | None, temperature: float, tau: float | None, df: float
    ) -> None:
        self._x, self._labels = table_of("x", x), labels_of(x)
        self._y = _response(y, rows := len(self._x))
        _check_size(*self._x.shape)
        self._columns = Standardised(self._x)
        self._centre, self._unit = map(float, centre_and_spread(self._y))
        if not self._unit:
            raise InputError(f"y is {self._y[0]:g} in every row. Give rows in which it varies.")
        if sigma is not None and not _LEAST_NOISE <= sigma / self._unit <= 1 / _LEAST_NOISE:
            raise InputError(
                f"sigma is {sigma:g}, and the sd of y is {self._unit:g}. Give one within a factor "
                f"of {1 / _LEAST_NOISE:,.0f} of that, or leave it out."
            )
        if not _LEAST_TEMPERATURE <= temperature <= rows:
            raise InputError(
                f"temperature, or 2 / alpha, must be from {_LEAST_TEMPERATURE:g} to the number of "
                f"rows, {rows:,}, not {temperature:g}."
            )
        self._sigma, self.power = sigma, 2 / temperature
        count, root = self._columns.x.shape[1], np.sqrt(self.power)
        standard = (self._y - self._centre) / self._unit
        square, response, self._rest = _at_most_square(root * self._columns.x, root * standard)
        weight = self.power * rows
        self._floor = rows * _LEAST_NOISE**2
        self.shrinkage = Shrinkage(
            square,
            response,
            rest=self._rest + self._floor,
            weight=weight,
            df=df,
            tau=tau or (_USUAL_COUNT / count) ** (1 / df) / np.sqrt(rows),
            sigma=sigma and sigma / self._unit,
        )
        self.layout = Layout({"beta": (count,), "Intercept": ()} | ({} if sigma else {"sigma": ()}))
        self.axes = Axes({"beta": ["feature"]}, {"feature": self._labels} if self._labels else {})

    def tempered(self, alpha: float) -> "SparseRegression":
        """A copy whose likelihood is raised to the power `alpha`."""
        temperature, problem = 2 / raised(self.power, alpha), self.shrinkage
        model = SparseRegression(
            self._x, self._y, self._sigma, temperature, problem.tau, problem.df
        )
        model._labels, model.axes = self._labels, self.axes
        return model

    def centre(self) -> Array:
        return np.zeros(self.layout.size)

    def log_jacobian(self, position: jax.Array) -> Any:
        return self.layout.split(position).get("sigma", 0.0)

    def evaluate(self, position: jax.Array) -> Evaluation:
        parts, problem, columns = self.layout.split(position), self.shrinkage, self._columns
        theta, level = parts["beta"], parts["Intercept"]
        sigma: Any = problem.sigma or jnp.exp(parts["sigma"])
        beta = self._unit * columns.factors * theta[columns.sources]
        intercept = self._centre + self._unit * level - beta @ columns.centre
        values = {"Intercept": intercept, "beta": beta}
        squares = jnp.sum((problem.y - jnp.dot(problem.x, theta)) ** 2) + self._rest
        squares += problem.weight * level**2
        log_unit = jnp.log(sigma * self._unit * np.sqrt(2 * np.pi))
        prior = dist.StudentT(problem.df, 0.0, sigma * problem.tau / np.sqrt(problem.df))
        terms = [
            Term("y", -squares / (2 * sigma**2) - problem.weight * log_unit),
            Term("beta", prior.log_prob(theta)),
        ]
        if "sigma" in parts:
            values["sigma"] = self._unit * sigma
            of_variance = dist.InverseGamma(0.5, self._floor / 2).log_prob(sigma**2)
            terms.append(Term("sigma", of_variance + jnp.log(2 * sigma**2)))
        return Evaluation(terms, values)

    def _noise(self, draws: Draws) -> Any:
        return self._sigma or draws["sigma"][:, None]

    def _new_rows(self, new_data: Any) -> Array:
        table = table_of("The new x", in_order(new_data, self._labels))
        if np.ndim(new_data) == 1 and self._x.shape[1] > 1:  # one row
            table = table.T
        check_width(table.shape[1], self._x.shape[1])
        return table

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Array:
        means = _means(draws, self._x if new_data is None else self._new_rows(new_data))
        return means if mean else rng.normal(means, self._noise(draws))

    def observations(self) -> Observations:
        return Observations("y", self._y, is_discrete=False)

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> Array:
        noise = self._noise(draws)
        misses = (self._y[rows] - _means(draws, self._x[rows])) / noise
        return -(misses**2) / 2 - np.log(noise * np.sqrt(2 * np.pi))

    def replicate(
        self, draws: Draws, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        means = _means(draws, self._x[rows])
        return means, rng.normal(means, self._noise(draws))


def _means(draws: Draws, x: Array) -> Array:
    return draws["Intercept"][:, None] + draws["beta"] @ x.T


def sparse_regression(
    x: Any,
    y: Any,
    *,
    sigma: float | None = None,
    temperature: float = 2.0,
    tau: float | None = None,
    df: float = 1.0,
) -> SparseRegression:
    """A linear regression in which few predictors matter. They may outnumber the rows.

    Coefficients get the weight exp(-sum of squares / (temperature * sigma²)) times their prior.
    The parameters are `Intercept`, `beta`, and `sigma` unless it is given.

    Args:
        x: An array `(row, column)` or a DataFrame, in any units. It is read now.
        y: One number for each row.
        sigma: The sd of the noise, if it is known.
        temperature: 2 gives the Bayes posterior. The paper's oracle inequality needs 4.
        tau: The prior's scale, as a share of `sigma` for each sd of a column. By default it is
            such that about 8 coefficients exceed their standard error.
        df: The prior of a coefficient is (tau² + beta²) ** (-(df + 1) / 2). The paper has 3.
    """
    for name, value in (("sigma", sigma), ("tau", tau)):
        if value is not None:
            check_positive(name, value)
    check_positive("temperature", temperature)
    check_positive("df", df)
    if tau is not None and not _LEAST_TAU <= tau <= _MOST_TAU:
        raise InputError(f"tau must be from {_LEAST_TAU:g} to {_MOST_TAU:g}, not {tau!r}.")
    if not _LEAST_DF <= df <= _MOST_DF:
        raise InputError(f"df must be from {_LEAST_DF} to {_MOST_DF}, not {df!r}.")
    return SparseRegression(
        x, y, sigma and float(sigma), float(temperature), tau and float(tau), float(df)
    )
