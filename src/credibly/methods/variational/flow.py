"""A normalising flow on top of a fitted normal. It starts as the identity.

Noise passes through a sinh-arcsinh map of each coordinate, for skew and tails (Jones and Pewsey
2009), and through affine couplings (Dinh, Sohl-Dickstein and Bengio 2017).
"""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax

from credibly.compiler import xla
from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.variational.family import Variation, falling_rates, noise
from credibly.methods.variational.normal import Normal
from credibly.modeling.protocols import Layout

_BATCH, _STEPS, _LAST_RATE = 64, 50, 1 / 30
_LAYERS, _HIDDEN = 4, 16
_MOST_LOG_SCALE = 4.0
_RATE = 0.04  # of Adam, for a rate of 1 in few dimensions
_MOST_GRADIENT = 10.0

_ADAM = optax.scale_by_adam(b2=0.99)


def _layout(size: int) -> Layout:
    """The weights are one vector, as each further array slows the call of a program."""
    layers = {
        "weights": (size, _HIDDEN),
        "bias": (_HIDDEN,),
        "readout": (_HIDDEN, 2 * size),
        "level": (2 * size,),
    }
    shapes = {name: (_LAYERS, *shape) for name, shape in layers.items()}
    return Layout(shapes | {"skew": (size,), "log_tail": (size,)})


def _coupling(layer: Any, fixed: jax.Array) -> tuple[jax.Array, jax.Array]:
    kept, weights, bias, readout, level = layer
    hidden = jax.nn.elu((kept * fixed) @ weights + bias)
    shift, log_scale = jnp.split(hidden @ readout + level, 2, axis=1)
    log_scale /= 1 + jnp.abs(log_scale) / _MOST_LOG_SCALE
    return (1 - kept) * shift, (1 - kept) * log_scale


def _forward(params: jax.Array, masks: jax.Array, z: jax.Array) -> jax.Array:
    *layers, skew, log_tail = _layout(z.shape[1]).split(params).values()

    def apply(x: jax.Array, layer: Any) -> tuple[jax.Array, None]:
        shift, log_scale = _coupling(layer, x)
        return x * jnp.exp(log_scale) + shift, None

    return lax.scan(apply, jnp.sinh(jnp.exp(log_tail) * jnp.arcsinh(z) + skew), (masks, *layers))[0]


