"""What the learners share: a state that saves as JSON, and resumes exactly."""

import json
import zlib
from abc import ABC, abstractmethod
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np

from credibly.common.atomic import replacing
from credibly.common.formats import likeness
from credibly.common.options import as_path
from credibly.errors import InputError

_KIND = "credibly.online"
_FORMAT = 1


class Learner(ABC):
    _stored: ClassVar[tuple[str, ...]]  # the attributes that rounds change
    _rounds = 0

    @property
    def rounds(self) -> int:
        """The number of updates so far."""
        return self._rounds

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The arguments that make a fresh learner of this shape."""

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings().items())
        return f"<{type(self).__name__}({settings}) after {self._rounds:,} rounds>"

    def to_json(self) -> str:
        """The whole state, for `from_json`."""
        document = {
            "kind": _KIND,
            "format": _FORMAT,
            "learner": next(name for name, kind in _kinds().items() if isinstance(self, kind)),
            "settings": self._settings(),
            "state": {name: _plain(getattr(self, f"_{name}")) for name in self._stored},
        }
        return json.dumps(document | {"checksum": _checksum(document)}, allow_nan=False)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state as JSON. A failure leaves any earlier file whole."""
        with replacing(as_path(path, "learner.json")) as scratch:
            scratch.write_text(self.to_json() + "\n", "utf-8")

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The learner that `to_json` described. It goes on as if it had never stopped."""
        if not isinstance(text, str | bytes):
            raise InputError(f"Give the text from to_json(), not {type(text).__name__}.")
        return cls._restored(text, "The text")

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        """The learner that `save` wrote. It goes on as if it had never stopped."""
        file = as_path(path, "learner.json")
        try:
            content = file.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}. Check the path.") from None
        return cls._restored(content, str(file), likeness(content))

    @classmethod
    def _restored(cls, text: str | bytes, source: str, hint: str = "") -> Self:
        document = _document(text, source, hint)
        try:
            learner = _kinds()[document["learner"]](**document["settings"])
            for name in learner._stored:
                fresh = getattr(learner, f"_{name}")
                setattr(learner, f"_{name}", _like(fresh, document["state"][name]))
        except (KeyError, TypeError, ValueError, OverflowError):
            raise _damaged(source) from None
        if not isinstance(learner, cls):
            raise InputError(
                f"{source} holds the state of {document['learner']}, not of {cls.__name__}. "
                f"Read it with {document['learner']}."
            )
        return learner


def _kinds() -> dict[str, type[Learner]]:
    return {kind.__name__: kind for kind in Learner.__subclasses__()}


def _document(text: str | bytes, source: str, hint: str) -> dict[str, Any]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(
            f"{source} is not JSON: it is cut short, or is no saved learner.{hint} Give what a "
            "learner's save() or to_json() wrote."
        ) from None
    if not isinstance(document, dict) or document.get("kind") != _KIND:
        raise InputError(
            f"{source} is no saved learner. Give what a learner's save() or to_json() wrote."
        )
    if isinstance(found := document.get("format"), int) and found > _FORMAT:
        raise InputError(
            f"{source} has format {found}, and this version of credibly reads formats up to "
            f"{_FORMAT}. Upgrade credibly."
        )
    if document.pop("checksum", None) != _checksum(document):
        raise _damaged(source)
    return document


def _damaged(source: str) -> InputError:
    return InputError(f"{source} is damaged, or was edited after saving. Use an earlier copy.")


def _checksum(document: dict[str, Any]) -> int:
    """Of the values alone, as a database may reorder the keys and write 1.0 as 1."""

    def number(text: str) -> float:
        return float(text) + 0.0  # -0.0 becomes 0.0

    values = json.loads(json.dumps(document), parse_int=number, parse_float=number)
    return zlib.crc32(json.dumps(values, sort_keys=True).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, np.random.Generator):
        state = value.bit_generator.state
        # As text, since most readers of JSON would round numbers of 128 bits.
        return {**state, "state": {name: hex(bits) for name, bits in state["state"].items()}}
    return value.tolist() if isinstance(value, np.ndarray) else value


def _like(fresh: Any, stored: Any) -> Any:
    """A stored value, with the type and shape that it has in a fresh learner."""
    if isinstance(fresh, np.random.Generator):
        bits = {name: int(text, 16) for name, text in dict(stored["state"]).items()}
        fresh.bit_generator.state = {**stored, "state": bits}
        return fresh
    if isinstance(fresh, np.ndarray):
        return np.array(stored, fresh.dtype).reshape(fresh.shape)
    return type(fresh)(stored)
