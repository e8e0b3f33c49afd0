"""Write a file so that a kill or a full disk leaves the old one whole."""

import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from credibly.errors import InputError

_SCRATCH = re.compile(r"\.credibly-([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}\.tmp")
_SECONDS_TO_WRITE = 3600  # at most, as nothing else shows whether another machine still writes
_MANY_FILES = 1000
_crowded: set[Path] = set()  # folders that are too slow to list at every write


def _machine() -> str:
    """A mark of the processes that know each other's numbers.

    A host's name is not enough, as containers may share it and number their processes apart.
    """
    marks = [platform.node()]
    with suppress(OSError):  # Linux alone has these
        marks.append(str(Path("/proc/self/ns/pid").readlink()))
        marks.append(Path("/proc/sys/kernel/random/boot_id").read_text())
    return f"{zlib.crc32(' '.join(marks).encode()):08x}"


_MACHINE = _machine()


def check_writable(path: Path) -> None:
    """Raise now what writing to `path` would raise after the work is done."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the path of a file.")
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is not writable. Choose another.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Makes the system's error, such as that of a full disk, name `path`."""
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        cause = f"{os.strerror(error.errno)} (what was saved before is intact)"
        raise OSError(error.errno, cause, str(path)) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` if the block ends without an error.

    It lies in a folder of its own, since a library may make further files beside it.
    """
    check_writable(path)
    target = path.resolve()  # a link keeps pointing at its target
    folder = target.with_name(f".credibly-{_MACHINE}-{os.getpid()}-{secrets.token_hex(4)}.tmp")
    _sweep(target.parent)
    try:
        with writing_to(path):
            folder.mkdir()
            yield (scratch := folder / target.name)
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
            scratch.replace(target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sweep(parent: Path) -> None:
    """Removes the scratch folders of writers that were killed."""
    if parent in _crowded:
        return
    with suppress(OSError):  # a folder may be writable but not readable
        if len(entries := list(parent.iterdir())) > _MANY_FILES:
            _crowded.add(parent)
        for entry in entries:
            with suppress(OSError):  # its writer has just finished
                if (owner := _SCRATCH.fullmatch(entry.name)) and _is_left(entry, *owner.groups()):
                    shutil.rmtree(entry)


def _is_left(folder: Path, machine: str, process: str) -> bool:
    if machine == _MACHINE and os.name == "posix":
        try:
            os.kill(int(process), 0)  # which sends no signal
        except ProcessLookupError:
            return True
    changed = max(entry.stat().st_mtime for entry in (folder, *folder.iterdir()))
    return time.time() - changed > _SECONDS_TO_WRITE
