"""A training run's state in a file, which only the same run will take up."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from credibly.deep.core.archive import Archive, checksum
from credibly.deep.core.randomness import fingerprints, forked
from credibly.deep.training.run import Run
from credibly.errors import InputError, listed

_CONTENT = "checkpoint"


class Checkpoint:
    """Only the first rank touches the file. At a check, its state is that of every rank."""

    def __init__(self, path: Path, options: Any, run: Run, epochs: int) -> None:
        problem, self._path = run.problem, path
        self._network, self._ranks = problem.network, problem.ranks
        with self._ranks.failing_together(), forked():  # a loader's pass draws a seed
            own, *held = (
                sum(int(fingerprints(data.identity(b), 0).sum()) for b in problem.batches(data))
                for data in (problem.data, run.validation if self._ranks.is_first else None)
                if data is not None
            )
        self._identity: dict[str, Any] = {
            "method or options": repr((options.name, asdict(options), epochs, run.trained)),
            "seed": run.seed,
            "likelihood": problem.likelihood.name,
            "first weights": checksum(problem.network.state),
            "layers": problem.network.layers(),
            "ranks": self._ranks.count,
            "data": [*self._ranks.gathered(own), *held],
        }

    def read(self) -> dict[str, Any] | None:
        stored = self._ranks.from_first(self._opened)
        return None if stored is None else stored.read("state", [self._network])

    def _opened(self) -> Archive | None:
        if not self._path.exists():
            return None
        stored, ours = Archive.opened(self._path, _CONTENT), self._identity
        theirs = {"ranks": 1, "layers": ours["layers"]} | stored.read("identity")  # if it is older
        if theirs["ranks"] != ours["ranks"]:
            raise InputError(
                f"{self._path} is the checkpoint of a run with a world size of {theirs['ranks']}, "
                f"and this one has {ours['ranks']}, so its steps are others. Start as many "
                "processes as before, or give another path."
            )
        if differing := [name for name in ours if theirs.get(name) != ours[name]]:
            raise InputError(
                f"{self._path} is the checkpoint of another run, which differs in its "
                f"{listed(differing)}. Give another path, or delete it."
            )
        return stored

    def write(self, state: dict[str, Any]) -> None:
        parts = {"identity": self._identity, "state": state}
        with self._ranks.failing_together():
            if self._ranks.is_first:
                Archive.of(parts, with_networks=False).write(self._path, _CONTENT)
