"""A checkpoint: every simulation's result, from which a deterministic run is replayed.

The file is a line of JSON and then records, appended as they come. Each is `_HEAD`, its
parameters and summaries as float64, its fates, its texts, and a CRC-32 of all that.
"""

import json
import os
import struct
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from credibly.common.atomic import check_writable, replacing, writing_to
from credibly.errors import InputError
from credibly.methods.resuming import check_settings, check_version, refusal, unreadable
from credibly.methods.simulation.running.batch import Batch, Fate, Outcome
from credibly.modeling.protocols import Simulating

FORMAT, VERSION = "credibly-simulations", 1
_OPENING = json.dumps({"format": FORMAT})[:-1].encode()
_HEAD, _CRC = struct.Struct("<QII"), struct.Struct("<I")  # start, rows, bytes of text
_SECONDS_BETWEEN_SYNCS = 1.0  # against a power cut; a kill loses nothing that was written


def are_close(ours: Any, theirs: Any) -> bool:
    """Up to the rounding of another machine."""
    if np.shape(ours) != np.shape(theirs):
        return False
    return np.allclose(ours, theirs, rtol=1e-9, atol=1e-300, equal_nan=True)


def _table(batch: Batch) -> NDArray[np.float64]:
    columns = [batch.params[name].reshape(batch.size, -1) for name in sorted(batch.params)]
    return np.concatenate(columns, axis=1, dtype="<f8")


class Journal:
    """It changes the file only when a new result is added."""

    def __init__(self, path: Path, model: Simulating, settings: Mapping[str, Any]) -> None:
        check_writable(path)
        header = {
            "format": FORMAT,
            "version": VERSION,
            "settings": dict(settings),
            "shapes": dict(model.layout.shapes),
            "observed": model.observed_summary.tolist(),
        }
        self._line = json.dumps(header, default=lambda value: value.tolist()).encode() + b"\n"
        self._path, self._header = path, json.loads(self._line)
        self._records: list[tuple[Outcome, NDArray[np.float64]]] = []
        self._unwritten: list[bytes] = []
        self._file: BinaryIO | None = None
        self._end, self._next_sync = 0, 0.0
        if path.exists() and path.stat().st_size:
            self._read()

    def refusal(self, what: str) -> InputError:
        return refusal(self._path, what)

    def replay(self, batch: Batch) -> list[Outcome]:
        """Those on record for the next `batch` of the run."""
        found, reached, table = list[Outcome](), batch.start, _table(batch)
        while self._records and self._records[-1][0].start < batch.start + batch.size:
            outcome, theirs = self._records.pop()
            if not are_close(table[outcome.start - batch.start :][: len(theirs)], theirs):
                raise self.refusal(
                    "another model or release: it simulated other parameters, as with another prior"
                )
            if outcome.start >= reached:  # else two runs shared the file
                found.append(outcome)
                reached = outcome.start + len(theirs)
        return found

    def add(self, outcome: Outcome, batch: Batch) -> None:
        """Nothing is written before a success, so a broken simulator leaves no file in the way."""
        first, rows = outcome.start - batch.start, len(outcome.fates)
        text = json.dumps([outcome.traceback, outcome.ending]).encode()
        arrays = _table(batch.part(first, first + rows)), outcome.summaries.astype("<f8")
        head = _HEAD.pack(outcome.start, rows, len(text))
        record = b"".join([head, *(a.tobytes() for a in (*arrays, outcome.fates)), text])
        self._unwritten += [record, _CRC.pack(zlib.crc32(record))]
        if not self._end and Fate.SUCCEEDED not in outcome.fates:
            return
        data, self._unwritten = b"".join(self._unwritten), []
        if not self._end:
            with replacing(self._path) as scratch:
                self._end = scratch.write_bytes(self._line + data)
            return
        with writing_to(self._path):
            self._append(data)

    def _append(self, data: bytes) -> None:
        if self._file is None:
            os.truncate(self._path, self._end)  # a torn record
            self._file = self._path.open("ab")
        self._file.write(data)
        self._file.flush()
        if (now := time.monotonic()) >= self._next_sync:
            os.fsync(self._file.fileno())
            self._next_sync = now + _SECONDS_BETWEEN_SYNCS

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with writing_to(self._path), file:
                os.fsync(file.fileno())

    def _read(self) -> None:
        try:
            with self._path.open("rb") as file:
                if file.read(len(_OPENING)) != _OPENING:
                    raise ValueError("another kind of file")
                if not (line := file.readline()).endswith(b"\n"):
                    raise ValueError("cut short")
                self._check_same_run(json.loads(_OPENING + line))
                self._records = sorted(self._whole_records(file), key=lambda r: -r[0].start)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise unreadable(self._path, "a checkpoint of simulations") from error

    def _check_same_run(self, theirs: dict[str, Any]) -> None:
        ours = self._header
        check_version(self._path, theirs["version"], VERSION)
        if theirs["shapes"] != ours["shapes"]:
            raise self.refusal("another model, with other parameters")
        if not are_close(theirs["observed"], ours["observed"]):
            raise self.refusal("another model, with other data or another summary")
        check_settings(self._path, theirs["settings"], ours["settings"])

    def _whole_records(self, file: BinaryIO) -> Iterator[tuple[Outcome, NDArray[np.float64]]]:
        width = int(sum(np.prod(shape) for shape in self._header["shapes"].values()))
        size, self._end = len(self._header["observed"]), file.tell()
        length = self._path.stat().st_size
        while len(head := file.read(_HEAD.size)) == _HEAD.size:
            start, rows, text = _HEAD.unpack(head)
            numbers = rows * (width + size)
            if file.tell() + 8 * numbers + rows + text + _CRC.size > length:
                return
            body = file.read(8 * numbers + rows + text)
            if file.read(_CRC.size) != _CRC.pack(zlib.crc32(head + body)):
                return
            params, summaries = np.split(np.frombuffer(body, "<f8", numbers), [rows * width])
            fates, self._end = np.frombuffer(body, np.uint8, rows, 8 * numbers), file.tell()
            texts = json.loads(body[-text:])
            outcome = Outcome(start, summaries.reshape(rows, size), fates, *texts)
            yield outcome, params.reshape(rows, width)
