"""The driver of all samplers: chains, chunks, progress, checkpoint, Ctrl-C and the stop rule."""

from dataclasses import replace
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np

from credibly.methods.mcmc.checkpoint import Checkpoint
from credibly.methods.mcmc.crew import Crew
from credibly.methods.mcmc.history import THINNING, History
from credibly.methods.mcmc.metric import Floats
from credibly.methods.mcmc.neck import Necks
from credibly.methods.mcmc.program import STATISTICS, Tuning
from credibly.methods.method import Run, plain
from credibly.methods.numerics import Stage, collector_paused
from credibly.methods.resuming import signature_of
from credibly.methods.target import Target
from credibly.results.result import Mode, Origin, Result

if TYPE_CHECKING:
    from credibly.methods.mcmc.sampler import Sampler

_FIRST_CHECK = 2000  # draws of all chains together
_MOST_VISITED = 8000
_MOST_BYTES_BY_DEFAULT = 2e9
_MOST_KEPT_NUMBERS = 4e6  # of the positions, which only compression needs
_SPARE = 1.15  # a check costs time, so aim a little past the estimate
_OF_LENGTH_ONLY = ("draws", "max_evaluations")


def sample(sampler: "Sampler", target: Target, run: Run) -> Result:
    target.check_room(sampler.chains * (sampler.draws or sampler._fewest_draws))
    with collector_paused():
        crew = sampler._crew(target, run.seed)
    most_draws = int(_MOST_BYTES_BY_DEFAULT / max(sampler.chains * target.draw_bytes, 1))
    with crew:
        return _Driver(sampler, crew, run, most_draws).sample()


