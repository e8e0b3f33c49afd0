"""`shard="chains"`: every device moves some of the chains, or evaluates some of the particles."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np

from credibly.methods.numerics import Floats, cores
from credibly.methods.spread.processes import Processes, graph_fingerprint
from credibly.methods.spread.team import Team, working_in
from credibly.methods.target import Target
from credibly.modeling.protocols import Opaque


class ChainTeam(Team):
    def __init__(self, processes: Processes) -> None:
        self._processes, self._own = processes, jax.local_devices()
        self.is_first, self.devices = processes.rank == 0, jax.device_count()
        self._before = sum(device.process_index < processes.rank for device in jax.devices())

    def check_same(self, target: Target) -> None:
        if self._processes.count == 1:
            return
        with working_in():
            is_opaque = isinstance(target.model, Opaque)  # its data are hidden in its code
            level = target.log_densities(target.model.centre()[None]) if is_opaque else ()
        self._processes.agree(
            (graph_fingerprint(target.density), level),
            "the model or its data",
            "With shard='chains', each needs all of the same data. To give each its own rows, "
            "use shard='rows'.",
        )

    @property
    def threads(self) -> int:
        return max(cores(), len(self._own))

    def share(self, count: int) -> range:
        each = -(-count // self.devices)
        return range(count)[each * self._before : each * (self._before + len(self._own))]

    def complete(self, arrays: Sequence[Floats], *inputs: Any) -> None:
        if self._processes.count == 1:
            return
        own = self.share(len(arrays[0]))
        for array in arrays:
            array[: own.start] = array[own.stop :] = 0
        whole = self._processes.summed(inputs, np.concatenate([np.ravel(a) for a in arrays]))
        ends = np.cumsum([array.size for array in arrays])
        for array, part in zip(arrays, np.split(whole, ends[:-1]), strict=True):
            array[...] = part.reshape(array.shape)

    def map(
        self, function: Callable[[Any], Any], items: Sequence[Any], pool: Executor | None = None
    ) -> list[Any]:
        def placed(n: int) -> Any:
            turn = n % len(self._own)  # the first device is the default one, and compiled for
            with working_in(), jax.default_device(self._own[turn]) if turn else nullcontext():
                return function(items[n])

        return super().map(placed, range(len(items)), pool)
