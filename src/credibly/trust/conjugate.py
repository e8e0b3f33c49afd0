"""The verdict on a model of nodes, without compiling anything.

Linear response settles it where many rows make the posterior nearly normal. Elsewhere exact Gibbs
chains start from the approximation. Fresh starts then look for another optimum.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from credibly.methods.cavi import response
from credibly.methods.cavi.ascent import Sweep
from credibly.methods.cavi.chains import ConjugateChains, work
from credibly.methods.cavi.passing import draw
from credibly.methods.cavi.rivals import best_rival, optimum_near
from credibly.methods.mcmc.warmup import memory
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.target import Target
from credibly.modeling.nodes.graph import Graph
from credibly.modeling.protocols import Conjugate
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.approximations import Check, Evidence, conclude
from credibly.trust.chains import Examination
from credibly.trust.discrepancy import Discrepancy
from credibly.trust.findings import Finding
from credibly.trust.reference import Testimony, of_chains
from credibly.trust.unchecked import unchecked
from credibly.verdict import TOLERANCE, Level, Verdict

_FEWEST_CHAINS, _MOST_CHAINS, _CHAIN_NUMBERS = 8, 64, 400_000
_WINDOWS, _MOST_WORK, _MOST_NUMBERS = (8, 16, 32, 64, 128, 256), 3e8, 5e7
_MOST_HELD = 1e8
_SAMPLED_ENTRIES = 500
_BETTER, _TELLING = 1.0, -9.0  # a rival's lead in the bound
_ON_OVERLAP = (
    "Independent factors are too narrow wherever components overlap. Means and predictions usually "
    "suffer far less than intervals."
)


class _Some(Scalars):
    """Only the `chosen` entries."""

    def __init__(self, result: Result, chosen: NDArray[np.intp]) -> None:
        super().__init__(result)
        self._chosen = chosen

    def __len__(self) -> int:
        return len(self._chosen)

    def name(self, entry: int) -> str:
        return super().name(self._chosen[entry])

    def take(self, entries: NDArray[np.intp]) -> Floats:
        return super().take(self._chosen[entries])


def _rivalry(lead: float) -> list[Finding]:
    if lead > _BETTER:
        reason = (
            f"Other starts found a better optimum, whose bound is higher by {lead:,.1f}. Fit "
            "again with more starts, or call refine()."
        )
        return [Finding("bad", reason)]
    if lead > _TELLING:
        reason = (
            f"Other starts found another way to divide the rows, with a bound within "
            f"{abs(lead):.1f} of this one's, so it may hold much of the posterior. Try another "
            "number of components, or call refine()."
        )
        return [Finding("doubtful", reason)]
    return []


def _on_labels(graph: Graph) -> list[str]:
    return graph.is_exchangeable * [
        "The components can swap labels, so one labelling is judged, within one mode: the exact "
        "posterior repeats it for every order of the labels."
    ]


class _ConjugateCheck(Check):
    def __init__(self, result: Result, target: Target, run: Run, optimum: Sweep) -> None:
        super().__init__(result, target, run)
        assert isinstance(target.model, Conjugate)
        self._model, self._optimum = target.model, optimum
        self._rng = stream(run.seed, Stage.CHECK)
        self._is_normal = response.applies(self._model.graph, optimum)
        self._chosen = np.arange(len(self._scalars))

    @property
    def _noise(self) -> float:
        """An upper limit of the draws' Monte Carlo errors, which linear response cannot see."""
        return float(np.sqrt(2 * np.log(20 * len(self._scalars)) / self._scalars.draws))

    def examine(self, patient: bool) -> list[Finding]:
        if not (self._is_normal or _FEWEST_CHAINS * self._model.graph.breadth < _MOST_HELD):
            reason = (
                "The data are too large to check by exact chains, and some parameters have too few "
                "rows for linear response. Expect spreads that are too small. Fit a sample of the "
                "rows for a verdict."
            )
            return [Finding("doubtful", reason)]
        findings = super().examine(patient)
        if self.error is not None:
            self.error = max(self.error, self._noise / 2)
        return findings

    def _by_response(self) -> tuple[Level, Evidence]:
        found = response.respond(self._model, self._optimum, self._rng)
        tables = [x.reshape(self._scalars.draws, -1) for x in self.result.draws.values()]
        drawn = np.hstack([[x.mean(axis=0), x.std(axis=0)] for x in tables])
        widths = drawn[1] * np.exp(found.widenings)
        true = np.array([drawn[0] + found.shifts * drawn[1], widths])
        errors = np.array([(drawn[0] - true[0]) / widths, -found.widenings])
        doubts = np.hypot(self._noise / 2, [np.full_like(widths, found.remainder), found.doubts])
        entries = np.flatnonzero(widths > 0)
        drawn, true, errors, doubts = (x[:, entries] for x in (drawn, true, errors, doubts))
        heavy, sizes = np.zeros(len(entries), bool), np.abs(errors)
        gap = Discrepancy(entries, heavy, drawn, true, errors, doubts, sizes, sizes)
        source = "the linear response of the fit, which is accurate with so many rows"
        evidence = Evidence(Testimony(np.ones((1, 1)), source), gap)
        if not len(entries) or evidence.is_off:
            return "bad", evidence
        return "good" if gap.upper.max() < TOLERANCE else "doubtful", evidence

    def _measure(self, patient: bool) -> tuple[Level, Evidence] | None:
        self._run.progress("Checking")
        if not self._is_normal:
            return self._by_chains(patient)
        first = self._by_response()
        if first[0] != "doubtful" or not self._can_afford(_FEWEST_CHAINS, _WINDOWS[-1]):
            return first
        return self._by_chains(patient)

    def _by_chains(self, patient: bool) -> tuple[Level, Evidence] | None:
        """One entry that is off is enough, so a sample of many is tried first."""
        every = self._scalars
        if len(every) > 2 * _SAMPLED_ENTRIES:
            self._chosen = np.sort(self._rng.choice(len(every), _SAMPLED_ENTRIES, replace=False))
            self._scalars = _Some(self.result, self._chosen)
            if (found := super()._measure(patient)) and found[0] != "good":
                return found
        self._scalars, self._chosen = every, np.arange(len(every))
        return super()._measure(patient)

    def _can_afford(self, chains: int, length: int) -> bool:
        numbers = chains * length * sum(x[0, 0].size for x in self.result.draws.values())
        return 2 * length * work(self._model.graph, chains) < _MOST_WORK and numbers < _MOST_NUMBERS

    def _stages(self, patient: bool) -> Generator[tuple[Testimony, Scalars], None, None]:
        graph, rng = self._model.graph, self._rng
        count = int(np.clip(_CHAIN_NUMBERS // graph.breadth, _FEWEST_CHAINS, _MOST_CHAINS))
        starts = draw(graph, self._optimum.before.naturals, count, rng)
        chains = ConjugateChains(self._model, starts, rng)
        chains.run(1, _WINDOWS[0] // 2, lambda: self._run.progress("Checking"))
        for length in _WINDOWS:
            if length > _WINDOWS[0] and not self._can_afford(count, length):
                return
            states, levels = chains.run(length, 1, lambda: self._run.progress("Checking"))
            values = _Some(Result("", states), self._chosen)
            blocks = [levels[None], *values.blocks()]
            remembered = max(memory(np.moveaxis(x, 0, 2)) for x in blocks)
            yield of_chains(levels, remembered, "exact Gibbs chains"), values

    def _beyond(self, reference: Testimony, found: Discrepancy) -> list[Finding]:
        lead = best_rival(self._model.graph, self._optimum, self._run)
        self.result = self.result.noting(is_outdone=lead > _BETTER)
        return _rivalry(lead)


def judge(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    assert isinstance(target.model, Conjugate)
    optimum, result, graph = result.mixture, replace(result, mixture=None), target.model.graph
    if optimum is None or result.record["failure"]:
        return result, unchecked(result)
    result, verdict = conclude(_ConjugateCheck(result, target, run, optimum), True)
    remarks = _on_labels(graph)
    if graph.labels and any("spread" in reason and "small" in reason for reason in verdict.reasons):
        remarks.insert(0, _ON_OVERLAP)
    return result, replace(verdict, reasons=(*verdict.reasons, *remarks))


class _GibbsExamination(Examination):
    @property
    def _more_draws(self) -> str:
        return "Try fewer components if they overlap, or fit with 'nuts'."


def judge_chains(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    assert isinstance(target.model, Conjugate)
    graph, verdict = target.model.graph, _GibbsExamination(result).verdict
    if verdict.level == "good" and graph.components > 1:
        optimum = optimum_near(graph, target.model.recover(result.pooled(1)))
        for level, reason, _ in _rivalry(best_rival(graph, optimum, run)):
            verdict = Verdict(level, (reason,), verdict.error)
    return result, replace(verdict, reasons=(*verdict.reasons, *_on_labels(graph)))
