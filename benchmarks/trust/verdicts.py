"""How often the verdict on an approximation is wrong, what it costs, and whether repair works."""

import argparse
import json
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import credibly as cb
from benchmarks import suite
from benchmarks.markdown import header, row
from benchmarks.trust import cases
from credibly.fitting.solver import solver_for
from credibly.methods.variational.climb import log_weights
from credibly.methods.weights import smoothed

METHODS = {
    "laplace": cb.Laplace(),
    "pathfinder": cb.Pathfinder(),
    **{
        name: cb.VI(family=name) for name in ("meanfield", "fullrank", "lowrank", "mixture", "flow")
    },
    **{name: cb.VI(divergence=name) for name in ("renyi", "chi2", "wasserstein")},
    "svgd": cb.SVGD(),
}
REFINED = ("laplace", "meanfield")


def k_hat(model, posterior):
    """Of 4,000 draws of the approximation's own density, as Yao et al. (2018) use it."""
    proposal = posterior._result.origin.proposal
    with solver_for(model, 0, True, False, None) as solver:
        draws = proposal.draw(np.random.default_rng(0), 4000)
        return smoothed(log_weights(solver.target, proposal, draws)).k_hat


def nuts_evaluations(model):
    with solver_for(model, 0, True, False, None) as solver:
        solver.solve(cb.NUTS())
        return solver.target.evaluations


def measure(case, methods, seeds, repair):
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    (model, truth), records = cases.load(case), []
    yardstick = nuts_evaluations(model) if repair else None

    def note(method, seed, posterior, began, **more):
        verdict, error = posterior.verdict, cases.true_error(posterior, truth)
        record = {"case": case, "method": method, "seed": seed, "level": verdict.level}
        record |= {"error": error, "estimate": verdict.error, "route": posterior.route, **more}
        records.append(record | {"seconds": time.process_time() - began})
        print(json.dumps(records[-1]), file=sys.stderr, flush=True)

    for seed in range(seeds):
        for name in methods:
            began = time.process_time()
            posterior = cb.fit(model, METHODS[name], seed=seed)
            record = posterior._result.record
            counts = {"fit": record["evaluations"], "check": record.get("check_evaluations", 0)}
            more = {
                "nuts": yardstick,
                "k_hat": k_hat(model, posterior),
                "remarks": record["remarks"],
            }
            note(name, seed, posterior, began, evidence=posterior.log_evidence, **counts, **more)
            if repair and name in REFINED and case in suite.SUITE:
                note(f"{name}, refined", seed, posterior.refine(), time.process_time())
        if repair and case in suite.SUITE:
            note("auto", seed, cb.fit(model, seed=seed), time.process_time())
    return records


def share(records, is_wrong):
    count = sum(map(is_wrong, records))
    return f"{count} of {len(records)}, {count / max(len(records), 1):.1%}"


def report(records):
    fits = [r for r in records if r["method"] in METHODS]
    header("cases", "judge", "false assurances", "false alarms", "cost of a check")
    for half, names in cases.HALVES.items():
        these = [r for r in fits if r["case"] in names]
        wrong, right = (
            [r for r in these if r["error"] > 0.3],
            [r for r in these if r["error"] < 0.1],
        )
        cost = np.median([r["check"] / (r["nuts"] or np.nan) for r in these] or np.nan)
        for judge, passes, spent in (
            ("the verdict", lambda r: r["level"] == "good", f"{cost:.2f}"),
            ("k-hat under 0.7", lambda r: r["k_hat"] < 0.7, ""),
        ):
            row(
                half, judge, share(wrong, passes), share(right, lambda r, p=passes: not p(r)), spent
            )

    header("method", "error under 0.25", "good", "median evaluations of the fit")
    for name in METHODS:
        if these := [r for r in fits if r["method"] == name]:
            right, good = (lambda r: r["error"] < 0.25), (lambda r: r["level"] == "good")
            row(
                name,
                share(these, right),
                share(these, good),
                f"{np.median([r['fit'] for r in these]):,.0f}",
            )

    header("on the suite", "good and right, by seed", "the others")
    for name in ("auto", *(f"{name}, refined" for name in REFINED)):
        these = [r for r in records if r["method"] == name]
        missed = [r for r in these if r["level"] != "good" or r["error"] > 0.25]
        seeds = sorted({r["seed"] for r in these})
        counts = (sum(r["seed"] == s and r not in missed for r in these) for s in seeds)
        others = sorted({f"{r['case']} ({r['level']})" for r in missed})
        row(name, ", ".join(map(str, counts)), ", ".join(others))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = cases.CASES if suite.FOLDER.is_dir() else list(cases.OWN)
    parser.add_argument("--cases", nargs="+", choices=known, default=known)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-repair", action="store_true", help="leave out every run of NUTS")
    options = parser.parse_args()
    job = partial(
        measure, methods=options.methods, seeds=options.seeds, repair=not options.no_repair
    )
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        report([record for records in pool.map(job, options.cases[::-1]) for record in records])


if __name__ == "__main__":
    main()
