"""Time the command beside Bambi, as whole processes from cold, and print a Markdown table."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import xarray
from arviz_stats.base import array_stats

from benchmarks import tables
from benchmarks.markdown import row

FOLDER = Path(os.environ.get("CREDIBLY_DATA", "../shared/data")) / "lme4"
REAL = {
    "sleepstudy": ("Reaction ~ Days + (Days || Subject)", "gaussian"),
    "cbpp": ("p(incidence, size) ~ C(period) + (1 | herd)", "binomial"),
}
SIMULATED = {"slopes": tables.slopes, "logistic": tables.logistic, "crossed": tables.crossed}


def timed(command, scratch):
    """`command` takes the file to write as its last argument."""
    with TemporaryDirectory(dir=scratch) as cache:
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        out, began = Path(cache, "out.nc"), time.perf_counter()
        done = subprocess.run([*command, out], env=os.environ | caches, capture_output=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{command} failed:\n{done.stderr.decode()}")
        with xarray.open_datatree(out, engine="h5netcdf") as tree:
            draws = {name: values.to_numpy() for name, values in tree["posterior"].items()}
            divergences = int(tree["sample_stats"]["diverging"].sum())
    ess = min(np.min(array_stats.ess(x, chain_axis=0, draw_axis=1)) for x in draws.values())
    return {"seconds": seconds, "ess": ess, "divergences": divergences, "draws": draws}


def compare(name, python, scratch):
    if name in REAL:
        table, (formula, family) = pd.read_csv(FOLDER / f"{name}.csv"), REAL[name]
    else:
        table, formula, family = SIMULATED[name](np.random.default_rng(0))
    table.to_csv(file := Path(scratch, "data.csv"), index=False)
    command = [sys.executable, "-m", "credibly.cli", "fit", file, formula, "--family", family]
    ours = timed([*command, "--draws", "1000", "--strict", "--out"], scratch)
    # Bambi's group effects are always uncorrelated.
    script = [python, "-m", "benchmarks.bambi_fit", file, formula.replace("||", "|"), family]
    peers = [timed([*script, sampler], scratch) for sampler in ("pymc", "nutpie")]

    best = max(peers, key=lambda fit: fit["ess"] / fit["seconds"])
    pairs = [(x, best["draws"].get(n, ())) for n, x in ours["draws"].items() if x.ndim == 2]
    gap = max(abs(x.mean() - y.mean()) / y.std() for x, y in pairs if np.shape(y) == x.shape)
    ratio = ours["ess"] / ours["seconds"] / (best["ess"] / best["seconds"])
    cells = [f"{f['seconds']:.1f} s, {f['ess']:.0f}, {f['divergences']}" for f in (ours, *peers)]
    row(name, f"{len(table):,}", *cells, f"{gap:.2f}", f"{ratio:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--models", nargs="+", choices=[*REAL, *SIMULATED])
    options = parser.parse_args()
    row("data", "rows", "credibly", "Bambi", "Bambi with nutpie", "gap", "× the faster")
    row(*["---"] * 7)
    with TemporaryDirectory() as scratch:
        for name in options.models or [*REAL, *SIMULATED]:
            if name in REAL and not FOLDER.is_dir():
                print(f"Skipping {name}: {FOLDER} is absent.", file=sys.stderr)
            else:
                compare(name, options.peers, scratch)


if __name__ == "__main__":
    main()
