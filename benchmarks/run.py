"""Time credibly beside its peers, each fit in a fresh process, and print Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
from statistics import geometric_mean, median_low
from tempfile import TemporaryDirectory

from benchmarks import simulated, suite
from benchmarks.markdown import row

PEERS = {
    "numpyro": "NumPyro",
    "blackjax": "BlackJAX",
    "nutpie": "nutpie",
    "nutpie-lowrank": "nutpie, low rank",
}


def fit_once(python, sampler, model, seed):
    with TemporaryDirectory() as cache:  # an empty disk cache, and Numba in place of C++
        caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache},cxx=", "NUMBA_CACHE_DIR": cache}
        command = [python, "-m", "benchmarks.samplers", sampler, model, str(seed)]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{sampler} failed on {model}:\n{done.stderr}")
    record = json.loads(done.stdout.splitlines()[-1])
    print(model, sampler, seed, record, file=sys.stderr, flush=True)
    return record


def rate(record, kind="ess"):
    return record[kind] / record["seconds"]


def compare(model, peers, options):
    """Each sampler's median run. The samplers take turns, as the machine's speed drifts."""
    pythons = {"credibly": sys.executable} | dict.fromkeys(peers, options.peers)
    rounds = [
        {sampler: fit_once(python, sampler, model, seed) for sampler, python in pythons.items()}
        for seed in range(options.seeds)
    ]
    return {
        sampler: median_low((rate(r[sampler]), n, r[sampler]) for n, r in enumerate(rounds))[2]
        for sampler in pythons
    }


def cell(record):
    error = "" if record["error"] is None else f", {record['error']:.2f}"
    return f"{record['seconds']:.1f} s, {record['ess']:.0f}{error}"


def report(results, peers):
    def ratios(records, kind):
        ours, theirs = rate(records["credibly"], kind), [rate(records[p], kind) for p in peers]
        return ours / theirs[0], ours / max(theirs)

    names = [PEERS[peer] for peer in peers]
    print()
    row("model", "verdict", "credibly", *names, f"× {names[0]}", "× best peer")
    row(*["---"] * (len(peers) + 5))
    for model, records in results.items():
        gains = (f"{ratio:.1f}" for ratio in ratios(records, "ess"))
        row(model, records["credibly"]["level"], *map(cell, records.values()), *gains)
    for kind, label in (("ess", "**geometric mean**"), ("tail", "the same by tail ESS")):
        columns = zip(*(ratios(records, kind) for records in results.values()), strict=True)
        row(label, *[""] * (len(peers) + 2), *(f"{geometric_mean(c):.1f}" for c in columns))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--models", nargs="+", choices=[*suite.SUITE, *simulated.MODELS])
    parser.add_argument("--samplers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=1, help="how many runs to take the median of")
    options = parser.parse_args()

    with_numpyro_models = [peer for peer in options.samplers if not peer.startswith("nutpie")]
    for models, peers in ((suite.SUITE, options.samplers), (simulated.MODELS, with_numpyro_models)):
        chosen = [model for model in models if model in (options.models or models)]
        if chosen and models is suite.SUITE and not suite.FOLDER.is_dir():
            print(f"Skipping the suite: {suite.FOLDER} is absent. See docs/benchmarks.md.")
        elif chosen and peers:
            report({model: compare(model, peers, options) for model in chosen}, peers)


if __name__ == "__main__":
    main()
