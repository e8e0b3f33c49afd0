"""A compiled program and its data, on each device that is asked to run it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

import jax

from credibly.compiler import xla
from credibly.methods.numerics import Floats
from credibly.methods.spread.team import current_team


class Resident:
    """It starts to compile for the default device at once. Any thread may call it.

    Args:
        function: Takes `data` and then arguments like `examples`, and returns a tuple.
        on_host: Whether it stays on the CPU, as one that calls Python must.
    """

    def __init__(
        self,
        key: Hashable,
        function: Callable[..., Any],
        data: Any,
        examples: tuple[Any, ...],
        level: int,
        on_host: bool = False,
    ) -> None:
        self._key, self._function, self._level, self._on_host = key, function, level, on_host
        self._data, self._examples = data, examples
        self._copies: dict[Any, tuple[Future[Any], Any]] = {}
        self._lock, self._home = threading.Lock(), jax.default_device.value
        self._copy()

    def _copy(self) -> tuple[Future[Any], Any]:
        device = "cpu" if self._on_host else jax.default_device.value or self._home
        with self._lock:
            if device not in self._copies:
                with jax.enable_x64(), jax.default_device(device) if device else nullcontext():
                    data = jax.device_put(self._data)
                    program = xla.compiled(
                        self._key,
                        lambda: jax.jit(self._function).lower(data, *self._examples),
                        self._level,
                    )
                self._copies[device] = program, data
            return self._copies[device]

    def __call__(self, *arguments: Any) -> Floats:
        """Its first result, from the device that the calling thread chose, or else its maker."""
        with current_team().guard():
            return xla.first_result(*self._copy(), *arguments)
