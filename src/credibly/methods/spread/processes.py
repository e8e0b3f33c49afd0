"""The processes of `jax.distributed`, which meet to add up arrays.

Each meeting starts with a few numbers of fixed size, which say whether a process has failed, was
interrupted, or has come to another step than the rest. So all of them then stop, and none hangs.
"""

import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from credibly.errors import InputError, listed
from credibly.methods.numerics import Floats

_HEAD = 4
_FAILURES, _FAILED_RANKS, _INTERRUPTS, _STEP = range(_HEAD)
_PADDED_SIZES = (2**10, 2**14, 2**18)  # each is compiled once

_in_use = threading.Lock()


def fingerprint(*values: Any) -> int:
    """Equal in two processes for equal nests of arrays, numbers and text."""
    found = 0
    for leaf in jax.tree.leaves(values):
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            leaf = jax.random.key_data(leaf)
        array = np.ascontiguousarray(leaf)
        found = zlib.crc32(f"{array.shape}{array.dtype}".encode(), found)
        found = zlib.crc32(array.reshape(-1).view(np.uint8).data, found)
    return found


class Processes:
    """Get it from `joined`.

    Attributes:
        width: How many numbers each meeting adds up. Change it only straight after one.
    """

    def __init__(self) -> None:
        self.count, self.rank, self.width = jax.process_count(), jax.process_index(), 0
        speakers = [jax.local_devices(rank)[0] for rank in range(self.count)]
        self._device, mesh = speakers[self.rank], Mesh(np.array(speakers), "process")
        self._sharding = NamedSharding(mesh, PartitionSpec("process"))
        self._is_interrupted = False
        self._ending: str | None = None  # why no further meeting can be held

    def _sum(self, own: Floats) -> Floats:
        with jax.enable_x64():
            whole = jax.make_array_from_single_device_arrays(
                (self.count, len(own)), self._sharding, [jax.device_put(own[None], self._device)]
            )
            return np.asarray(_sum_of_rows(whole, self._sharding.mesh).addressable_data(0))

    def _frame(self, step: Any) -> Floats:
        frame = np.zeros(_HEAD + self.width)
        frame[_INTERRUPTS], frame[_STEP] = self._is_interrupted, fingerprint(step)
        return frame

    def meet(self, step: Any, numbers: Any = 0.0) -> Floats:
        """The sum of each process's `width` numbers. All must give the same `step`."""
        if self._ending is None:
            frame = self._frame(step)
            frame[_HEAD:] = numbers
            total = self._sum(frame)
            self._ending = _ending(total, total[_STEP] == self.count * frame[_STEP])
        if self._ending is not None:
            raise RuntimeError(self._ending)
        if total[_INTERRUPTS]:
            self._is_interrupted = False
            raise KeyboardInterrupt
        return total[_HEAD:]

    def summed(self, step: Any, own: Floats) -> Floats:
        """Of vectors of any one length."""
        self.meet((step, len(own)))
        size = next((size for size in _PADDED_SIZES if size >= len(own)), _PADDED_SIZES[-1])
        padded = np.pad(own, (0, -len(own) % size)).reshape(-1, size)
        self._ending = "An exchange between the processes was cut short."
        parts = [self._sum(part) for part in padded]
        self._ending = None
        return np.ravel(parts)[: len(own)]

    def gathered(self, step: Any, own: Any) -> Floats:
        """A row of numbers from each process."""
        table = np.zeros((self.count, len(own)))
        table[self.rank] = own
        return self.summed(step, table.ravel()).reshape(table.shape)

    def agree(self, value: Any, subject: str, advice: str) -> None:
        """Raise in all processes unless all have the same `value`."""
        marks = self.gathered(subject, [fingerprint(value)])[:, 0]
        if len(others := np.flatnonzero(marks != marks[0])):
            who = f"process{'es' * (len(others) > 1)} {listed(map(str, others))}"
            raise InputError(f"Process 0 differs from {who} in {subject}. {advice}")

    def leave(self, *, has_failed: bool) -> None:
        """Tells those that wait at a meeting."""
        if self._ending is None and has_failed:
            frame = self._frame(())
            frame[_FAILURES], frame[_FAILED_RANKS] = 1, self.rank
            with suppress(jax.errors.JaxRuntimeError):  # the failure itself says more
                self._sum(frame)
        elif not has_failed:
            with suppress(KeyboardInterrupt):  # nothing is left to stop
                self.meet("the end")

    @contextmanager
    def deferring_interrupts(self) -> Iterator[None]:
        """Ctrl-C in any process stops all at their next meeting. A second one stops it at once."""
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return

        def defer(*_: Any) -> None:
            self._is_interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, defer)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@jax.jit(static_argnums=1)
def _sum_of_rows(rows: jax.Array, mesh: Mesh) -> jax.Array:
    def total(own: jax.Array) -> jax.Array:
        return jax.lax.psum(own[0], "process")

    apart, whole = PartitionSpec("process"), PartitionSpec()
    return jax.shard_map(total, mesh=mesh, in_specs=apart, out_specs=whole)(rows)


def _ending(head: Floats, is_in_step: bool) -> str | None:
    if head[_FAILURES] == 1:
        return f"Process {head[_FAILED_RANKS]:.0f} failed. Its own error says why."
    if head[_FAILURES]:
        return f"{head[_FAILURES]:.0f} processes failed. Their own errors say why."
    if not is_in_step:
        return (
            "The processes have come to different steps of the fit. Run them all on one kind of "
            "machine, with the same versions and the same model, and keep any checkpoint where "
            "all can read it."
        )
    return None


@contextmanager
def joined() -> Iterator[Processes]:
    """For the length of one fit, which every process must start."""
    if not _in_use.acquire(blocking=False):
        raise InputError("Another fit with shard= is running in this process. Run them in turn.")
    try:
        processes = Processes()
        with processes.deferring_interrupts():
            try:
                yield processes
            except BaseException:
                processes.leave(has_failed=True)
                raise
            processes.leave(has_failed=False)
    finally:
        _in_use.release()


def graph_fingerprint(graph: Any) -> int:
    """Of its operations and its data."""
    values = [*(value for node in graph.nodes for value in node.inputs), *graph.outputs]
    parts = [getattr(value, "compact", value.shape) for value in dict.fromkeys(values)]
    return fingerprint([node.primitive.name for node in graph.nodes], parts)
