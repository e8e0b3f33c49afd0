"""A random stream for each simulation, fixed by the seed and by its place in the run."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

_STAGE = 0x53494D  # far from the stages of `numerics.stream`
_numpy: Any = np.random  # its stubs lack the global bit generator


def root(seed: int, *name: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(_STAGE, *name))


class _Spawner(ISpawnableSeedSequence):
    """Makes `rng.spawn` depend on the simulation, and not on those that ran before it."""

    def __init__(self, seed: int) -> None:
        self.seed, self.place, self.spawned = seed, 0, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return root(self.seed, self.place).generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        self.spawned += n_children
        children = range(self.spawned - n_children, self.spawned)
        return [root(self.seed, self.place, child) for child in children]


def _state(high: int, low: int, increment: int) -> Any:
    inner = {"state": high << 64 | low, "inc": increment << 1 | 1}
    return {"bit_generator": "PCG64", "state": inner, "has_uint32": 0, "uinteger": 0}


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def reseed(generator: Any, seed: list[int]) -> None:
    if isinstance(generator, random.Random):
        generator.seed(repr(seed))
        return
    state = type(_bits(generator))(seed).state
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state | {"has_gauss": 0, "gauss": 0.0})
    else:
        _bits(generator).state = state


def streams(
    seed: int, start: int, count: int, strays: Sequence[Any] | None
) -> Iterator[np.random.Generator]:
    """One generator, set to each simulation's stream in turn: a new one costs ten times as much.

    Philox is a keyed hash of its counter, so it gives any simulation's state directly.

    Args:
        strays: The simulator's own generators. They and the global ones get streams too, unless
            this is `None`; see `borrowing`.
    """
    table = np.random.Philox(root(seed), counter=2 * start).random_raw((count, 8))
    spawner, legacy = _Spawner(seed), np.random.PCG64(0)
    bits = np.random.PCG64(spawner)  # type: ignore[arg-type]
    rng = np.random.Generator(bits)
    for place, words in enumerate(table.tolist(), start):
        spawner.place, spawner.spawned = place, 0
        bits.state = _state(*words[:3])
        if strays is not None:
            legacy.state = _state(*words[3:6])
            _numpy.set_bit_generator(legacy)  # which also forgets a spare normal
            random.seed(words[6])
            for n, stray in enumerate(strays):
                reseed(stray, [words[7], n])
        yield rng


@contextmanager
def borrowing(strays: Sequence[Any]) -> Iterator[None]:
    """Leaves the global generators and `strays` as it found them."""
    legacy: Any = np.random.mtrand._rand
    bits = _numpy.get_bit_generator()
    saved: list[tuple[Any, Any]] = []
    for generator in (random, legacy, *strays):
        if isinstance(generator, np.random.RandomState):
            saved.append((generator.set_state, generator.get_state(legacy=False)))
        elif hasattr(generator, "setstate"):
            saved.append((generator.setstate, generator.getstate()))
        else:
            own = _bits(generator)
            saved.append((partial(setattr, own, "state"), own.state))
    try:
        yield
    finally:
        _numpy.set_bit_generator(bits)
        for restore, state in saved:
            restore(state)
