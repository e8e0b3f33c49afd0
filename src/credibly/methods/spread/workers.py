"""`executor=`: each stretch of each chain is a task, for a Dask client or any other executor.

A task names its own random stream, so one that is repeated after a worker's death changes nothing.
"""

import pickle
import threading
from collections.abc import Callable, Iterable, Sequence
from copy import copy, deepcopy
from functools import lru_cache, partial
from typing import Any

import cloudpickle

from credibly.common.executors import Tasks, check_executor, tasks_on
from credibly.errors import InputError
from credibly.methods.numerics import numerics
from credibly.methods.spread.team import Team

_building = threading.Lock()  # a worker's threads share one program


@lru_cache(maxsize=4)
def _program(recipe: bytes) -> Any:
    try:
        build = pickle.loads(recipe)
    except Exception as error:
        raise InputError(
            f"A worker cannot load the model ({type(error).__name__}: {error}). Give every "
            "worker the Python and the packages that this process has."
        ) from None
    return build()


def _run_chain(recipe: bytes, variation: dict[str, Any], course: tuple[Any, ...]) -> list[Any]:
    with numerics():
        with _building:
            program = copy(_program(recipe))
        vars(program).update(variation)
        return list(program.run(*deepcopy(course)))  # a retry needs its stream unused


def _packed(recipe: Callable[[], Any]) -> bytes:
    try:
        return cloudpickle.dumps(recipe)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"The model cannot be sent to a worker ({error}). Open files, locks and connections "
            "inside its function, or leave executor out."
        ) from error


class WorkerTeam(Team):
    """This process steers the method. `close` leaves the executor open."""

    def __init__(self, executor: Any) -> None:
        check_executor(executor)
        context = getattr(executor, "_mp_context", None)
        if context is not None and context.get_start_method() == "fork":
            raise InputError(
                "JAX hangs in a forked process. Give the executor "
                "mp_context=multiprocessing.get_context('spawn')."
            )
        self._executor, self._tasks = executor, dict[Any, Tasks]()

    def chains(self, program: Any, courses: Sequence[tuple[Any, ...]]) -> list[Iterable[Any]]:
        if (recipe := getattr(program, "recipe", None)) is None:
            return super().chains(program, courses)
        if recipe not in self._tasks:
            self._tasks[recipe] = tasks_on(self._executor, partial(_run_chain, _packed(recipe)))
        tasks, found = self._tasks[recipe], dict[int, Any]()
        variation = {name: getattr(program, name) for name in program.varied}
        for chain, course in enumerate(courses):
            tasks.submit(chain, variation, course)
        while len(found) < len(courses):
            found.update(tasks.finished())
        return [found[chain] for chain in range(len(courses))]

    def close(self) -> None:
        while self._tasks:
            self._tasks.popitem()[1].close()
