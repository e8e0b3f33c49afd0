"""The family of normalising flows: a fitted normal whose noise is bent, at first not at all."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from credibly.compiler import xla
from credibly.methods.mcmc.metric import Metric
from credibly.methods.numerics import Floats
from credibly.methods.variational import bends
from credibly.methods.variational.family import Variation, falling_rates, noise
from credibly.methods.variational.normal import Normal

_BATCH, _STEPS, _LAST_RATE = 64, 50, 1 / 30
_RATE = 0.04  # of Adam, for a rate of 1 in few dimensions
_MOST_GRADIENT = 10.0
_ADAM = optax.scale_by_adam(b2=0.99)


def _pushed(params: jax.Array, orders: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.vstack(bends.push(params, orders, z.T)).T


def _pulled(params: jax.Array, orders: jax.Array, x: jax.Array) -> jax.Array:
    return jnp.vstack(bends.pull(params, orders, x.T)).T


def _by_path(params: jax.Array, orders: jax.Array, z: jax.Array, pulls: jax.Array) -> jax.Array:
    return jnp.sum(pulls.T * bends.push(params, orders, z.T)[0])


def _by_score(params: jax.Array, orders: jax.Array, x: jax.Array, pulls: jax.Array) -> jax.Array:
    return jnp.sum(pulls[:, 0] * bends.pull(params, orders, x.T)[1])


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


class _Draws(NamedTuple):
    """`scores` are in the whitened coordinates of the base, as are the `log_densities`."""

    positions: Floats
    noise: Floats
    scores: Floats
    log_densities: Floats


@dataclass(frozen=True)
class Flow:
    base: Normal
    orders: Any
    params: Any
    state: Any
    _latest: list[_Draws] = field(default_factory=list, init=False, repr=False)
    """A step asks only about the draws that were made last, so it never inverts the map."""

    @classmethod
    def on(cls, base: Normal, rng: np.random.Generator) -> "Flow":
        params, orders = bends.identity(len(base.mean), rng)
        like, batch = jax.eval_shape(_ADAM.init, params), np.zeros((_BATCH, len(base.mean)))
        state = jax.tree.map(lambda a: np.zeros(a.shape, a.dtype), like)
        # Both compile side by side.
        _program(_TRAIN_BY_PATH, params, state, np.float64(0), orders, batch, batch)
        _program(_pushed, params, orders, batch)
        return cls(base, *jax.device_put((orders, params, state)))

    @property
    def metric(self) -> Metric:
        return self.base.metric

    def _apply(self, function: Callable[..., Any], rows: Floats) -> Floats:
        batches = _batches(rows)
        program = _program(function, self.params, self.orders, batches[0]).result()
        return np.concatenate([program(self.params, self.orders, b) for b in batches])[: len(rows)]

    def _from_noise(self, z: Floats) -> _Draws:
        found, size = self._apply(_pushed, z), z.shape[1]
        positions = self.base.mean + self.metric.colour(found[:, :size])
        return _Draws(positions, z, found[:, size:-1], found[:, -1])

    def _are_latest(self, positions: Floats) -> bool:
        return bool(self._latest) and self._latest[0].positions is positions

    def _inverted(self, positions: Floats) -> Floats:
        """The noise, and then the log density."""
        return self._apply(_pulled, self.metric.whiten(positions - self.base.mean))

    def _at(self, positions: Floats) -> _Draws:
        if self._are_latest(positions):
            return self._latest[0]
        return self._from_noise(self._inverted(positions)[:, :-1])

    def draw(self, rng: np.random.Generator, count: int, *, paired: bool = False) -> Floats:
        self._latest[:] = [self._from_noise(noise(rng, count, len(self.base.mean), paired))]
        return self._latest[0].positions

    def log_density(self, positions: Floats) -> Floats:
        is_known = self._are_latest(positions)
        found = self._latest[0].log_densities if is_known else self._inverted(positions)[:, -1]
        return np.where(np.isnan(found), -np.inf, found - self.base.log_volume)  # far out

    def score(self, positions: Floats) -> Floats:
        return self.metric.colour_gradient(self._at(positions).scores)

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
            inputs = self._at(positions).noise
        # Adam moves every weight at one pace, so the noise that it adds grows with their number.
        pace = np.float64(rate * _RATE / (1 + size / 50) / -(-len(pulls) // _BATCH))
        for batch in zip(_batches(inputs), _batches(pulls / _BATCH), strict=True):
            arguments = params, state, pace, self.orders, *batch
            params, state = _program(train, *arguments).result()(*arguments)
        return replace(self, params=params, state=state)
