"""Data sets that a simulator makes at the draws of a posterior."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from credibly.errors import CrediblyWarning, InputError
from credibly.modeling.protocols import Draws
from credibly.modeling.seeds import SEEDS, key_of

_AT_ONCE = 64
_BY_HAND = "Call the simulator at rows of post.draws instead."


def _arrays(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {name: _arrays(entry) for name, entry in data.items()}
    try:
        return np.ma.filled(np.ma.array(data, float, copy=True), np.nan)
    except (TypeError, ValueError):
        raise InputError(
            f"predict needs data that are an array of numbers, or a dict of such. {_BY_HAND}"
        ) from None


def _shapes(arrays: Any) -> Any:
    return jax.tree.map(np.shape, arrays)


def in_python(simulate: Callable[..., Any], draws: Draws, rng: np.random.Generator) -> Any:
    """One at each draw, along a new first axis. One that fails is all NaN."""
    count, made, cause = len(next(iter(draws.values()))), dict[int, Any](), ""
    for row in range(count):
        try:
            with np.errstate(all="ignore"):
                data = simulate({name: values[row].copy() for name, values in draws.items()}, rng)
        except Exception as error:
            cause = cause or f"raised {error!r}"
            continue
        if data is None or (isinstance(data, float) and data != data):
            cause = cause or f"returned {data}"
            continue
        made[row] = _arrays(data)
        if (shapes := _shapes(made[row])) != (first := _shapes(next(iter(made.values())))):
            raise InputError(
                f"predict needs data of one shape, and they were {first} and {shapes}. {_BY_HAND}"
            )
    if not made:
        raise InputError(f"Every simulation failed, and the first {cause}. Mend the simulator.")
    if cause:
        failed = f"{count - len(made):,} of {count:,} simulations failed"
        warnings.warn(f"{failed}, and are NaN. The first {cause}.", CrediblyWarning, stacklevel=4)
    missing = jax.tree.map(lambda x: np.full_like(x, np.nan), next(iter(made.values())))
    return jax.tree.map(lambda *x: np.stack(x), *(made.get(row, missing) for row in range(count)))


def in_jax(simulate: Callable[..., Any], draws: Draws, rng: np.random.Generator) -> Any:
    """One at each draw, along a new first axis."""
    seeds = rng.integers(SEEDS, size=len(next(iter(draws.values()))))
    with jax.enable_x64():
        made = jax.lax.map(
            lambda row: simulate(row[0], key_of(row[1])), (dict(draws), seeds), batch_size=_AT_ONCE
        )
        return jax.tree.map(lambda x: np.array(x, float), made)
