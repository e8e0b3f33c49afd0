"""How often the verdict on INLA, EP and CAVI is wrong, against long runs of NUTS."""

import argparse
import json
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np

import credibly as cb
from benchmarks.markdown import header, row
from benchmarks.trust.cases import true_error, truth_of
from benchmarks.trust.formulas import CASES
from benchmarks.trust.verdicts import share

METHODS = ("inla", "ep", "cavi")


def load(case, seed):
    """The model, its truth, and the verdict on the run behind that."""
    model = cb.from_formula(**CASES[case](np.random.default_rng(seed)))
    long = cb.fit(model, "nuts", draws=4000, target_accept=0.9)
    pooled = {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in long.draws.items()}
    return model, truth_of(pooled), long.verdict.level


def measure(case, methods, seeds):
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    records = []
    for seed in seeds:
        model, truth, level = load(case, seed)
        for method in methods if level == "good" else ():
            try:
                posterior = cb.fit(model, method, seed=seed)
            except cb.InputError:  # "cavi" takes only a normal response
                continue
            record = {"case": case, "method": method, "seed": seed}
            record |= {"level": posterior.verdict.level, "estimate": posterior.verdict.error}
            records.append(record | {"error": true_error(posterior, truth)})
            print(json.dumps(records[-1]), file=sys.stderr, flush=True)
    return records


def report(records):
    header("method", "error under 0.25", "good", "false assurances", "false alarms")
    for method in dict.fromkeys(record["method"] for record in records):
        these = [r for r in records if r["method"] == method]
        row(
            f"`{method}`",
            share(these, lambda r: r["error"] < 0.25),
            share(these, lambda r: r["level"] == "good"),
            share([r for r in these if r["error"] > 0.3], lambda r: r["level"] == "good"),
            share([r for r in these if r["error"] < 0.1], lambda r: r["level"] != "good"),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2], help="of data and fit")
    options = parser.parse_args()
    job = partial(measure, methods=options.methods, seeds=options.seeds)
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        report([record for records in pool.map(job, options.cases) for record in records])


if __name__ == "__main__":
    main()
