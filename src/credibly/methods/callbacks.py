"""Call a user's Python code from inside a compiled program."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback


class Callbacks:
    """An exception cannot cross machine code, so it waits here until the program has returned."""

    def __init__(self) -> None:
        self._lock, self._is_lenient = threading.Lock(), False
        self._error: BaseException | None = None

    def call(
        self, function: Callable[..., Sequence[Any]], shapes: Sequence[Any], *arguments: Any
    ) -> list[jax.Array]:
        """To trace. `function` takes NumPy arrays and gives one for each shape; NaN if it fails."""

        # `pure_callback` takes thirty times as long, and rounds to float32 on XLA's threads.
        def fill(_: Any, outputs: Any, *buffers: Any) -> None:
            results: Sequence[Any] = [np.nan] * len(outputs)
            try:
                if self._error is None:
                    with jax.enable_x64(), np.errstate(all="ignore"):
                        results = function(*(np.asarray(buffer).copy() for buffer in buffers))
            except BaseException as error:
                self._error = None if self._is_lenient and isinstance(error, Exception) else error
            for output, result in zip(outputs, results, strict=True):
                np.asarray(output)[...] = result

        types = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
        return buffer_callback(fill, types, vmap_method="sequential")(*arguments)

    @contextmanager
    def running(self, *, lenient: bool) -> Iterator[None]:
        """One program at a time, as few users' functions are safe in threads."""
        with self._lock:
            self._error, self._is_lenient = None, lenient
            yield
            if self._error is not None:
                raise self._error
