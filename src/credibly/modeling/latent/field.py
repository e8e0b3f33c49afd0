"""A latent Gaussian model: each row's likelihood depends on one linear function of the field."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from credibly.compiler.interpreter import interpreted
from credibly.compiler.simplify import trace
from credibly.modeling.latent.blocks import Block, Hyperparameter, Values
from credibly.modeling.latent.markov import MarkovPattern
from credibly.modeling.latent.normal import FieldNormal, FieldPrior
from credibly.modeling.latent.selected import Array
from credibly.modeling.protocols import Layout
from credibly.modeling.tracing import tracing

_NUDGE, _CHUNK = 1e-3, 1024


class Response(NamedTuple):
    """The likelihood at some hyperparameters, as a function of the field's part of `eta`.

    Attributes:
        log_density: Of each row, along the last axis, less the `constant` of all rows together.
        unit: A change of `eta` over which the curvature changes little.
        normal: The mean and the precision of each row, if `log_density` is just their parabola.
    """

    log_density: Callable[[Array], Array]
    constant: float
    unit: float = 1.0
    normal: tuple[Array, float] | None = None

    def slopes(self, etas: Array) -> Array:
        if self.normal:
            return (self.normal[0] - etas) * self.normal[1]
        nudge = _NUDGE * self.unit
        return (self.log_density(etas + nudge) - self.log_density(etas - nudge)) / (2 * nudge)

    def derivatives(self, etas: Array) -> tuple[Array, Array]:
        """The slope, and the curvature with its sign turned."""
        if self.normal:
            return self.slopes(etas), np.full_like(etas, self.normal[1])
        nudge = _NUDGE * self.unit
        down, level, up = self.log_density(np.add.outer([-nudge, 0, nudge], etas))
        return (up - down) / (2 * nudge), (2 * level - up - down) / nudge**2


@dataclass(frozen=True)
class Given:
    """The model at one `point`: the free coordinates of all hyperparameters.

    Attributes:
        log_prior: The density of the point.
    """

    field: "LatentField"
    point: Array
    values: Values
    log_prior: float
    prior: FieldPrior
    response: Response

    def normal(self, weights: Array) -> FieldNormal:
        return FieldNormal(self.prior, self.field.columns, weights)

    def height(self, fields: Array, etas: Array) -> Any:
        """The log of the joint density, less what does not depend on the field."""
        squares = np.einsum("...n,...n->...", fields, self.prior.times(fields))
        return self.response.log_density(etas).sum(axis=-1) - squares / 2

    def log_constant(self, normal: FieldNormal) -> float:
        """The rest of that log, plus the log of the volume of `normal`."""
        volume = (self.prior.log_determinant - normal.log_determinant) / 2
        return self.log_prior + self.response.constant + volume


class LatentField:
    """The blocks as one vector: all Markov effects, and then all weights. All is in NumPy.

    Attributes:
        layout: Of the hyperparameters in a point.
        columns: Of the weights, as `(row, weight)`.
        is_log_concave: Whether the likelihood is, which leaves the field one mode at each point.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        hyperparameters: Mapping[str, Hyperparameter],
        response: Callable[[Values], Response],
        *,
        rows: int,
        reported: Sequence[str],
        is_log_concave: bool,
    ) -> None:
        self.blocks, self.hyperparameters, self.response = blocks, hyperparameters, response
        self.rows, self._reported, self.is_log_concave = rows, reported, is_log_concave
        self.layout = Layout({name: h.shape for name, h in hyperparameters.items()})
        expansions = [block.expansion.design for block in blocks if block.expansion]
        self.columns = np.hstack([np.zeros((rows, 0)), *expansions])
        effects = np.cumsum([0, *(b.markov.design.shape[1] if b.markov else 0 for b in blocks)])
        weights = np.cumsum(
            [0, *(b.expansion.design.shape[1] if b.expansion else 0 for b in blocks)]
        )
        self._effects, self._weights = effects, effects[-1] + weights
        self.size = int(self._weights[-1])

    @cached_property
    def pattern(self) -> MarkovPattern:
        size = self._effects[-1]
        designs, matrices = [sparse.csr_array((self.rows, 0))], []
        constraints, pins = [sparse.csr_array((0, size))], []
        for block, start in zip(self.blocks, self._effects, strict=False):
            if part := block.markov:
                placing = sparse.eye_array(part.design.shape[1], size, k=start, format="csr")
                designs.append(part.design)
                matrices += [placing.T @ matrix @ placing for matrix in part.matrices]
                constraints += [] if part.constraints is None else [part.constraints @ placing]
                pins += [start + pin for pin in part.pins]
        return MarkovPattern(matrices, sparse.hstack(designs), sparse.vstack(constraints), pins)

    def _constrain(self, point: jax.Array) -> list[Any]:
        parts = self.layout.split(point)
        found = [h.constrain(parts[name]) for name, h in self.hyperparameters.items()]
        return [sum((jnp.sum(pair[1]) for pair in found), jnp.zeros(())), *(p[0] for p in found)]

    @cached_property
    def _constrain_one(self) -> Callable[..., list[Any]]:
        with tracing():
            return interpreted(trace(self._constrain, (self.layout.size,), final=True))

    @cached_property
    def _constrain_many(self) -> Callable[..., list[Any]]:
        with tracing():
            shape = (_CHUNK, self.layout.size)
            return interpreted(trace(jax.vmap(self._constrain), shape, final=True))

    def constrain(self, points: Array) -> tuple[Array, Values]:
        """The log prior density and the hyperparameters, at each of many points."""
        chunks = np.resize(points, (-(-len(points) // _CHUNK), _CHUNK, self.layout.size))
        found = zip(*map(self._constrain_many, chunks), strict=True)
        log_priors, *values = (np.concatenate(parts)[: len(points)] for parts in found)
        return log_priors, dict(zip(self.hyperparameters, values, strict=True))

    def prior(self, values: Values) -> FieldPrior:
        markovs = [block.markov for block in self.blocks if block.markov]
        found = [part.precision(values) for part in markovs]
        log_sds = [block.expansion.log_sds(values) for block in self.blocks if block.expansion]
        log_precisions = -2 * np.concatenate([[], *log_sds])
        return FieldPrior(
            self.pattern,
            np.concatenate([[], *(precision.coefficients for precision in found)]),
            np.repeat([p.pinning for p in found], [len(part.pins) for part in markovs] or 0),
            np.exp(log_precisions),
            sum(precision.log_determinant for precision in found) + log_precisions.sum(),
        )

    def given(self, point: Array) -> Given:
        """Raises `LinAlgError` where the prior cannot be told from a singular one."""
        log_prior, *natural = self._constrain_one(point)
        values = {name: x[()] for name, x in zip(self.hyperparameters, natural, strict=True)}
        prior, response = self.prior(values), self.response(values)
        return Given(self, point, values, float(log_prior), prior, response)

    @cached_property
    def has_normal_response(self) -> bool:
        return self.given(np.zeros(self.layout.size)).response.normal is not None

    def etas(self, fields: Array) -> Array:
        """Each row's linear function of each field."""
        size = self.pattern.size
        found = fields[..., size:] @ self.columns.T
        return found + (self.pattern.design @ fields[..., :size].T).T if size else found

    def gather(self, slopes: Array) -> Array:
        """The transpose of `etas`."""
        of_effects = (self.pattern.transposed @ slopes.T).T
        return np.concatenate([of_effects, slopes @ self.columns], axis=-1)

    def report(self, fields: Array, values: Values) -> dict[str, Array]:
        """The model's variables, from draws of the field and of the hyperparameters."""
        found = dict(values)
        for n, block in enumerate(self.blocks):
            own = (fields[:, ends[n] : ends[n + 1]] for ends in (self._effects, self._weights))
            found |= block.report(next(own), next(own), values)
        return {name: found[name] for name in self._reported}
