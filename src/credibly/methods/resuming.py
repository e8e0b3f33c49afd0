"""The file that a run is resumed from: whole at every moment, and known to be that run's."""

import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np

from credibly.common.atomic import check_writable, replacing
from credibly.common.formats import OPENING_BYTES, likeness
from credibly.errors import InputError, listed
from credibly.methods.evaluator import Evaluate
from credibly.methods.numerics import Floats
from credibly.methods.spread.team import current_team
from credibly.methods.starts import find_starts
from credibly.methods.target import Target

State = TypeVar("State")

_MOST_TIME_WRITING = 0.1
_ADVICE = "Delete it or give another path to start afresh."
_SIGNS_OF_DAMAGE = BadZipFile, EOFError, OSError, LookupError, ValueError, TypeError, RuntimeError


def refusal(path: Path, what: str) -> InputError:
    return InputError(f"{path} is the checkpoint of {what}. {_ADVICE}")


def unreadable(path: Path, what: str) -> InputError:
    if not os.access(path, os.R_OK):
        return InputError(f"{path} may not be read. Change its permissions, or give another path.")
    with path.open("rb") as file:
        hint = likeness(file.read(OPENING_BYTES))
    return InputError(f"{path} is not {what}, or it is damaged.{hint} {_ADVICE}")


def check_version(path: Path, found: int, latest: int) -> None:
    if found > latest:
        raise InputError(f"{path} comes from a newer credibly. Upgrade to resume it.")


def check_settings(path: Path, theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    if other := [f"{k}={v!r}" for k, v in theirs.items() if ours.get(k) != v]:
        raise refusal(path, f"a run with {listed(other)}. Use the same to resume it")


def signature_of(target: Target, evaluate: Evaluate) -> Floats:
    """What the model gives at a few fixed positions.

    Unlike a hash of the program, it outlasts an upgrade of JAX, and it sees data that the model
    reads from anywhere.
    """
    probes = find_starts(target.model, evaluate, 2, np.random.default_rng(0))[0]
    values = [*evaluate(probes), *target.constrain(probes).values()]
    return np.concatenate([np.ravel(value) for value in values], dtype=np.float64)


class RunFile:
    """An archive of arrays and a JSON header. `settings` and `signature` tell it from others."""

    def __init__(
        self, path: Path, form: tuple[str, int], settings: dict[str, Any], signature: Floats
    ) -> None:
        """`form` is the name of the format and its latest version."""
        check_writable(path)
        self._path, (self._format, self._version), self._signature = path, form, signature
        self.settings = json.loads(json.dumps(settings))
        self._next_due = 0.0

    @property
    def is_due(self) -> bool:
        """The clock decides only how often to write; it has no effect on the draws."""
        return time.monotonic() >= self._next_due

    def write(self, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        if not current_team().is_first:  # all have the same state, and read the first one's file
            return
        began = time.monotonic()
        own = {"format": self._format, "version": self._version, "settings": self.settings}
        text = np.array(json.dumps({**own, **header}))
        with replacing(self._path) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, header=text, signature=self._signature, **arrays)
        self._next_due = began + (time.monotonic() - began) / _MOST_TIME_WRITING

    def read(self, parse: Callable[[dict[str, Any], Any], State]) -> State | None:
        """What `parse` makes of the header and the arrays; `None` for an absent or empty file."""
        if not self._path.exists() or not self._path.stat().st_size:
            return None
        try:
            with self._path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                header = json.loads(arrays["header"].item())
                self._check_format(header)
                self._check_same_run(header["settings"], arrays["signature"])
                return parse(header, arrays)
        except InputError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            raise unreadable(self._path, "a credibly checkpoint of a sampler") from error

    def _check_format(self, header: dict[str, Any]) -> None:
        if header["format"] != self._format:
            check_settings(self._path, {"method": header["settings"]["method"]}, self.settings)
            raise ValueError(header["format"])
        check_version(self._path, header["version"], self._version)

    def _check_same_run(self, settings: dict[str, Any], signature: Floats) -> None:
        if (
            list(settings["variables"].items()) != list(self.settings["variables"].items())
            or signature.shape != self._signature.shape
            or not np.allclose(signature, self._signature, rtol=1e-11, atol=1e-11, equal_nan=True)
        ):
            raise refusal(self._path, "another model or other data")
        check_settings(self._path, settings, self.settings)
