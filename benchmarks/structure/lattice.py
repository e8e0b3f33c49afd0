"""INLA's time and memory on square maps: `python -m benchmarks.structure.lattice`."""

import argparse
import json
import sys
import time

import numpy as np

from benchmarks.markdown import header, row
from benchmarks.processes import once
from benchmarks.resources import peak_gigabytes
from benchmarks.trust.formulas import lattice
from credibly import fit, from_formula

RATE = 8


def measure(term, side, check):
    arguments = lattice(term, int(side), RATE, np.random.default_rng(0))
    began = time.perf_counter()
    posterior = fit(from_formula(**arguments), "inla", check=check == "True")
    seconds, draws = time.perf_counter() - began, sum(x.nbytes for x in posterior.draws.values())
    verdict = {"level": posterior.verdict.level, "error": posterior.verdict.error}
    return {"seconds": seconds, "beyond": peak_gigabytes() - draws / 1e9, **verdict}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terms", nargs="+", default=["icar", "bym2"])
    header("term", "regions", "verdict", "GB beyond the draws", "s", "s without the check")
    for term in parser.parse_args().terms:
        for side in (100, 200):
            whole, alone = (once(__spec__.name, term, str(side), str(c)) for c in (True, False))
            verdict = f"{whole['level']}, {whole['error'] or np.nan:.2f}"
            seconds = (f"{found['seconds']:.0f}" for found in (whole, alone))
            row(f"`{term}`", f"{side**2:,}", verdict, f"{whole['beyond']:.2f}", *seconds)


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[2:]))) if sys.argv[1:2] == ["--once"] else main()
