"""The one progress bar."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int = 0, total: int | None = None) -> None: ...


def _silent(stage: str, done: int = 0, total: int | None = None) -> None:
    """Shows nothing."""


@contextmanager
def progress_bar(shown: bool | None, first: str = "Compiling") -> Iterator[Progress]:
    """A bar on standard error. `None` shows it on a terminal only."""
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield _silent
        return

    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description:<24}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        progress.TimeElapsedColumn(),
        console=console,
        transient=console.is_terminal,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(first, total=None, count="")

        def show(stage: str, done: int = 0, total: int | None = None) -> None:
            count = f"{done:,}/{total:,}" if total else ""
            # Rich stops a task's clock once it is complete, and more stages follow.
            bar.update(task, description=stage, completed=done, total=(total or 0) + 1, count=count)

        yield show
