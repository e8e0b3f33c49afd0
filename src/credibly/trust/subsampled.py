"""The verdict on chains that saw the data in batches. They can agree, and all be biased.

So their draws are also held against a reference, as an approximation's are. The reference samples
a stand-in of few rows, once a pass over all rows has shown that it matches the exact density.
"""

from dataclasses import replace

import numpy as np

from credibly.errors import listed
from credibly.methods.method import Run
from credibly.methods.numerics import Floats, Stage, stream
from credibly.methods.tall.estimator import Estimator, estimator_for
from credibly.methods.tall.stand_in import stand_in
from credibly.methods.target import Target
from credibly.methods.variational.normal import Normal
from credibly.results.result import Origin, Result
from credibly.trust.approximations import Check
from credibly.trust.chains import Examination
from credibly.trust.discrepancy import Discrepancy
from credibly.trust.findings import NAMED, Finding, verdict_of
from credibly.trust.inexact import of_mixing
from credibly.trust.reference import Testimony
from credibly.verdict import Verdict

_PROBES = 4  # of each kind
_MOST_ROWS_READ = 1e9


class _Spent(Exception):
    """The reference has cost as much as a check may."""


class _Bias(Check):
    def _beyond(self, reference: Testimony, found: Discrepancy) -> list[Finding]:
        return []  # the chains have had their search, and a stand-in holds only near them

    def _assurance(self, reference: Testimony) -> Finding:
        reason = f"Batches left no bias: every mean and spread agrees with {reference.source}."
        return Finding("good", reason)


def judge(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    blown = result.statistics["diverging"]
    # A step that blows up is no divergence of a trajectory, and has other remedies.
    calm = replace(result, statistics={**result.statistics, "diverging": np.zeros_like(blown)})
    mixing = Examination(calm).verdict
    reasons, faults, error = mixing.reasons, [], mixing.error
    if blown.any():
        reason = f"A step blew up in {blown.sum():,} of {blown.size:,} draws."
        faults.append(Finding("doubtful", reason))
    if result.record["interrupted"]:
        faults.append(Finding("doubtful", "The run was interrupted before its check for bias."))
    elif mixing.level != "bad" and error is not None:
        bias, measured = _bias(result, target, run)
        faults += [f for f in bias if f.reason not in reasons]  # both may remark on heavy tails
        error = max(error, measured or 0.0)
    is_biased = any(finding.level != "good" for finding in faults)
    findings = [*of_mixing(mixing, faults), *faults]
    is_explained = result.missed_modes or result.record["unbounded"] or result.record["interrupted"]
    if (is_biased or mixing.level != "good") and not is_explained:
        findings.append(Finding("good", _next_step(result)))
    return result, verdict_of(findings, error)


def _probes(positions: Floats, normal: Normal, rng: np.random.Generator) -> Floats:
    """The farthest draws, and some of a wider normal: a stand-in is at its worst far out."""
    distances = np.linalg.norm(normal.metric.whiten(positions - normal.mean), axis=1)
    farthest = positions[np.argsort(-distances)[:_PROBES]]
    wide = normal.widened(1 + 2 / np.sqrt(len(normal.mean))).draw(rng, _PROBES)
    return np.concatenate([farthest, wide])


def _bias(result: Result, target: Target, run: Run) -> tuple[list[Finding], float | None]:
    assert result.origin
    run.progress("Checking")
    estimator, rng = estimator_for(target, run.seed), stream(run.seed, Stage.CHECK, 0)
    positions = result.origin.positions.reshape(-1, target.size)
    # Laplace's normal owes nothing to the chains, so it shares none of their bias.
    normal = estimator.normal
    if not (found := stand_in(estimator, _probes(positions, normal, rng), rng)):
        reason = (
            "No sample of the rows gives the density closely enough to check for bias. The "
            f"likelihood is far from normal, most of all in {_least_normal(estimator, positions)}."
        )
        return [Finding("doubtful", reason)], None
    near, rows = found

    def watch(stage: str, done: int = 0, total: int | None = None) -> None:
        if near.evaluations * rows > _MOST_ROWS_READ:
            raise _Spent
        run.progress(stage, done, total)

    proposed = replace(result, origin=Origin(normal.mean[None, None], 1, normal))
    check = _Bias(proposed, near, replace(run, progress=watch))
    try:
        return check.examine(patient=True), check.error
    except _Spent:
        reason = (
            "The check for bias reached its limit without a clear answer. The posterior is far "
            f"from normal, most of all in {_least_normal(estimator, positions)}."
        )
        return [Finding("doubtful", reason)], None


def _least_normal(estimator: Estimator, positions: Floats) -> str:
    """The parameters whose draws are least like those of Laplace's approximation."""
    normal = estimator.normal
    standard = (positions - normal.mean) / normal.metric.spread
    misfit = np.abs(standard.mean(axis=0)) + np.abs(np.log(standard.std(axis=0)))
    owners = estimator.table.model.layout.owners[np.argsort(-misfit, kind="stable")]
    return listed(list(dict.fromkeys(owners.tolist()))[:NAMED])


def _next_step(result: Result) -> str:
    options, size = result.record["options"], result.record["batch_size"]
    if given := [name for name in ("step_size", "batch_size") if options.get(name)]:
        return f'Leave {listed(given)} unset for the method to tune, or use "nuts".'
    if not result.record["noisy_batches"]:
        return 'Larger batches may not help, so use "nuts".'
    return f'Try a batch_size above {size:,}, or use "nuts", which reads all rows at each step.'
