"""The verdict on an approximation: its draws against a reference, until the answer is clear."""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from credibly.errors import listed
from credibly.methods.mcmc.scouts import Findings
from credibly.methods.method import Run
from credibly.methods.target import Target
from credibly.modeling.protocols import is_intractable
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.diagnostics import FEWEST_DRAWS
from credibly.trust.discrepancy import Discrepancy, compare
from credibly.trust.findings import NAMED, Finding, heavy_tails, verdict_of
from credibly.trust.modes import missed_mode, unbounded
from credibly.trust.reference import Reference, Testimony, references, search
from credibly.trust.unchecked import non_finite, unchecked
from credibly.verdict import TOLERANCE, Level, Verdict

_SHARP = 0.02  # with a standard error this small, more evidence would not settle a close call
_LONG = 32  # draws
_NEXT_STEP = "Call refine() for a posterior that passes."


def judge(
    result: Result, target: Target, run: Run, *, patient: bool = True
) -> tuple[Result, Verdict]:
    """The result comes back with the check's counts in its record."""
    if result.record.get("point") or result.record.get("failure"):
        return result, unchecked(result)
    before = target.evaluations
    kind = Check
    if is_intractable(target.model):
        from credibly.trust.estimated import EstimatedCheck as kind  # which extends this file
    result, verdict = conclude(kind(result, target, run), patient)
    return result.noting(check_evaluations=target.evaluations - before), verdict


def conclude(check: "Check", patient: bool) -> tuple[Result, Verdict]:
    findings = check.examine(patient)
    findings += [Finding("good", remark) for remark in check.result.record["remarks"]]
    notes = {name: x if np.isfinite(x) else None for name, x in check.notes.items()}
    return check.result.noting(**notes), verdict_of(findings, check.error)


class Evidence(NamedTuple):
    reference: Testimony
    found: Discrepancy

    @property
    def is_off(self) -> bool:
        return bool(self.found.lower.max() > TOLERANCE)

    def condemns(self, before: "Evidence | None") -> bool:
        reference, found = self
        if reference.flaw is None:
            return self.is_off
        if reference.has_arrived and (found.lower[1, found.errors[1] < 0] > TOLERANCE).any():
            return True
        # Chains that are still on their way may overshoot, but not for long.
        return (
            bool(self.is_off and before and before.is_off) and reference.weights.shape[1] >= _LONG
        )

    @property
    def is_ample(self) -> bool:
        """Whether it is enough for a good verdict."""
        is_flawless = self.reference.is_weighted and self.found.lower.max() < _SHARP
        return self.reference.flaw is None and bool(is_flawless or not self.reference.is_thin)

    @property
    def has_seen_a_tail(self) -> bool:
        """Wide draws go there at once. Chains go rarely, so they cannot overrule this."""
        is_narrow = bool(self.found.errors[1].min() < -TOLERANCE)
        return is_narrow and self.reference.is_weighted and not self.reference.is_thin


