"""`"auto"` and `refine` for a model whose likelihood is out of reach, so that one method fits."""

from dataclasses import replace
from typing import Any

from credibly.fitting.escalation import Ladder
from credibly.methods.method import Method, plain
from credibly.methods.registry import METHODS, usual_method
from credibly.methods.simulation.method import ABC, larger_budget, method_of

_GROWTH = 4
_EFFORTS = {"pseudo_marginal": "particles", "exchange": "sweeps"}
_SETTLED = "More simulations would not change this verdict, so refine() made none."


class _OneMethod(Ladder):
    @property
    def _usual(self) -> Any:
        return METHODS[usual_method(self._solver.target)]()

    def choose(self) -> None:
        self._attempt(self._usual.name, self._solver.solve(self._usual))


class NoisyLadder(_OneMethod):
    @property
    def _last_resort(self) -> Method:
        return replace(self._usual, draws=100)

    def repair(self) -> None:
        """What was set by hand is left to the sampler, and what it chose itself is raised."""
        assert self._best
        method, (result, verdict) = self._usual, self._best
        name, options = method.name, result.record["options"]
        was_free = options == plain(method) or len(result.route) > 1  # or raised by a refinement
        if was_free and verdict.level != "unchecked":
            method = replace(method, max_evaluations=_GROWTH * options["max_evaluations"])
            if getattr(self._solver.target.model, "sweeps", True):
                effort = _GROWTH * result.record["effort"]
                method = replace(method, **{_EFFORTS[name]: effort})
                name += f" with {effort:,} {_EFFORTS[name]}"
        self._attempt(name, self._solver.solve(method))


class SimulationLadder(_OneMethod):
    @property
    def _last_resort(self) -> Method:
        return ABC(simulations=500)

    def repair(self) -> None:
        assert self._best
        result, verdict = self._best
        if result.record.get("settled"):
            if _SETTLED not in verdict.reasons:
                self._best = self._best.remarking(_SETTLED)
            return
        method = method_of(result)
        if verdict.level != "unchecked":
            method = replace(method, simulations=larger_budget(result))
        self._attempt(f"abc with {method.simulations:,} simulations", self._solver.solve(method))
