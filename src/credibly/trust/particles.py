"""The verdict on independent populations of particles."""

from collections.abc import Iterator

import numpy as np

from credibly.errors import listed
from credibly.methods.method import Run
from credibly.methods.smc.rounds import LEAST_EFFECTIVE, MOST_DIVERGENT
from credibly.methods.target import Target
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.diagnostics import FEWEST_DRAWS, Floats
from credibly.trust.findings import NAMED, Finding, heavy_tails, more_draws, verdict_of
from credibly.trust.modes import UNSEARCHED, missed_mode, unbounded
from credibly.trust.precision import brokenness, measure
from credibly.verdict import TOLERANCE, Level, Verdict

# `docs/smc.md` gives the reason for each.
_FEWEST_ESS, _MOST_R_HAT, _CONFIDENCE = 400, 1.05, 0.99
_MOST_MEMORY = 0.25
_MOST_WEIGHT_ERROR, _MOST_EVIDENCE_ERROR = 0.025, 0.25
_COLLAPSED = 0.005
_BAD_DIVERGENT = 0.1
_LEAST_NAMED_WEIGHT = 0.005


def judge(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    """The method has gathered the evidence, as it needs the same to know when to stop."""
    run.progress("Checking")
    if (scalars := Scalars(result)).draws < FEWEST_DRAWS:
        reason = f"{scalars.draws} draws in a population are too few to check. Draw more."
        return result, Verdict("doubtful", (reason,))
    with np.errstate(all="ignore"):
        check = _Check(result, scalars)
        return result, verdict_of(check.findings(), check.error)


class _Check:
    def __init__(self, result: Result, scalars: Scalars) -> None:
        self._result, self._record, self._scalars = result, result.record, scalars
        self._precision = measure(scalars)
        self._ess, self._more = self._precision.ess, more_draws(result.record)
        self.error: float | None = None

    def findings(self) -> list[Finding]:
        findings = list(self._failure())
        if len(self._precision.entries):
            self.error = self._precision.largest_error(0.5)
            findings += [*self._collapse(), *self._moves(), *self._agreement(), *self._modes()]
            findings += unbounded(self._result)
        if all(finding.level == "good" for finding in findings):
            reason = (
                f"{self._scalars.chains} independent populations of particles agree (ESS "
                f"{np.nanmin(self._ess):,.0f} at least), and a search found no mode that they "
                "miss. This judges the computation, not the model."
            )
            findings.insert(0, Finding("good", reason))
        return [*findings, *self._remarks()]

    def _worst(self, badness: Floats) -> str:
        order = np.argsort(-np.nan_to_num(badness, nan=-np.inf), kind="stable")[:NAMED]
        order = order[badness[order] >= 0.8 * badness[order[0]]]
        return listed(map(self._scalars.name, self._precision.entries[order]))

    def _failure(self) -> Iterator[Finding]:
        if broken := brokenness(self._scalars, self._precision):
            yield broken
        elif not len(self._precision.entries):
            yield Finding("bad", "The particles collapsed to one point. Check the density.")

    def _collapse(self) -> Iterator[Finding]:
        record = self._record
        if record["extinct"]:
            yield Finding(
                "doubtful",
                f"In {record['extinct']} of {self._scalars.chains} populations no particle had any "
                "weight. Declare any hard limit as a support.",
            )
        elif (share := record["least_effective"]) < LEAST_EFFECTIVE:
            yield Finding(
                "bad" if share < _COLLAPSED else "doubtful",
                f"The weights collapsed: at one step only {share:.2%} of the particles counted. "
                "Raise max_evaluations, give every parameter a proper prior, and declare any hard "
                "limit as a support.",
            )
        elif record["evidence_spread"] > _MOST_EVIDENCE_ERROR:
            yield Finding(
                "doubtful",
                "The populations disagree about the evidence (standard error "
                f"{record['evidence_spread']:.2g} in its log), so some have met mass that others "
                f"miss. {self._more}",
            )

    def _moves(self) -> Iterator[Finding]:
        """Populations that all lag behind the posterior agree, so this must be asked apart."""
        if (memory := self._record["memory"]) > _MOST_MEMORY:
            yield Finding(
                "doubtful",
                f"The moves are too slow for {self._record['slowest']}: {memory:.0%} of its "
                "variance lies between paths, so the particles may lag behind the posterior. Raise "
                "max_evaluations, or reparameterise the model.",
            )
        if (share := self._record["divergent"]) > MOST_DIVERGENT:
            yield Finding(
                "bad" if share > _BAD_DIVERGENT else "doubtful",
                f"{share:.1%} of the last moves diverged, so the particles may miss part of the "
                "posterior. Write hierarchical effects in non-centred form (mu + tau * z), or give "
                "scales tighter priors.",
            )

    def _agreement(self) -> Iterator[Finding]:
        precision, r_hat = self._precision, self._precision.diagnostics.r_hat
        level: Level = "bad" if (self.error or 0.0) > TOLERANCE else "doubtful"
        if (worst := np.nanmax(r_hat, initial=1)) > _MOST_R_HAT:
            names = self._worst(r_hat - 1)
            reason = f"The populations disagree about {names} (R-hat {worst:.3g})."
        elif (lowest := np.nanmin(self._ess, initial=np.inf)) < _FEWEST_ESS:
            reason = (
                f"The effective sample size of {self._worst(1 / self._ess)} is as low as "
                f"{lowest:.0f}, and {_FEWEST_ESS} are needed to judge."
            )
        elif (limit := precision.largest_error(_CONFIDENCE)) > TOLERANCE:
            names = self._worst(np.fmax(precision.location, precision.spread))
            reason = f"The Monte Carlo error of {names} may reach {limit:.2f}."
        elif (error := max(self._record["mode_weight_errors"])) > _MOST_WEIGHT_ERROR:
            reason = f"The weight of a mode has a standard error of {error:.2g}."
        else:
            return
        yield Finding(level, f"{reason} {self._more}")

    def _modes(self) -> Iterator[Finding]:
        if self._result.missed_modes is None:
            yield UNSEARCHED
        elif missed := missed_mode(self._result, self._precision.entries, self._precision.heavy):
            self.error = max(self.error or 0.0, missed[1])
            yield missed[0]

    def _remarks(self) -> Iterator[Finding]:
        weights = sorted(w for w in self._record["mode_weights"] if w >= _LEAST_NAMED_WEIGHT)
        if len(weights) > 1:
            yield Finding(
                "good",
                f"The particles lie around {len(weights)} centres, with weights "
                f"{listed(f'{w:.2f}' for w in weights[::-1])} (standard error "
                f"{max(self._record['mode_weight_errors']):.2g} at most). A mean may lie between.",
            )
        if (heavy := self._precision.heavy).any():
            names = listed(map(self._scalars.name, self._precision.entries[heavy]), NAMED)
            yield heavy_tails(names)