class Check:
    _if_uneven = "Try vi with family='mixture' or 'flow', or write the density in jax.numpy."

    def __init__(self, result: Result, target: Target, run: Run) -> None:
        self.result, self._target, self._run, self._scalars = result, target, run, Scalars(result)
        self.error: float | None = None
        self.notes: dict[str, float] = {}

    def examine(self, patient: bool) -> list[Finding]:
        finite = np.concatenate([np.isfinite(v).mean(axis=(1, 2)) for v in self._scalars.blocks()])
        if len(broken := np.flatnonzero((finite < 1) & ((finite > 0) | ~finite.any()))):
            return [Finding("bad", non_finite(list(map(self._scalars.name, broken.tolist()))))]
        if self._scalars.draws < FEWEST_DRAWS:
            return [Finding("doubtful", f"A check needs at least {FEWEST_DRAWS} draws. Draw more.")]
        if not (measured := self._measure(patient)):
            reason = (
                f"The importance weights are too uneven to check it (k-hat "
                f"{self.notes['k_hat']:.2g}), which is a sign of a poor fit. {self._if_uneven}"
            )
            return [Finding("doubtful", reason)]
        level, (reference, found) = measured
        if not len(found.entries):
            return [Finding("bad", "No draw differs from another. Check that priors are proper.")]
        self.error = float(np.abs(found.errors).max())
        if level == "good":
            findings = self._beyond(reference, found) or [self._assurance(reference)]
        else:
            findings = [Finding(level, reason) for reason in self._faults(level, reference, found)]
        if found.heavy.any():
            names = listed(map(self._scalars.name, found.entries[found.heavy]), NAMED)
            findings.append(heavy_tails(names))
        return findings

    def _references(self, patient: bool) -> Generator[Reference, None, None]:
        assert self.result.origin
        given = self._target, self.result.origin, self._run.seed
        return references(*given, patient=patient, notes=self.notes)

    def _search(self, reference: Reference) -> Findings:
        return search(self._target, reference, self._run.seed)

    def _stages(self, patient: bool) -> Generator[tuple[Testimony, Scalars], None, None]:
        """Ever better references, each with its draws of the variables."""
        with closing(self._references(patient)) as stages:
            for reference in stages:
                yield reference, Scalars(Result("", self._target.constrain(reference.positions)))

    def _measure(self, patient: bool) -> tuple[Level, Evidence] | None:
        self._run.progress("Checking")
        latest: Evidence | None = None
        witness = None
        with closing(self._stages(patient)) as stages:
            for reference, values in stages:
                found = compare(self._scalars, values, reference.weights)
                doubts = np.hypot(found.doubts, reference.doubt)
                now = Evidence(reference, found._replace(doubts=doubts))
                if not len(now.found.entries) or now.condemns(latest):
                    return "bad", now
                if now.is_ample and now.found.upper.max() < TOLERANCE:
                    return ("doubtful", witness) if witness else ("good", now)
                latest, witness = now, now if now.has_seen_a_tail else witness
                if now.is_ample and now.found.doubts[now.found.upper >= TOLERANCE].max() < _SHARP:
                    break
                self._run.progress("Checking")
        return latest and ("doubtful", latest)

    def _assurance(self, reference: Testimony) -> Finding:
        return Finding(
            "good",
            f"Every mean and spread agrees with {reference.source}, and a short search found no "
            "other mode. This judges the computation, not the model.",
        )

    def _beyond(self, reference: Testimony, found: Discrepancy) -> list[Finding]:
        assert isinstance(reference, Reference)
        self._run.progress("Looking for other modes")
        modes, names = self._search(reference)
        self.result = replace(self.result.noting(unbounded=names), missed_modes=modes)
        if not (missed := missed_mode(self.result, found.entries, found.heavy)):
            return unbounded(self.result)
        self.error = max(self.error or 0.0, missed[1])
        return [missed[0], *unbounded(self.result)]

    def _faults(self, level: Level, reference: Testimony, found: Discrepancy) -> Iterator[str]:
        is_sure = level == "bad"
        scores = found.lower if is_sure else found.upper
        verb = "is" if is_sure else "may be"
        for kind in np.argsort(-scores.max(axis=1)):
            failing = np.flatnonzero(scores[kind] > TOLERANCE)
            if not len(failing):
                continue
            worst, *others = failing[np.argsort(-scores[kind, failing], kind="stable")]
            error, name = found.errors[kind, worst], self._scalars.name(found.entries[worst])
            what = "spread" if kind else "median" if found.heavy[worst] else "mean"
            way = (("low", "high"), ("small", "large"))[kind][int(error > 0)]
            drawn, true = _apart(found.drawn[kind, worst], found.reference[kind, worst])
            sentence = f"The {what} of {name} {verb} too {way}: {drawn} against {true}"
            sentence += "." if kind else f", which is {abs(error):.2g} sd."
            if (otherwise := found.otherwise[kind, worst]) > TOLERANCE > abs(error):
                sentence = (
                    f"It is unclear whether the tails of {name} are heavy, and by its "
                    f"{'moments' if found.heavy[worst] else 'quantiles'} its "
                    f"{'spread' if kind else 'location'} is off by {otherwise:.2g}."
                )
            if others:
                names = listed(map(self._scalars.name, found.entries[others]), NAMED)
                sentence += f" The {'spread' if kind else 'mean'} {verb} off for {names} too."
            yield sentence
        basis = f"The comparison is with {reference.source}"
        if reference.flaw:
            basis += f"; {reference.flaw}, so the error may be larger"
        elif not is_sure and scores.max() < TOLERANCE:
            basis += ", which is too little to judge the tails by"
        elif not is_sure:
            basis += f", and leaves an error of up to {found.upper.max():.2f} open"
        yield f"{basis}. {_NEXT_STEP}"


def _apart(first: float, second: float) -> tuple[str, str]:
    """With enough digits to show their difference."""
    digits = 2 + np.log10(max(abs(first), abs(second)) / np.abs(np.float64(first - second)))
    digits = int(np.clip(np.nan_to_num(digits), 3, 15))
    return f"{first:.{digits}g}", f"{second:.{digits}g}"
