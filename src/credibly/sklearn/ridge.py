"""A generalised linear model whose slopes share one normal prior, of a learned width.

That prior keeps the posterior proper for constant, collinear and wide features, which a formula
refuses. The slopes of a position are standard normal given the widths: exactly so for a gaussian
response, and nearly for the others. So there is no funnel, however much or little the data say.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray
from numpyro import distributions as dist

from credibly.errors import InputError
from credibly.modeling.formula.columns import Array
from credibly.modeling.formula.families.base import Given
from credibly.modeling.formula.families.operations import JAX
from credibly.modeling.protocols import Axes, Draws, Evaluation, Layout, Observations, Term
from credibly.modeling.supports import constrain
from credibly.models.columns import check_width, in_order, table_of
from credibly.models.sparse_columns import centre_and_spread
from credibly.sklearn.pilot import without_outliers
from credibly.sklearn.response import SLOPES_SD, WIDTH, Baseline, Response, baseline_of, scales_of

_LEAST_NOISE = 1e-6  # beside the spread of y, or an exact fit would leave no posterior
_FEWEST_PADDED_ROWS = 256
_MOST_COEFFICIENTS, _MOST_CLASSES, _MOST_WORK = 20_000, 50, 1e12


def _padded(rows: int) -> int:
    """At most an eighth more, so that the folds of a cross-validation share one program."""
    step = 2 ** max(rows.bit_length() - 4, 0)
    return max(-(-rows // step) * step, _FEWEST_PADDED_ROWS)


def _least_noise(response: Response, sd: float) -> float:
    """One wild value can raise the sd without limit, and must not raise a student's noise."""
    if response.title != "student":
        return _LEAST_NOISE * sd
    distances = np.abs(response.y - np.median(response.y))
    return _LEAST_NOISE * float(np.quantile(distances[distances > 0], 0.5, method="lower"))


def _check_size(rows: int, columns: int, classes: int) -> None:
    if classes > _MOST_CLASSES:
        raise InputError(
            f"y has {classes:,} classes, and the limit is {_MOST_CLASSES}. Merge some."
        )
    slopes = columns * max(classes - 1, 1)
    if slopes > _MOST_COEFFICIENTS or rows * columns * min(rows, columns) > _MOST_WORK:
        raise InputError(
            f"X has {rows:,} rows of {columns:,} features, for {slopes:,} slopes. The limits are "
            f"{_MOST_COEFFICIENTS:,} slopes, and {_MOST_WORK:.0e} for rows × features × the lesser "
            "of the two. Select features first."
        )


