"""A run's history in one file, from which the run goes on as if it had never stopped."""

from pathlib import Path
from typing import Any

from credibly.methods.forms import Form
from credibly.methods.mcmc.history import History
from credibly.methods.mcmc.metric import Floats, Metric
from credibly.methods.mcmc.warmup import Chains
from credibly.methods.resuming import RunFile
from credibly.methods.target import Target

FORMAT, VERSION = "credibly-checkpoint", 2


class Checkpoint:
    """The file of one run, which `settings` and `signature` tell from every other run."""

    def __init__(
        self, path: Path, settings: dict[str, Any], signature: Floats, target: Target
    ) -> None:
        self._file, self._target = RunFile(path, (FORMAT, VERSION), settings, signature), target

    def write(self, history: History, *, only_if_due: bool = False) -> None:
        if only_if_due and not self._file.is_due:
            return
        chains, count = history.chains, history.count
        header = {
            "evaluations": chains.evaluations,
            "least_effort": chains.least_effort,
            "setting": chains.setting,
        }
        arrays: dict[str, Any] = {
            "positions": chains.positions,
            "step_sizes": chains.step_sizes,
            "stranded": chains.stranded,
            **chains.metric._asdict(),
            "visited": history.visited,
            "statistics": history.statistics[:, :count],
            **{f"variable_{n}": v[:, :count] for n, v in enumerate(history.variables.values())},
        }
        if form := chains.form:
            arrays["centring"] = form.centring
            arrays |= {} if form.guess is None else {"hierarchy": form.guess}
        self._file.write(header, arrays)

    def read(self) -> History | None:
        """The history so far, or `None` if the file is absent or empty."""
        return self._file.read(self._history)

    def _history(self, header: dict[str, Any], arrays: Any) -> History:
        chains = Chains(
            arrays["positions"],
            Metric(*(arrays[name] for name in Metric._fields)),
            arrays["step_sizes"],
            arrays["stranded"],
            header["evaluations"],
            header["least_effort"],
            Form(self._target, arrays["centring"], arrays.get("hierarchy"))
            if "centring" in arrays
            else None,
            header.get("setting", {}),
        )
        names, statistics = self._file.settings["variables"], arrays["statistics"]
        variables = {name: arrays[f"variable_{n}"] for n, name in enumerate(names)}
        return History(chains, statistics.shape[1], variables, statistics, arrays["visited"])
