"""A response with two outcomes."""

import ast
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from scipy import special

from credibly.errors import InputError
from credibly.modeling.formula.columns import (
    Array,
    Labels,
    as_labels,
    look_alikes,
    number,
    read_labels,
)
from credibly.modeling.formula.expressions import evaluate
from credibly.modeling.formula.families.base import Expansion, Family, LogLikelihood
from credibly.modeling.formula.syntax import Factor, spell
from credibly.modeling.formula.table import Table

_OUTCOMES = {
    **dict.fromkeys(["false", "f", "no", "n"], 0.0),
    **dict.fromkeys(["true", "t", "yes", "y"], 1.0),
}
# A probit coefficient is about the logit one over this.
_LOGITS_PER_PROBIT = 1.6


@jax.custom_jvp
def _log_sigmoid(x: Any) -> Any:
    return jnp.minimum(x, 0.0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


@_log_sigmoid.defjvp
def _(primals: Any, tangents: Any) -> Any:
    # The value and the slope share one exponential, where JAX's own rule takes three.
    (x,), (change,) = primals, tangents
    small = jnp.exp(-jnp.abs(x))
    slope = jnp.where(x > 0, small, 1.0) / (1.0 + small)
    return jnp.minimum(x, 0.0) - jnp.log1p(small), slope * change


class Bernoulli(Family):
    links = ("logit", "probit")

    def _read(self, response: Factor, table: Table) -> Array:
        if isinstance(response.tree, ast.Name):
            labels = read_labels(table, response.name)
        else:
            value = evaluate(response, table)
            labels = value if isinstance(value, Labels) else as_labels(value)
        levels = labels.levels
        outcomes = np.array([_outcome(level) for level in levels])
        if not np.isnan(outcomes).any():
            return outcomes[labels.codes]
        column = next(iter(response.columns.values()))
        declared = table.frame[column].dtype == "category"
        are_words = declared or all(np.isnan(number(level)) for level in levels)
        if len(levels) == 2 and are_words and not look_alikes(self.name, labels):
            zero, one = np.argsort(np.nan_to_num(outcomes, nan=0.5), kind="stable")
            self.meaning = f"{levels[one]!r} counts as 1 and {levels[zero]!r} as 0"
            self.cautions.append(
                f"In {self.name!r}, {self.meaning}. To choose for yourself, write the response "
                f"as I({spell(column)} == {levels[zero]!r})."
            )
            return (labels.codes == one) * 1.0
        # The rarest strange label is the likeliest slip.
        counts = np.where(np.isnan(outcomes), np.bincount(labels.codes), np.inf)
        position = int(counts[labels.codes].argmin())
        raise InputError(
            f"The bernoulli family needs two outcomes (0 and 1, yes and no, true and false, or "
            f"two labels), but {self.name!r} has {levels[labels.codes[position]][:60]!r} in "
            f"{table.row(position)}. Correct the cell, or say what counts as 1, as in "
            "I(y > 0) or I(y == 'sold')."
        )

    def extent(self, centred: bool) -> tuple[float, float]:
        return 0.0, 1.0 if self.link == "logit" else 1 / _LOGITS_PER_PROBIT

    def expand(self, eta: Array, freedom: int) -> Expansion:
        sign = 2 * self.y - 1
        x = sign * eta
        if self.link == "logit":
            miss = special.expit(-x)
            return Expansion(special.log_expit(x).sum(), sign * miss, miss * (1 - miss))
        log_hit, log_miss = special.log_ndtr(x), special.log_ndtr(-x)
        log_slope = -0.5 * (x**2 + np.log(2 * np.pi))
        information = np.exp(2 * log_slope - log_hit - log_miss)
        return Expansion(log_hit.sum(), sign * np.exp(log_slope - log_hit), information)

    def log_likelihood(self, offset: Array, design: Array) -> LogLikelihood:
        # Both links are symmetric, so a 0 is a 1 with the signs of its row changed.
        sign = 2 * self.y - 1
        offset, design = sign * offset, sign[:, None] * design
        log_hit: Any = _log_sigmoid if self.link == "logit" else log_ndtr
        return lambda weights, _: jnp.sum(log_hit(offset + jnp.dot(design, weights)))


def _outcome(level: str) -> float:
    if (value := number(level)) in (0, 1):
        return value
    return _OUTCOMES.get(level.strip().lower(), np.nan)