def _inverse(params: jax.Array, masks: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The log density of each of `x`, up to the standard normal's constant, and its noise."""
    *layers, skew, log_tail = _layout(x.shape[1]).split(params).values()

    def undo(x: jax.Array, layer: Any) -> tuple[jax.Array, jax.Array]:
        shift, log_scale = _coupling(layer, x)
        return (x - shift) * jnp.exp(-log_scale), log_scale

    y, log_scales = lax.scan(undo, x, (masks, *layers), reverse=True)
    z = jnp.sinh((jnp.arcsinh(y) - skew) * jnp.exp(-log_tail))
    each = (jnp.log1p(z**2) - jnp.log1p(y**2) - z**2) / 2 - log_tail - log_scales.sum(axis=0)
    return each.sum(axis=1), z


def _measure(params: jax.Array, masks: jax.Array, x: jax.Array) -> jax.Array:
    """The score, the noise and the log density, side by side."""
    log_density, pull, z = jax.vjp(partial(_inverse, params, masks), x, has_aux=True)
    return jnp.column_stack([*pull(jnp.ones(len(x))), z, log_density])


def _by_path(params: jax.Array, masks: jax.Array, z: jax.Array, pulls: jax.Array) -> jax.Array:
    return jnp.sum(pulls * _forward(params, masks, z))


def _by_score(params: jax.Array, masks: jax.Array, x: jax.Array, pulls: jax.Array) -> jax.Array:
    return jnp.sum(pulls[:, 0] * _inverse(params, masks, x)[0])


def _train(objective: Any, params: jax.Array, state: Any, rate: jax.Array, *given: Any) -> Any:
    gradient = jnp.nan_to_num(jax.grad(objective)(params, *given), posinf=0, neginf=0)
    gradient /= jnp.maximum(1, jnp.linalg.norm(gradient) / _MOST_GRADIENT)
    step, state = _ADAM.update(gradient, state)
    return params + rate * step, state


_TRAIN_BY_PATH, _TRAIN_BY_SCORE = partial(_train, _by_path), partial(_train, _by_score)


def _program(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    key = function, arguments[0].shape
    return xla.compiled(key, lambda: jax.jit(function).lower(*arguments), level=1)


def _batches(rows: Floats) -> Floats:
    padded = np.pad(rows, ((0, -len(rows) % _BATCH), (0, 0))) if len(rows) % _BATCH else rows
    return padded.reshape(-1, _BATCH, rows.shape[1])


@dataclass(frozen=True)
class Flow:
    base: Normal
    masks: Any
    params: Any
    state: Any
    _latest: list[Floats] = field(default_factory=list, init=False)
    """The positions last measured and what was found, which a step asks for three times."""

    @classmethod
    def on(cls, base: Normal, rng: np.random.Generator) -> "Flow":
        size = len(base.mean)
        halves = [rng.permutation(size) % 2 for _ in range(_LAYERS // 2)]
        masks = np.array([mask for half in halves for mask in (half, 1 - half)], np.float64)
        spreads = {"weights": np.sqrt(2 / (size + 1)), "bias": 0.5}
        shapes = _layout(size).shapes
        params = np.concatenate(
            [rng.normal(0, spreads.get(name, 0), shape).ravel() for name, shape in shapes.items()]
        )
        like = jax.eval_shape(_ADAM.init, params)
        state, batch = (
            jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), like),
            np.zeros((_BATCH, size)),
        )
        _program(_TRAIN_BY_PATH, params, state, np.float64(0), masks, batch, batch)
        for function in (_measure, _forward):  # all three compile side by side
            _program(function, params, masks, batch)
        return cls(base, *jax.device_put((masks, params, state)))

    @property
    def metric(self) -> Metric:
        return self.base.metric

    def _apply(self, function: Callable[..., Any], rows: Floats) -> Floats:
        batches = _batches(rows)
        program = _program(function, self.params, self.masks, batches[0]).result()
        return np.concatenate([program(self.params, self.masks, b) for b in batches])[: len(rows)]

    def draw(self, rng: np.random.Generator, count: int, *, paired: bool = False) -> Floats:
        moved = self._apply(_forward, noise(rng, count, len(self.base.mean), paired))
        return self.base.mean + self.metric.colour(moved)

    def _measured(self, positions: Floats) -> Floats:
        if self._latest and self._latest[0] is positions:
            return self._latest[1]
        found = self._apply(_measure, self.metric.whiten(positions - self.base.mean))
        self._latest[:] = positions, found
        return found

    def log_density(self, positions: Floats) -> Floats:
        found = self._measured(positions)[:, -1] - self.base.log_volume
        return np.where(np.isnan(found), -np.inf, found)  # the inverse overflows far out

    def score(self, positions: Floats) -> Floats:
        return self.metric.colour_gradient(self._measured(positions)[:, : positions.shape[1]])

    def plan(self, effort: int, *, small_batches: bool) -> tuple[Floats, int]:
        steps = _STEPS * min(effort + 3, 10) // (1 if small_batches else 4)
        return falling_rates(steps, _LAST_RATE), _BATCH

    def stepped(self, variation: Variation, rate: float) -> "Flow":
        """One step of Adam for each batch."""
        positions, values, forces = variation
        size, params, state = positions.shape[1], self.params, self.state
        if forces is None:
            train, pulls = _TRAIN_BY_SCORE, (values - values.mean())[:, None]
            inputs = self.metric.whiten(positions - self.base.mean)
        else:
            train, pulls = _TRAIN_BY_PATH, self.metric.whiten_gradient(forces)
            inputs = self._measured(positions)[:, size:-1]
        # Adam moves every weight at one pace, so the noise that it adds grows with their number.
        pace = np.float64(rate * _RATE / (1 + size / 50) / -(-len(pulls) // _BATCH))
        for batch in zip(_batches(inputs), _batches(pulls / _BATCH), strict=True):
            arguments = params, state, pace, self.masks, *batch
            params, state = _program(train, *arguments).result()(*arguments)
        return replace(self, params=params, state=state)
