"""Where a run of particles stands, in one file from which it goes on as if it had never stopped."""

import json
from typing import Any

import numpy as np

from credibly.methods.mcmc.metric import Metric
from credibly.methods.method import Method, Run, plain
from credibly.methods.numerics import Floats
from credibly.methods.resuming import RunFile, signature_of
from credibly.methods.smc.bridge import Cloud
from credibly.methods.smc.loop import Passage
from credibly.methods.smc.moves import Tuned
from credibly.methods.smc.reference import Cushioned, Reference
from credibly.methods.smc.rounds import Plan, Round, Standing
from credibly.methods.smc.tempering import Midway
from credibly.methods.target import Target
from credibly.methods.variational.normal import Normal

FORMAT, VERSION = "credibly-smc-checkpoint", 1

# The file names these types and their fields, so a change to either needs a new version.
_FIELDS: dict[type, tuple[str, ...]] = {
    **{kind: kind._fields for kind in (Standing, Plan, Passage, Midway, Tuned, Cloud, Metric)},
    Round: ("cloud", "reference", "log_evidences", "is_normalised", "shares", "notes", "missed"),
    Reference: ("parts", "log_shares"),
    Cushioned: ("mean", "metric", "freedom"),
    Normal: ("mean", "metric"),
}
_KINDS = {kind.__name__: kind for kind in _FIELDS}


def _packed(value: Any, arrays: dict[str, Any]) -> Any:
    """As JSON can hold it, with its arrays put into `arrays`."""
    if type(value) in _FIELDS:
        fields = {name: _packed(getattr(value, name), arrays) for name in _FIELDS[type(value)]}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, np.ndarray):
        arrays[name := f"array_{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        return [_packed(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(text: str, arrays: Any) -> Any:
    def revived(entries: dict[str, Any]) -> Any:
        if "array" in entries:
            return arrays[entries["array"]]
        return _KINDS[entries.pop("type")](**entries) if "type" in entries else entries

    return json.loads(text, object_hook=revived)


def _signature(target: Target) -> Floats:
    def without_differences(positions: Floats) -> tuple[Floats, Floats]:
        return target.log_densities(positions), np.zeros_like(positions)

    before = target.evaluations
    signature = signature_of(
        target, target.evaluate if target.has_gradient else without_differences
    )
    target.evaluations = before  # the run goes by this count
    return signature


class Checkpoint:
    """Every option steers the rounds, so a run can go on only with the options that it had.

    `rng` is the stream that finds the modes before the rounds, and is drawn from again after them.
    """

    def __init__(self, method: Method, target: Target, run: Run, rng: np.random.Generator) -> None:
        assert run.checkpoint
        settings = {**plain(method), "method": method.name, "seed": run.seed, "check": run.check}
        settings["variables"] = {name: v.shape for name, v in target.variables.items()}
        self._file = RunFile(run.checkpoint, (FORMAT, VERSION), settings, _signature(target))
        self._rng = rng
        self._unwritten: Standing | None = None

    def note(self, standing: Standing) -> None:
        """It is written now if that is due, and else by `flush` unless a later one comes."""
        self._unwritten = standing
        if self._file.is_due:
            self.flush()

    def flush(self) -> None:
        if standing := self._unwritten:
            self._unwritten, arrays = None, dict[str, Any]()
            text = json.dumps(_packed(standing, arrays))
            self._file.write({"standing": text, "stream": self._rng.bit_generator.state}, arrays)

    def read(self) -> Standing | None:
        """`None` if the file is absent or empty."""
        return self._file.read(self._standing)

    def _standing(self, header: dict[str, Any], arrays: Any) -> Standing:
        self._rng.bit_generator.state = header["stream"]
        return _unpacked(header["standing"], arrays)