class _Driver:
    _history: History

    def __init__(self, sampler: "Sampler", crew: Crew, run: Run, most_draws: int) -> None:
        self._sampler, self._crew, self._run, self._most_draws = sampler, crew, run, most_draws
        self._target = crew.program.target
        _ = self._target.constrain  # it compiles during the warm-up
        self._checkpoint = self._open_checkpoint() if run.checkpoint else None
        self._modes: tuple[Mode, ...] | None = None
        self._necks: Necks | None = None
        self._unbounded: list[str] = []
        self._positions: list[Floats] = []

    def _open_checkpoint(self) -> Checkpoint:
        assert self._run.checkpoint
        settings = {k: v for k, v in plain(self._sampler).items() if k not in _OF_LENGTH_ONLY}
        settings |= {"method": self._sampler.name, "seed": self._run.seed}
        settings["variables"] = {name: v.shape for name, v in self._target.variables.items()}
        signature = signature_of(self._target, self._crew.program.evaluate)
        return Checkpoint(self._run.checkpoint, settings, signature, self._target)

    def sample(self) -> Result:
        resumed = self._checkpoint.read() if self._checkpoint else None
        self._history = resumed or History.empty(
            self._sampler._warm_up(self._crew, self._run), self._target.variables
        )
        form = self._history.chains.form
        self._crew = self._sampler._settled(self._crew, self._history.chains)
        try:
            if self._sampler.draws or not self._run.check:
                return self._draw_up_to(int(self._sampler.draws or 4 * self._sampler._fewest_draws))
            return self._draw_until_enough()
        except KeyboardInterrupt:
            self._save()
            if not self._history.count:
                raise
            return self._result(self._history, interrupted=True)
        finally:
            self._target.evaluations += form.target.evaluations if form else 0

    @property
    def _chunk(self) -> int:
        return self._crew.program.rows

    def _draw_until_enough(self) -> Result:
        goal = max(_FIRST_CHECK / self._sampler.chains, self._sampler._fewest_draws)
        while True:
            count = ceil(goal / self._chunk) * self._chunk
            result = self._draw_up_to(count)
            shortfall = self._run.shortfall(result)
            spent = result.statistics["n_steps"].sum()
            most = min(count * self._sampler.max_evaluations / spent, self._most_draws)
            if shortfall <= 1 or most <= count:
                return result
            goal = min(count * min(shortfall * _SPARE, 2), most)

    def _draw_up_to(self, count: int) -> Result:
        """Only whole chunks are saved, so that any run can go on from any other's checkpoint."""
        if count > self._history.count:
            self._history = self._history.resized(count)
        while self._history.count + self._chunk <= count:
            self._history = self._extended(self._chunk, count)
            self._save(only_if_due=True)
        self._save()
        rest = count - self._history.count
        history = (self._extended(rest, count) if rest > 0 else self._history).resized(count)
        if self._run.check and self._modes is None:
            self._search(history)
        return self._result(history, necks=self._missed_necks(history))

    def _extended(self, count: int, goal: int) -> History:
        history, chains = self._history, self._history.chains
        self._run.progress("Sampling", history.count, goal)
        name = (Stage.SAMPLING, history.count)
        tuning = Tuning(self._crew.program.max_effort, least_effort=chains.least_effort)
        levels = None
        if self._sampler._keeps_level and history.count:
            levels = history.statistics[:, history.count - 1, STATISTICS.index("lp")]
        segment = self._crew.run(
            name, chains.positions, chains.metric, chains.step_sizes, tuning, count, levels
        )
        kept = sum(piece.shape[1] for piece in self._positions)
        if kept == history.count and kept * chains.positions.size < _MOST_KEPT_NUMBERS:
            self._positions.append(segment.positions)
        return history.extended(segment, self._crew.program.target.constrain(segment.positions))

    def _save(self, *, only_if_due: bool = False) -> None:
        if self._checkpoint:
            self._checkpoint.write(self._history, only_if_due=only_if_due)

    def _search(self, history: History) -> None:
        self._run.progress("Looking for other modes", history.count, history.count)
        log_densities = history.statistics[..., STATISTICS.index("lp")]
        visited = history.visited_by(history.count).reshape(-1, self._target.size)
        visited = visited[:: -(-len(visited) // _MOST_VISITED)]
        form, elsewhere = (
            history.chains.form,
            np.reshape(self._run.elsewhere, (-1, self._target.size)),
        )
        stranded = np.vstack(
            [history.chains.stranded, form.inward(elsewhere) if form else elsewhere]
        )
        chains = replace(history.chains, stranded=stranded)
        modes, self._unbounded = self._sampler._search(self._crew, chains, visited, log_densities)
        self._modes = tuple(m._replace(position=self._as_written(m.position)) for m in modes)

    def _missed_necks(self, history: History) -> tuple[Mode, ...]:
        """Anew for each check, as further draws may go deeper."""
        statistics = history.named_statistics()
        # Trajectories that come near a neck diverge, and other moves give no sign of it.
        may_miss = statistics["diverging"].any() or np.isnan(statistics["energy"]).all()
        if not (self._run.check and self._sampler._looks_for_necks and may_miss):
            return ()
        visited = self._as_written(history.visited_by(history.count).reshape(-1, self._target.size))
        self._necks = self._necks or Necks(self._target, visited)
        return self._necks.missed(visited, self._crew.rng(Stage.SEARCH, 4))

    def _as_written(self, positions: Any) -> Any:
        form = self._history.chains.form
        return form.outward(positions) if form else positions

    def _result(
        self, history: History, *, necks: tuple[Mode, ...] = (), interrupted: bool = False
    ) -> Result:
        history = history.resized(history.count)
        record = {
            "seed": self._run.seed,
            "options": plain(self._sampler),
            "min_steps": history.chains.least_effort,
            "max_steps": self._crew.program.max_effort,
            "moved_chains": len(history.chains.stranded),
            "unbounded": self._unbounded,
            "interrupted": interrupted,
            **self._sampler._notes(self._crew, history.chains),
        }
        if form := history.chains.form:
            owners = self._target.model.layout.owners[form.centring < 1]
            record["recentred"] = list(dict.fromkeys(owners.tolist()))
        origin = Origin(history.visited_by(history.count), THINNING)
        if self._positions:  # or else they are in the run that this one resumes
            origin = Origin(np.concatenate(self._positions, axis=1)[:, : history.count])
        origin = origin._replace(positions=self._as_written(origin.positions))
        axes = self._target.model.axes
        result = Result(self._sampler.name, history.variables, axes, origin=origin)
        modes = None if self._modes is None else (*self._modes, *necks)
        return replace(
            result, statistics=history.named_statistics(), record=record, missed_modes=modes
        )
