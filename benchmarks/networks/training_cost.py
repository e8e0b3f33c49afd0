"""The time of a whole fit of one epoch against a plain Adam loop, and of members against one."""

import argparse
import subprocess
from functools import partial

import torch
from torch import nn

from benchmarks.markdown import header, row
from benchmarks.networks import tasks
from benchmarks.networks.measure import fastest
from credibly import deep

ROWS = 12_800
CASES = {
    **{f"`{name}`": (name, {}) for name in ("map", "ivon", "sgld", "sghmc", "vi")},
    **{f"`vi`, {name}": ("vi", {"estimator": name}) for name in ("weights", "flipout")},
    **{f"`{name}`": (name, {}) for name in ("variational_dropout", "concrete_dropout")},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has peers.txt installed")
    command = [parser.parse_args().peers, "-m", "benchmarks.networks.peer_bayesian_torch"]
    data = tuple(part[:ROWS] for part in tasks.fashion_rows()[0])
    fits = [
        partial(deep.fit, tasks.lenet(), data, "categorical", method, epochs=1, **options)
        for method, options in CASES.values()
    ]
    plain, *ours = fastest(lambda: tasks.train(tasks.lenet(), *data, 1), *fits, repeats=3)
    header("an epoch of LeNet", "× plain Adam")
    for label, seconds in zip(CASES, ours, strict=True):
        row(label, f"{seconds / plain:.2f}")
    theirs = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    for label, ratio in zip(("weights", "flipout"), theirs, strict=True):
        row(f"bayesian-torch, {label}", f"{float(ratio):.2f}")

    net = nn.Sequential(nn.Linear(8, 50), nn.ReLU(), nn.Linear(50, 1))
    fit = partial(deep.fit, net, (torch.randn(1000, 8), torch.randn(1000)), "gaussian", epochs=40)
    header("ten members of 50 hidden units", "× one")
    for one, ten in (("map", "ensemble"), ("vi", "vi"), ("sghmc", "sghmc")):
        alone, together = fastest(partial(fit, one), partial(fit, ten, members=10), repeats=3)
        row(f"`{ten}`", f"{together / alone:.2f}")


if __name__ == "__main__":
    main()
