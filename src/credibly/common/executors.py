"""Many calls of one function on a user's executor or Dask client, which is left open."""

import os
import pickle
import secrets
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import contextmanager, suppress
from functools import lru_cache
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

import cloudpickle

from credibly.errors import InputError

_UNKNOWN_WORKERS = 256
_SECONDS_BETWEEN_COUNTS = 1.0  # of a cluster's workers, which come and go
_RESUME = "With checkpoint=, the same call goes on from where this one ended."
_INTERPRETER = secrets.token_hex(8)  # as processes on two machines may have one number
_thread = threading.local()


def check_executor(executor: Any) -> None:
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise InputError(
            "executor must be a Dask client or a concurrent.futures executor, such as "
            f"ThreadPoolExecutor(4), not {executor!r}. Leave it out to use all cores."
        )
    if is_dask(executor) and executor.asynchronous:
        raise InputError("executor must be a Dask client that was made without asynchronous=True.")


def is_dask(executor: Any) -> bool:
    return "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client)


def is_open(executor: Any) -> bool:
    """Whether it still takes tasks."""
    if is_dask(executor):
        return bool(executor.status == "running")
    try:
        executor.submit(int)
    except RuntimeError:  # it was shut down, or it broke
        return False
    return True


class Lent:
    """The executor of a fit, for a later one to use. A copy or a pickle is without it."""

    def __init__(self, executor: Any = None) -> None:
        self._executor = executor

    @property
    def executor(self) -> Any:
        """`None` once it is closed."""
        return self._executor if self._executor is not None and is_open(self._executor) else None

    def __reduce__(self) -> Any:
        return Lent, ()


def has_process_to_itself() -> bool:
    """Whether no other task can run beside the calling one, and share its global variables."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main or getattr(_thread, "is_only_one", False)


class Tasks:
    """Calls of `work`, each under a name. It asks the executor only for `submit`.

    Get it from `tasks_on`, and `close` it.
    """

    def __init__(self, executor: Any, work: Callable[..., Any]) -> None:
        self._executor, self._work = executor, work
        self._futures: dict[Hashable, Any] = {}
        self._ended = SimpleQueue[Hashable]()

    @property
    def slots(self) -> int:
        """How many calls it takes to keep every worker busy."""
        return getattr(self._executor, "_max_workers", None) or _UNKNOWN_WORKERS

    def submit(self, name: Hashable, *arguments: Any) -> None:
        with self._explaining():
            self._futures[name] = future = self._submitted(arguments)
        if hasattr(future, "add_done_callback"):
            future.add_done_callback(lambda _: self._ended.put(name))
        else:
            self._ended.put(name)

    def finished(self) -> list[tuple[Any, Any]]:
        """The name and the answer of some calls. It waits, but may return none after a while."""
        name = self._ended.get()
        with self._explaining():
            return [(name, self._futures.pop(name).result())]

    def close(self) -> None:
        """Cancels the calls that have not begun."""
        while self._futures:
            getattr(self._futures.popitem()[1], "cancel", bool)()

    def _submitted(self, arguments: tuple[Any, ...]) -> Any:
        return self._executor.submit(self._work, *arguments)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except BrokenExecutor as error:
            raise InputError(
                "The executor lost a worker and cannot go on; perhaps the model's code crashed it "
                f"or took too much memory. {_RESUME}"
            ) from error


class _DaskTasks(Tasks):
    """`work` is sent to the scheduler once, and each worker fetches it with its first call.

    Scattered data would be lost with the workers that hold them, and a future of `work` would draw
    all calls to the one worker that made it.
    """

    def __init__(self, client: Any, work: Callable[..., Any]) -> None:
        super().__init__(client, work)
        self._name, self._slots, self._next_count = f"credibly-{secrets.token_hex(8)}", 1, 0.0
        packed = cloudpickle.dumps(work)
        with self._explaining():
            client.publish_dataset(packed, name=self._name)

    @property
    def slots(self) -> int:
        if monotonic() >= self._next_count:
            with self._explaining():
                self._slots = max(sum(self._executor.nthreads().values()), 1)
            self._next_count = monotonic() + _SECONDS_BETWEEN_COUNTS
        return self._slots

    def finished(self) -> list[tuple[Any, Any]]:
        """All that have ended, as each fetch is a round trip to the scheduler."""
        with self._explaining():
            try:
                names = [self._ended.get(timeout=_SECONDS_BETWEEN_COUNTS)]
            except Empty:
                return []
            names += [self._ended.get() for _ in range(self._ended.qsize())]
            answers = self._executor.gather([self._futures[name] for name in names])
        for name in names:
            del self._futures[name]
        return list(zip(names, answers, strict=True))

    def close(self) -> None:
        if is_open(self._executor):
            with suppress(OSError):  # with the scheduler, all that it held is gone
                self._executor.cancel(list(self._futures.values()))
                self._executor.unpublish_dataset(self._name)
        self._futures.clear()

    def _submitted(self, arguments: tuple[Any, ...]) -> Any:
        return self._executor.submit(_on_dask, self._name, _process(), *arguments, pure=False)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        from distributed import KilledWorker

        again = f"connect a new one. {_RESUME}"
        if not is_open(self._executor):
            raise InputError(f"The Dask client is closed or has lost its scheduler, so {again}")
        try:
            yield
        except KilledWorker as error:
            raise InputError(
                f"{error.allowed_failures + 1} Dask workers in a row died at one task; perhaps the "
                f"model's code crashes there or takes too much memory. See their logs. {_RESUME}"
            ) from error
        except (CancelledError, OSError) as error:
            raise InputError(
                f"Dask reports {error!r}. If the client is closed or cut off, {again}"
            ) from error


def _process() -> str:
    return f"{_INTERPRETER}-{os.getpid()}"


@lru_cache(maxsize=2)
def _fetched(name: str) -> Any:
    from distributed import get_client

    packed = get_client().get_dataset(name)
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise InputError(
            f"A Dask worker cannot load the model ({type(error).__name__}: {error}). Give every "
            "worker the Python and the packages that this process has."
        ) from None


def _on_dask(name: str, sender: str, *arguments: Any) -> Any:
    from distributed import get_worker

    _thread.is_only_one = get_worker().state.nthreads == 1 and sender != _process()
    return _fetched(name)(*arguments)


def tasks_on(executor: Any, work: Callable[..., Any]) -> Tasks:
    """Dask repeats a call whose worker died, so `work` must give the same answer each time."""
    return (_DaskTasks if is_dask(executor) else Tasks)(executor, work)
