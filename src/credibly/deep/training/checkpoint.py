"""A training run's state in a file, which only the same run will take up."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from credibly.deep.core import archive
from credibly.deep.core.randomness import fingerprints
from credibly.deep.training.run import Run
from credibly.errors import InputError, listed

_CONTENT = "checkpoint"


class Checkpoint:
    def __init__(self, path: Path, options: Any, run: Run, epochs: int) -> None:
        problem, self._path = run.problem, path
        self._network = problem.network
        self._identity = {
            "method or options": repr((options.name, asdict(options), epochs, run.trained)),
            "seed": run.seed,
            "likelihood": problem.likelihood.name,
            "first weights": archive.checksum(problem.network.state),
            "data": [
                sum(int(fingerprints(data.identity(b), 0).sum()) for b in problem.batches(data))
                for data in (problem.data, run.validation)
                if data is not None
            ],
        }

    def read(self) -> dict[str, Any] | None:
        if not self._path.exists():
            return None
        stored = archive.Archive(self._path, _CONTENT)
        theirs = stored.read("identity")
        if differing := [name for name, ours in self._identity.items() if theirs.get(name) != ours]:
            raise InputError(
                f"{self._path} is the checkpoint of another run, which differs in its "
                f"{listed(differing)}. Give another path, or delete it."
            )
        return stored.read("state", [self._network])

    def write(self, state: dict[str, Any]) -> None:
        archive.write(self._path, _CONTENT, {"identity": self._identity, "state": state}, False)
