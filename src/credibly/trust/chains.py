"""The verdict on Markov chains, and whether more draws would improve it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from credibly.errors import listed
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust import dynamics
from credibly.trust.diagnostics import FEWEST_DRAWS, Floats
from credibly.trust.findings import NAMED, Finding, heavy_tails, more_draws, verdict_of
from credibly.trust.modes import UNSEARCHED, missed_mode, remedy_for_modes, unbounded
from credibly.trust.precision import brokenness, measure
from credibly.verdict import TOLERANCE, Level, Verdict

# `docs/verdict.md` gives the reason for each.
_FEWEST_ESS, _ESS_TO_STOP = 400, 1000
_MOST_R_HAT, _MOST_R_HAT_OF_MANY, _MANY, _BAD_R_HAT = 1.01, 1.02, 100, 1.1
_FAR_R_HAT, _PATIENCE, _DRAWS_TO_FORGET = 1.3, 4000, 64
_CONFIDENCE = 0.99


class Examination:
    """The evidence on one result."""

    def __init__(self, result: Result) -> None:
        nested = result.nested()
        self.result, self._nested, self._scalars = result, nested, Scalars(nested)
        self._r_hat = "R-hat" if nested is result else "nested R-hat"
        self._total = self._scalars.chains * self._scalars.draws
        self._error: float | None = None
        self._separation, self._has_missed_mode = 1.0, False
        self._judge(thorough=False)

    def _judge(self, *, thorough: bool) -> None:
        with np.errstate(all="ignore"):
            self._findings = self._examine(thorough)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self._findings, self._error)

    @property
    def needs_shorter_steps(self) -> bool:
        """Whether divergences spoil the verdict, and are not so many that nothing would help."""
        return dynamics.needs_shorter_steps(self.result)

    @property
    def suspects_modes(self) -> bool:
        """Whether the chains disagree or missed a mode, on a posterior that seems to be proper."""
        is_proper = not self.result.record.get("unbounded") and self._error is not None
        return is_proper and (self._has_missed_mode or self._separation > _BAD_R_HAT)

    @property
    def are_far_apart(self) -> bool:
        """After so many draws that slow mixing hardly explains it."""
        return self.suspects_modes and self._separation > _FAR_R_HAT and self._total >= _PATIENCE

    def shortfall(self) -> float:
        """How many times these draws it would take for a good verdict and the ESS to stop at."""
        if any(finding.lasting and finding.level == "bad" for finding in self._findings):
            return 0.0
        if self._is_settled and self._lowest_ess >= _ESS_TO_STOP and self._is_screened:
            self._judge(thorough=True)
        return max(_ESS_TO_STOP / self._lowest_ess, 0.0 if self._is_settled else 1.5)

    @property
    def _is_settled(self) -> bool:
        return all(finding.lasting or finding.level == "good" for finding in self._findings)

    @property
    def _is_screened(self) -> bool:
        return bool(np.isnan(self._precision.diagnostics.ess_bulk).any())

    @property
    def _lowest_ess(self) -> float:
        return float(np.nanmin(self._precision.ess, initial=np.inf))

    def _names(self, failing: NDArray[np.bool_], badness: Floats) -> str:
        """The worst of the failing entries. Others may fail that were not examined closely."""
        worst_first = np.flatnonzero(failing)[np.argsort(-badness[failing], kind="stable")]
        names = [self._scalars.name(n) for n in self._precision.entries[worst_first[:NAMED]]]
        return listed([*names, "others"] if len(worst_first) > NAMED else names)

    def _examine(self, thorough: bool) -> list[Finding]:
        if self._scalars.draws < FEWEST_DRAWS:
            reason = f"{self._scalars.draws} draws in a chain are too few to check. Draw more."
            return [Finding("doubtful", reason)]
        self._precision = precision = measure(self._scalars, thorough=thorough)
        findings = list(self._failure())
        if len(precision.entries):
            self._error = precision.largest_error(0.5)
            findings += self._mixing()
            findings += dynamics.divergences(self._nested, precision.entries)
            findings += dynamics.energy(self._nested, is_ample=self._lowest_ess >= _ESS_TO_STOP)
            findings += [*self._modes(), *unbounded(self.result), *dynamics.low_start(self.result)]
            findings += [*dynamics.rounding(self.result), *self._memory()]
        elif self._is_certain:
            findings += self._modes()
        if all(finding.level == "good" for finding in findings):
            findings.insert(0, self._assurance())
        return [*findings, *self._remarks()]

    @property
    def _is_certain(self) -> bool:
        """Exact conditionals never left one state, which is no fault."""
        is_exact = self.result.method == "gibbs" and not self.result.record["options"]["blocks"]
        return is_exact and bool(self._scalars.are_discrete.all())

    def _assurance(self) -> Finding:
        if not len(self._precision.entries):
            return Finding(
                "good", "Every draw is the same, and a short search found no other mode."
            )
        agreement = "The chains agree" if self._scalars.chains > 1 else "The chain is stable"
        r_hat = np.nanmax(self._precision.diagnostics.r_hat)
        return Finding(
            "good",
            f"{agreement} ({self._r_hat} {r_hat:.3f} at most, ESS "
            f"{self._lowest_ess:,.0f} at least), and a short search found no other mode. "
            "This judges the computation, not the model.",
        )

    def _failure(self) -> Iterator[Finding]:
        if broken := brokenness(self._scalars, self._precision):
            yield broken
        elif not (len(self._precision.entries) or self._is_certain):
            reason = "No chain ever moved. Check that the density is smooth and its gradient right."
            yield Finding("bad", reason, lasting=True)

    def _mixing(self) -> Iterator[Finding]:
        precision, r_hat = self._precision, self._precision.diagnostics.r_hat
        assert self._error is not None
        level: Level = "bad" if self._error > TOLERANCE else "doubtful"
        most = _MOST_R_HAT_OF_MANY if len(r_hat) > _MANY else _MOST_R_HAT
        self._separation = worst = np.nanmax(r_hat, initial=1)
        if worst > _BAD_R_HAT:
            yield Finding(
                level,
                f"The chains disagree about {self._names(r_hat > _BAD_R_HAT, r_hat)} "
                f"({self._r_hat} {worst:.3g}). If more draws do not help, the posterior has "
                "several modes or is improper: give every parameter a proper prior, order labels "
                f"that can swap, or {remedy_for_modes(self.result)}.",
            )
        elif self._lowest_ess < _FEWEST_ESS:
            names = self._names(precision.ess < _FEWEST_ESS, -precision.ess)
            yield Finding(
                level,
                f"The effective sample size of {names} is as low as {self._lowest_ess:.0f}, and "
                f"{_FEWEST_ESS} are needed to judge. {self._more_draws}",
            )
        elif worst > most:
            yield Finding(
                level,
                f"The chains do not yet agree about {self._names(r_hat > most, r_hat)} "
                f"({self._r_hat} {worst:.3f}, above {most}). {self._more_draws}",
            )
        elif (limit := precision.largest_error(_CONFIDENCE)) > TOLERANCE:
            errors = np.fmax(precision.location, precision.spread)
            names = self._names(errors > errors.max() * 0.8, errors)
            yield Finding(
                level, f"The Monte Carlo error of {names} may reach {limit:.2f}. {self._more_draws}"
            )

    @property
    def _more_draws(self) -> str:
        return more_draws(self.result.record)

    def _modes(self) -> Iterator[Finding]:
        if self.result.missed_modes is None:
            yield UNSEARCHED
            return
        varying = self._precision.entries
        stuck = np.setdiff1d(np.flatnonzero(self._scalars.are_discrete), varying)
        heavy = np.pad(
            self._precision.heavy & ~self._scalars.are_discrete[varying], (0, len(stuck))
        )
        if missed := missed_mode(self.result, np.concatenate([varying, stuck]), heavy):
            self._has_missed_mode = not all(mode.is_neck for mode in self.result.missed_modes)
            self._error = max(self._error or 0.0, missed[1])
            yield missed[0]

    def _memory(self) -> Iterator[Finding]:
        """Groups of chains that all split between modes alike agree, whatever the true weights."""
        if "superchains" not in self.result.record or (single := Scalars(self.result)).chains < 2:
            return
        blocks = single.blocks(self._precision.entries)
        shares = np.concatenate([v.mean(axis=2).var(axis=1) / v.var(axis=(1, 2)) for v in blocks])
        if (stuck := shares >= (1 + 1 / single.draws) / 2 - 1e-9).any():
            is_long = single.draws >= _DRAWS_TO_FORGET
            if is_long:
                self._separation = max(self._separation, 1 / np.sqrt(1 - min(shares.max(), 0.99)))
            yield Finding(
                "doubtful",
                f"Single chains keep to their own values of {self._names(stuck, shares)}, so the "
                "draws may reflect where they started. If more draws do not help, use 'smc'.",
                lasting=is_long and shares.max() > 0.9,
            )

    def _remarks(self) -> Iterator[Finding]:
        if names := self.result.record.get("recentred"):
            reason = f"The sampler non-centred {listed(names, NAMED)} to avoid a funnel."
            yield Finding("good", reason)
        is_discrete = self._scalars.are_discrete[self._precision.entries]
        if (heavy := self._precision.heavy & ~is_discrete).any():
            yield heavy_tails(self._names(heavy, self._precision.spread))
        yield from dynamics.saturation(self.result)
