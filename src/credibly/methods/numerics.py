"""The conditions under which every method runs: float64, threads and random streams."""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import IntEnum

import jax
import numpy as np
import scipy.linalg  # noqa: F401  (it has a BLAS of its own, which must be loaded to be limited)
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

Floats = NDArray[np.float64]


class _OneBlasThread:
    """The limit is the whole process's, so it lasts from the first of several fits to the last."""

    def __init__(self) -> None:
        self._blas, self._limit = ThreadpoolController(), ExitStack()
        self._lock, self._fits = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._fits:
                self._limit.enter_context(self._blas.limit(limits=1))
            self._fits += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._fits -= 1
            if not self._fits:
                self._limit.close()


_one_blas_thread = _OneBlasThread()


class Stage(IntEnum):
    """The first part of the name of a random stream."""

    START = 0
    WARM_UP = 1
    SAMPLING = 2
    SEARCH = 3
    FITTING = 4
    CHECK = 5
    RESAMPLING = 6
    CERTIFICATE = 7


def stream(seed: int, *name: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=name))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def numerics() -> Iterator[None]:
    """BLAS's own threads would compete with the chains, and their number would affect rounding."""
    with jax.enable_x64(), _one_blas_thread, np.errstate(all="ignore"):
        yield


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing sets off a full garbage collection, a tenth of a second that compiling can hide."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
