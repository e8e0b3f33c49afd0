"""The verdict on chains whose acceptance ratio is simulated. They can agree, and all be wrong."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from credibly.errors import listed
from credibly.methods.estimates import more_particles
from credibly.methods.mcmc.crew import Crew
from credibly.methods.method import Run
from credibly.methods.noisy import inner, noise
from credibly.methods.noisy.exchange import Exchange, exchanging
from credibly.methods.noisy.pseudo_marginal import estimating, longest_stay
from credibly.methods.numerics import Floats, Stage
from credibly.methods.target import Target
from credibly.methods.variational.beginning import matching
from credibly.results.result import Result
from credibly.results.scalars import Scalars
from credibly.trust.chains import Examination
from credibly.trust.discrepancy import compare
from credibly.trust.findings import NAMED, Finding, verdict_of
from credibly.trust.inexact import of_mixing
from credibly.verdict import TOLERANCE, Level, Verdict

# `docs/intractable.md` gives the reason for each.
_STICKY_VARIANCE, _HOPELESS_VARIANCE = 4.0, 16.0
_STICKY_SHARE, _STICKY_DRAWS = 0.02, 20
_SIMULATIONS, _MOST_SLOPE_ERROR, _BAD_SLOPE_ERROR = 400, 0.15, 0.4
_REFERENCE_CHAINS, _REFERENCE_DRAWS = 16, 400

Evidence = tuple[list[Finding], float]
"""Also the error that the findings imply."""


def _judge(
    result: Result, run: Run, gather: Callable[[Floats, Verdict], Evidence]
) -> tuple[Result, Verdict]:
    assert result.origin
    mixing = Examination(result).verdict
    if result.record["interrupted"]:
        found, error = [Finding("doubtful", "The run was interrupted before its check.")], 0.0
    else:
        run.progress("Checking")
        found, error = gather(np.concatenate(result.origin.positions), mixing)
    faults = [finding for finding in found if finding.level != "good"]
    findings = [*faults, *of_mixing(mixing, faults)]
    findings += [finding for finding in found if finding.level == "good"]
    return result, verdict_of(findings, mixing.error and max(mixing.error, error))


def judge_estimated(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    return _judge(result, run, lambda at, mixing: (_sticking(result, target, run, at, mixing), 0.0))


def _sticking(
    result: Result, target: Target, run: Run, positions: Floats, mixing: Verdict
) -> list[Finding]:
    particles, stay = result.record["effort"], longest_stay(result)
    with Crew(estimating(target, particles), run.seed) as crew:
        rng = crew.rng(Stage.CHECK)
        variance = noise.amid(crew, positions, rng).variance
        edge = noise.worst_edge(crew, positions, rng)
        if edge and variance <= _STICKY_VARIANCE:
            model: Any = target.model
            more = more_particles(model, particles, crew.program.work, np.inf)
            level = result.statistics["lp"].mean() - variance / 2  # a kept estimate is a lucky one
            if noise.is_empty(crew.running(estimating(target, more)), edge, level, rng):
                edge = None
    facts = (
        f"with {particles:,} particle{'s' * (particles > 1)} the log estimate has a variance of "
        f"{variance:,.2f}, and a chain kept one estimate for up to "
        f"{stay * result.record['min_steps']:,} steps"
    )
    remedy = f"Set particles above {particles:,}, or make the estimator less noisy."
    if result.record["options"]["particles"]:
        remedy = "Raise particles, or leave it unset for the sampler to choose."
    is_long = stay > max(_STICKY_SHARE * result.count, _STICKY_DRAWS)
    if variance > _STICKY_VARIANCE or is_long:
        is_bad = variance > _HOPELESS_VARIANCE or mixing.level == "bad"
        reason = f"The chains are sticking at lucky estimates: {facts}. {remedy}"
        return [Finding("bad" if is_bad else "doubtful", reason)]
    if edge:
        reason = (
            f"Where {target.model.layout.owners[edge.column]} is "
            f"{'larger' if edge.is_upper else 'smaller'} than in any draw, the log estimate has a "
            f"variance of {edge.variance:.3g}. Chains avoid such a region, or end up sticking in "
            f"it, so they may miss mass there. {remedy}"
        )
        return [Finding("doubtful", reason)]
    return [Finding("good", f"The estimate is taken to be unbiased. Its noise is mild: {facts}.")]


def judge_exchanged(result: Result, target: Target, run: Run) -> tuple[Result, Verdict]:
    def gather(positions: Floats, mixing: Verdict) -> Evidence:
        model: Any = target.model
        if mixing.level == "bad" and not model.sweeps:
            return [], 0.0
        with Crew(exchanging(target, 1, result.record["effort"]), run.seed) as crew:
            pairs = inner.pairs_across(positions)
            findings, error = _consistency(crew, pairs, bool(model.sweeps)), 0.0
            if model.sweeps:
                found, error = _shortness(crew, pairs, result)
                findings = found if found[0].level != "good" else [*findings, *found]
        if result.record["options"]["auxiliary"] > 1 and mixing.level != "bad":
            found, bias = _averaging(result, target, run, positions)
            return [*findings, *found], max(error, bias)
        return findings, error

    return _judge(result, run, gather)


def _along(crew: Crew, pairs: Floats, pair: int) -> str:
    """The parameters that differ most across one pair."""
    steps = np.abs(pairs[1] - pairs[0])
    shares = np.nan_to_num(steps[pair] / np.linalg.norm(steps, axis=0))
    owners = crew.program.target.model.layout.owners[shares >= shares.max() / 2]
    return listed(dict.fromkeys(owners.tolist()), NAMED)


def _level(lower: float, upper: float) -> Level:
    return "good" if upper < TOLERANCE else "bad" if lower > TOLERANCE else "doubtful"


def _consistency(crew: Crew, pairs: Floats, is_chain: bool) -> list[Finding]:
    samples = inner.contrasts(crew, pairs, _SIMULATIONS, crew.rng(Stage.CHECK, 0))
    if broken := np.sum(~(np.abs(samples) < np.inf)):
        if not np.isnan(samples).any():  # a support that moves, which the sampler does allow for
            return [Finding("good", "That simulate follows log_f is taken on trust.")]
        reason = (
            f"log_f is not finite for {broken:,} of {samples.size:,} simulations near the "
            "posterior's centre. Their steps were rejected, which biases the draws: mend simulate."
        )
        return [Finding("bad", reason)]
    slopes, doubts = np.transpose([inner.slope(sample) for sample in samples.swapaxes(0, 1)])
    excess = np.abs(slopes - 1) - 3 * doubts
    if excess[worst := int(excess.argmax())] > _MOST_SLOPE_ERROR:
        reason = (
            f"The simulations do not follow log_f: along {_along(crew, pairs, worst)} their odds "
            f"change {slopes[worst]:.2g} times as fast as it says. Make the two describe one "
            "model. If simulate runs a Markov chain, it is only approximate: give it more sweeps."
        )
        return [Finding("bad" if excess[worst] > _BAD_SLOPE_ERROR else "doubtful", reason)]
    reason = (
        "simulate is taken to draw exactly, and a test against log_f found no fault. If it runs a "
        "Markov chain it is only approximate: give from_unnormalized sweeps= to have that checked."
    )
    return [] if is_chain else [Finding("good", reason)]


def _shortness(crew: Crew, pairs: Floats, result: Result) -> Evidence:
    sweeps, rng = result.record["effort"], crew.rng(Stage.CHECK, 1)
    errors, doubts = inner.shortness(crew, pairs, sweeps, _SIMULATIONS // 2, rng)
    if _level(*_limits(errors, doubts)) == "doubtful":
        errors, doubts = inner.shortness(crew, pairs, sweeps, 4 * _SIMULATIONS, rng)
    level, error = _level(*_limits(errors, doubts)), float(np.abs(errors).max())
    opening = (
        f"The inner simulation is only approximate: a Markov chain of {sweeps:,} "
        f"sweep{'s' * (sweeps > 1)}. One {inner.LONGER} times as long"
    )
    if level == "good":
        return [Finding(level, f"{opening} would not change the answer.")], 0.0
    worst = int((np.abs(errors) + doubts).max(axis=0).argmax())
    reason = (
        f"{opening} would change {_along(crew, pairs, worst)} by about {error:.2g} sd. Set "
        f"sweeps={inner.LONGER * sweeps}."
    )
    return [Finding(level, reason)], error


def _limits(errors: Floats, doubts: Floats) -> tuple[float, float]:
    return np.max(np.abs(errors) - 3 * doubts), np.max(np.abs(errors) + 2 * doubts)


def _averaging(result: Result, target: Target, run: Run, positions: Floats) -> Evidence:
    """Against the exact algorithm, whose steps cost a fraction of these."""
    model: Any = target.model
    sweeps = model.sweeps and result.record["effort"]
    start = (positions[:: -(-len(positions) // 64)], matching(positions, target.size).metric)
    exact = Exchange(chains=_REFERENCE_CHAINS, draws=_REFERENCE_DRAWS, sweeps=sweeps)._solve(
        target, replace(run, seed=run.seed + 1, check=False, checkpoint=None, start=start)
    )
    weights = np.full((_REFERENCE_CHAINS, _REFERENCE_DRAWS), 1 / exact.count)
    found = compare(Scalars(result), Scalars(exact), weights)
    level, error = _level(found.lower.max(), found.upper.max()), float(np.abs(found.errors).max())
    opening = "Averaging several simulations is inexact"
    if level == "good":
        reason = f"{opening}, but the draws agree with the exact algorithm's."
        return [Finding(level, reason)], error
    name = Scalars(result).name(found.entries[found.upper.max(axis=0).argmax()])
    reason = f"{opening}: {name} is {error:.2g} sd from the exact algorithm's. Use auxiliary=1."
    return [Finding(level, reason)], error
