"""Tensors and plain values in one safetensors file. docs/networks.md defines the format."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, Self, TypeVar
from zlib import crc32

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from credibly.common.atomic import replacing
from credibly.deep.core.network import Network
from credibly.errors import InputError

FORMAT = 1
"""Raise it only for a change that an older reader would misread."""

_KINDS: dict[str, type] = {}
_Class = TypeVar("_Class", bound=type)


def stored_as(kind: str) -> Callable[[_Class], _Class]:
    """Let a file hold a dataclass. It has the kind and the fields' names, so neither may change."""

    def register(record: _Class) -> _Class:
        _KINDS[kind] = record
        return record

    return register


def _packed(values: Tensor) -> Tensor:
    """A copy with plain strides, which shares no memory."""
    return torch.empty(values.shape, dtype=values.dtype).copy_(values.detach())


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        total = crc32(_packed(tensors[name]).view(-1).view(torch.uint8).numpy().data, total)
    return total


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.networks: list[Network] = []
        self._kinds = {record: kind for kind, record in _KINDS.items()}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            key = str(len(self.tensors))
            self.tensors[key] = _packed(value)
            return {"tensor": key}
        if isinstance(value, Network):
            self.networks += [value] * (value not in self.networks)
            return {"network": self.networks.index(value)}
        if is_dataclass(value):
            own = {field.name: self(getattr(value, field.name)) for field in fields(value)}
            return {"kind": self._kinds[type(value)], "fields": own}
        if isinstance(value, Mapping):
            return {"pairs": [[key, self(entry)] for key, entry in value.items()]}
        return [self(entry) for entry in value] if isinstance(value, list | tuple) else value


@contextmanager
def _refusing_damage(origin: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{origin} is cut short, damaged or not from credibly.deep ({error}). Copy it "
            "again, or fit again. A posterior from credibly.fit opens with credibly.load."
        ) from error


def _check_origin(path: Path, metadata: Mapping[str, str], content: str) -> None:
    if "credibly_format" not in metadata:
        raise InputError(
            f"{path} holds plain weights, not a {content}. Load them into the module, and give "
            "that to deep.fit."
        )
    if (found := int(metadata["credibly_format"])) > FORMAT:
        raise InputError(
            f"{path} has format {found}, and this version of credibly reads formats up to "
            f"{FORMAT}. Upgrade credibly."
        )
    if (held := metadata["credibly_content"]) != content:
        raise InputError(f"{path} holds a {held}, not a {content}. Give another path.")


@dataclass(frozen=True)
class Archive:
    """All that a file holds, on the CPU. Reading it runs no code from it.

    Attributes:
        origin: Where it is from, for messages.
        manifest: JSON.
    """

    origin: str
    manifest: str
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, parts: Mapping[str, Any], with_networks: bool) -> Self:
        encode = _Encoder()
        manifest = {name: encode(part) for name, part in parts.items()}
        manifest["dtype"] = str(encode.networks[0].precise).removeprefix("torch.")
        if with_networks:
            manifest["networks"] = encode([network.description() for network in encode.networks])
        text = json.dumps(manifest, default=lambda number: number.item())
        return cls("The fit", text, encode.tensors)

    @classmethod
    def opened(cls, path: Path, content: str) -> Self:
        if not path.is_file():
            raise InputError(f"There is no file {path}. Check the path.")
        with _refusing_damage(path), safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            _check_origin(path, metadata, content)
            # Copies, as the file may be replaced while they live.
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            found = cls(str(path), metadata["credibly_manifest"], tensors)
            if found._checksum() != int(metadata["credibly_checksum"]):
                raise ValueError("its checksum is wrong")
        return found

    def _checksum(self) -> int:
        return checksum(self.tensors) ^ crc32(self.manifest.encode())

    def write(self, path: Path, content: str) -> None:
        metadata = {
            "credibly_format": str(FORMAT),
            "credibly_content": content,
            "credibly_manifest": self.manifest,
            "credibly_checksum": str(self._checksum()),
        }
        with replacing(path) as scratch:
            scratch.touch()
            usual = scratch.stat().st_mode
            try:
                save_file(self.tensors, scratch, metadata)
            except SafetensorError as error:
                raise OSError(f"Cannot write {path}: {error}") from error
            scratch.chmod(usual)  # safetensors lets only the owner read its files

    def read(self, part: str, networks: Sequence[Network] = ()) -> Any:
        """With `networks` in place of the stored ones, and tensors of their device and dtype."""
        with _refusing_damage(self.origin):
            manifest = json.loads(self.manifest)
            precise = getattr(torch, manifest["dtype"])

        def placed(values: Tensor) -> Tensor:
            if not networks:
                return values
            dtype = networks[0].precise if values.dtype == precise else None
            return values.to(networks[0].device, dtype)

        def decode(value: Any) -> Any:
            match value:
                case {"tensor": key}:
                    return placed(self.tensors[key])
                case {"network": index}:
                    return networks[index]
                case {"kind": kind, "fields": own}:
                    if kind not in _KINDS:
                        raise InputError(f"{self.origin} holds a {kind!r}. Upgrade credibly.")
                    return _KINDS[kind](**{name: decode(entry) for name, entry in own.items()})
                case {"pairs": pairs}:
                    return {key: decode(entry) for key, entry in pairs}
            return [decode(entry) for entry in value] if isinstance(value, list) else value

        with _refusing_damage(self.origin):
            return decode(manifest[part])
