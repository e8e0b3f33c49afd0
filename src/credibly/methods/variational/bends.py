"""The map from a flow's noise to its draws, as pure functions of its weights.

Noise passes through a sinh-arcsinh map of each coordinate, for skew and tails (Jones and Pewsey
2009), and through affine couplings (Dinh, Sohl-Dickstein and Bengio 2017). The couplings come in
pairs. Each pair has an *order* of the coordinates, whose halves take turns to move each other.

A batch is `(coordinate, draw)`, so that a half is contiguous. Densities lack the standard normal's
constant.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from credibly.methods.numerics import Floats
from credibly.modeling.protocols import Layout

_PAIRS, _HIDDEN = 2, 16
_MOST_LOG_SCALE = 4.0


def _layout(size: int) -> Layout:
    """The weights are one vector, as each further array slows the call of a program."""
    shapes: dict[str, tuple[int, ...]] = {"skew": (size, 1), "log_tail": (size, 1)}
    for turn, fixed in enumerate([size // 2, size - size // 2]):
        moved = size - fixed
        layer = {
            "weights": (_HIDDEN, fixed),
            "bias": (_HIDDEN, 1),
            "readout": (2 * moved, _HIDDEN),
            "level": (2 * moved, 1),
        }
        shapes |= {f"{name} {turn}": (_PAIRS, *shape) for name, shape in layer.items()}
    return Layout(shapes)


def identity(size: int, rng: np.random.Generator) -> tuple[Floats, NDArray[np.intp]]:
    """Weights under which the map moves nothing; and each pair's order, with its inverse."""
    orders = np.array([rng.permutation(size) for _ in range(_PAIRS)])
    spreads = {"weights": np.sqrt(2 / (size + 1)), "bias": 0.5}
    parts = [
        rng.normal(0, spreads.get(name.split()[0], 0), shape).ravel()
        for name, shape in _layout(size).shapes.items()
    ]
    return np.concatenate(parts), np.stack([orders, orders.argsort(axis=1)], axis=1)


def _parts(params: jax.Array, orders: jax.Array) -> tuple[jax.Array, jax.Array, Any]:
    """The skews, the log tails, and for each pair its order and its two layers."""
    skew, log_tail, *layers = _layout(orders.shape[-1]).split(params).values()
    return skew, log_tail, (orders, layers[:4], layers[4:])


def _coupling(layer: Any, fixed: jax.Array) -> tuple[jax.Array, jax.Array]:
    weights, bias, readout, level = layer
    shift, log_scale = jnp.split(readout @ jax.nn.elu(weights @ fixed + bias) + level, 2)
    return shift, log_scale / (1 + jnp.abs(log_scale) / _MOST_LOG_SCALE)


def _rows(batch: jax.Array, order: jax.Array) -> jax.Array:
    return batch.at[order].get(mode="promise_in_bounds", unique_indices=True)


def _halves(batch: jax.Array, order: jax.Array) -> list[jax.Array]:
    return jnp.split(_rows(batch, order[0]), [len(batch) // 2])


def _whole(first: jax.Array, second: jax.Array, order: jax.Array) -> jax.Array:
    return _rows(jnp.concatenate([first, second]), order[1])


def _sinh_arcsinh(x: jax.Array, tail: jax.Array, skew: jax.Array) -> tuple[jax.Array, ...]:
    """Also the cosh before and after. One log and one exp cost far less than XLA's own forms."""
    before = jnp.sqrt(1 + x * x)
    growth = jnp.exp(tail * jnp.sign(x) * jnp.log(jnp.abs(x) + before) + skew)
    return (growth - 1 / growth) / 2, before, (growth + 1 / growth) / 2


def push(params: jax.Array, orders: jax.Array, z: jax.Array) -> tuple[jax.Array, ...]:
    """The draws, their scores and their log densities.

    Each layer carries the score along, which spares the inverse (Vaitl et al. 2024).
    """
    skew, log_tail, pairs = _parts(params, orders)
    x, before, after = _sinh_arcsinh(z, tail := jnp.exp(log_tail), skew)
    slope = tail * after / before
    scores = (z / before**2 - z) / slope - x / after**2

    def pair(carry: Any, given: Any) -> tuple[Any, None]:
        (x, scores, level), (order, *layers) = carry, given
        (fixed, moved), (of_fixed, of_moved) = _halves(x, order), _halves(scores, order)
        for layer in layers:
            (shift, log_scale), back = jax.vjp(partial(_coupling, layer), fixed)
            scale, level = jnp.exp(log_scale), level - log_scale.sum(axis=0)
            of_fixed -= back((of_moved / scale, of_moved * moved + 1))[0]
            fixed, moved = moved * scale + shift, fixed
            of_fixed, of_moved = of_moved / scale, of_fixed
        return (_whole(fixed, moved, order), _whole(of_fixed, of_moved, order), level), None

    return jax.lax.scan(pair, (x, scores, -(z * z / 2 + jnp.log(slope)).sum(axis=0)), pairs)[0]


def pull(params: jax.Array, orders: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The noise that gives each of `x`, and their log densities."""
    skew, log_tail, pairs = _parts(params, orders)

    def pair(x: jax.Array, given: Any) -> tuple[jax.Array, Any]:
        order, *layers = given
        (moved, fixed), level = _halves(x, order), jnp.zeros(x.shape[1])
        for layer in layers[::-1]:
            shift, log_scale = _coupling(layer, fixed)
            fixed, moved = (moved - shift) * jnp.exp(-log_scale), fixed
            level -= log_scale.sum(axis=0)
        return _whole(moved, fixed, order), level

    y, levels = jax.lax.scan(pair, x, pairs, reverse=True)
    z, before, after = _sinh_arcsinh(y, tail := jnp.exp(-log_tail), -skew * tail)
    return z, levels.sum(axis=0) + (jnp.log(tail * after / before) - z * z / 2).sum(axis=0)