class Ridge:
    """Its variables are `Intercept`, `beta`, and the positive parameters that are learned.

    With classes, the first two have a last axis: each later class against the first.
    """

    has_rows = True

    def __init__(self, x: Array, response: Response, priors: Any, labels: list[str] | None) -> None:
        _check_size(len(x), x.shape[1], len(response.classes))
        self._x, self._labels, self.response = x, labels, response
        self._base = base = baseline_of(response)
        self._learned, self._fixed = scales_of(response.family, base.spread, priors)
        self._least_noise = _least_noise(response, base.spread)
        self._centre, spreads = centre_and_spread(x)
        self._factors = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
        left, self._sizes, self._axes = np.linalg.svd(self._standard(), full_matrices=False)
        if response.title == "student":
            self._base = base = self._robust_baseline(left)
        self._seen = left.T @ base.residuals
        self._unseen = float(np.sum((base.residuals - left @ self._seen) ** 2))
        count = len(base.mixing)
        shapes = {"Intercept": (count,), "beta": (x.shape[1], count)}
        self.layout = Layout(shapes | dict.fromkeys(self._learned, ()))
        dims: dict[str, list[str | None]] = {"Intercept": [], "beta": ["feature"]}
        coords = {"feature": labels} if labels else {}
        if response.classes:
            dims = {name: [*axes, "class"] for name, axes in dims.items()}
            coords["class"] = list(response.classes[1:])
        self.axes = Axes(dims, coords)

    def _robust_baseline(self, left: Array) -> Baseline:
        """Also starts the scales at the size of the bulk of y, which may be far under its sd."""
        y, noise = without_outliers(self.response.y, left)
        for name, size in (("sigma", noise), (SLOPES_SD, float(y.std()))):
            if name in self._learned:
                typical = max(size, self._least_noise)
                self._learned[name] = self._learned[name]._replace(typical=typical)
        return self._base._replace(level=y.mean(keepdims=True), residuals=(y - y.mean())[:, None])

    def _information(self, scales: dict[str, Any]) -> Any:
        if "sigma" not in scales:
            return self._base.information
        share = (scales["nu"] + 1) / (scales["nu"] + 3) if "nu" in scales else 1
        return share * scales["sigma"] ** -2

    def _standard(self) -> Array:
        return (self._x - self._centre) * self._factors

    def centre(self) -> Array:
        return np.zeros(self.layout.size)

    def _sheared(self, ratio: Any, rest: Any) -> dict[str, Any]:
        """The logs of both scales of a gaussian response, by a change that keeps volumes.

        With few rows, either scale alone can explain them, and their posterior is bent like an L.
        It is straight in their ratio, and in `sigma` over its estimate at that ratio.
        """
        left = jnp.sum(self._seen[:, 0] ** 2 / (1 + jnp.exp(2 * ratio) * self._sizes**2))
        share = (left + self._unseen) / (len(self._x) * self._base.spread**2)
        noise = rest + jnp.log(share + _LEAST_NOISE**2) / 2
        return {SLOPES_SD: ratio + noise, "sigma": noise}

    def _scales(self, parts: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """With the log of their Jacobian."""
        logged = [
            k for k, v in self._learned.items() if not hasattr(v.prior.support, "upper_bound")
        ]
        if self.response.title == "gaussian" and len(logged) == 2:
            parts = self._sheared(parts[SLOPES_SD], parts["sigma"])
        values, log_jacobian = dict[str, Any](self._fixed), 0.0
        for name, (prior, typical, _) in self._learned.items():
            free = parts[name] + np.log(typical) * (name in logged)
            values[name], part = constrain(name, prior.support, free)
            log_jacobian += part
        return values, log_jacobian

    def _parameters(self, position: jax.Array) -> tuple[Any, Any, Any, dict[str, Any], Any]:
        """The intercepts, the slopes, those along `_axes`, the scales, and the log Jacobian."""
        parts, base, sizes = self.layout.split(position), self._base, self._sizes[:, None]
        scales, log_jacobian = self._scales(parts)
        information, width = self._information(scales), scales[SLOPES_SD]
        sds = (width**-2 + information * sizes**2) ** -0.5
        free = jnp.dot(self._axes, parts["beta"])
        along = sds**2 * information * sizes * self._seen + sds * free
        slopes = jnp.dot(self._axes.T, along)
        if outside := len(slopes) - len(along):  # directions in which no row varies
            slopes += width * (parts["beta"] - jnp.dot(self._axes.T, free))
        level_sd = ((WIDTH * base.spread) ** -2 + information * float(len(self._x))) ** -0.5
        log_sds = jnp.log(sds).sum() + outside * jnp.log(width) + jnp.log(level_sd)
        level = base.level + level_sd * parts["Intercept"]
        return level, slopes, along, scales, log_jacobian + len(base.mixing) * log_sds

    def log_jacobian(self, position: jax.Array) -> Any:
        return self._parameters(position)[-1]

    def _of_gaussian(self, level: Any, along: Any, sigma: Any) -> Any:
        """By sums of squares, so that a gradient costs the same however many rows there are."""
        rows = float(len(self._x))
        squares = jnp.sum((self._seen - self._sizes[:, None] * along) ** 2) + self._unseen
        squares += rows * jnp.sum((level - self._base.level) ** 2)
        return -squares / (2 * sigma**2) - rows * jnp.log(sigma * np.sqrt(2 * np.pi))

    def _of_rows(self, level: Any, along: Any, given: Given) -> Any:
        family, rows = self.response.family, np.arange(_padded(len(self._x)))
        design, y = (self._standard() @ self._axes.T)[rows % len(self._x)], family.y
        y = y[rows % len(y)]
        eta = self._reported(level) + self._reported(jnp.dot(design, along))
        terms = family.log_density(JAX, y, eta, given) + sum(family.normalisers(JAX, y, given))
        return terms * (rows < len(self._x)).astype(float)

    def _reported(self, independent: Any) -> Any:
        if self.response.classes:
            return jnp.dot(independent, self._base.mixing)
        return independent[..., 0]

    def evaluate(self, position: jax.Array) -> Evaluation:
        level, slopes, along, scales, log_jacobian = self._parameters(position)
        base = self._base
        if self.response.title == "gaussian":
            likelihood = self._of_gaussian(level, along, scales["sigma"])
        else:
            likelihood = self._of_rows(level, along, scales)
        terms = [
            Term("y", likelihood),
            Term("Intercept", dist.Normal(base.location, WIDTH * base.spread).log_prob(level)),
            Term("beta", dist.Normal(0.0, scales[SLOPES_SD]).log_prob(slopes)),
            *(Term(name, own.prior.log_prob(scales[name])) for name, own in self._learned.items()),
            Term("the coordinates", log_jacobian),
        ]
        if "sigma" in self._learned:
            floor = len(self._x) * self._least_noise**2
            terms.append(Term("sigma", -floor / (2 * scales["sigma"] ** 2)))
        beta = self._factors[:, None] * slopes
        values = {"Intercept": level - jnp.dot(self._centre, beta), "beta": beta}
        values = {name: self._reported(value) for name, value in values.items()}
        return Evaluation(terms, values | {name: scales[name] for name in self._learned})

    def predictors(self, draws: Draws, x: Array) -> tuple[Array, Given]:
        """`(draw, row)` or `(draw, row, class)`, and the family's parameters `(draw, 1)`."""
        eta = np.tensordot(draws["beta"], x, (1, 1))
        eta = np.moveaxis(eta, -1, 1) + draws["Intercept"][:, None]
        fixed = {name: np.full((len(eta), 1), value) for name, value in self._fixed.items()}
        return eta, fixed | {name: draws[name][:, None] for name in self._learned}

    def predict(self, draws: Draws, new_data: Any, mean: bool, rng: np.random.Generator) -> Any:
        x = self._x if new_data is None else table_of("X", in_order(new_data, self._labels))
        check_width(x.shape[1], self._x.shape[1])
        family, at = self.response.family, self.predictors(draws, x)
        return family.mean(*at) if mean else family.draw(rng, *at)

    def observations(self) -> Observations:
        family, classes = self.response.family, np.array(self.response.classes, object)
        labels = classes[family.y.astype(int)] if len(classes) else None
        return Observations("y", family.y, family.is_discrete, family=family.title, labels=labels)

    def log_likelihood(self, draws: Draws, rows: NDArray[np.intp]) -> Array:
        family = self.response.family
        return family.log_likelihood(family.y[rows], *self.predictors(draws, self._x[rows]))

    def replicate(
        self, draws: Draws, rows: NDArray[np.intp], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        family, at = self.response.family, self.predictors(draws, self._x[rows])
        mean = family.mean(*at)
        if self.response.classes:
            mean = mean @ np.arange(mean.shape[2])
        return mean, family.draw(rng, *at).astype(float)
