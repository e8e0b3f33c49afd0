"""`deep.fit` on two one-thread workers against one, and what an exchange of gradients costs.

Run it as `python -m benchmarks.clusters.torchrun`. It starts torchrun itself, on the loopback.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import partial
from statistics import median

import torch
from torch import distributed, nn

from benchmarks.markdown import header, row
from benchmarks.networks.tasks import lenet
from credibly import deep
from credibly.deep.core.ranks import Ranks

BATCH = 128
# A message's latency in seconds, and bytes a second. These are assumed, and not measured.
LINKS = {"25 Gbit/s, 25 µs": (25e-6, 25e9 / 8), "200 Gbit/s, 5 µs": (5e-6, 200e9 / 8)}


def wide():
    layers = nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 10)
    return nn.Sequential(nn.Flatten(), *layers)


CASES = {
    "LeNet, `map`": (lenet, "map", {"epochs": 2}),
    "LeNet, `vi`": (lenet, "vi", {"epochs": 2}),
    "LeNet, `ivon`": (lenet, "ivon", {"epochs": 2}),
    "LeNet, `sgld`": (lenet, "sgld", {"epochs": 2}),
    "MLP, `map`": (wide, "map", {"epochs": 2}),
    "LeNet, `laplace`, last layer": (lenet, "laplace", {}),
    "LeNet, `laplace`, all weights": (lenet, "laplace", {"weights": "all"}),
}


def seconds(call, is_called=True):
    """Until both ranks are done."""
    distributed.barrier()
    began = time.perf_counter()
    if is_called:
        call()
    distributed.barrier()
    return time.perf_counter() - began


def exchange(ranks, numbers):
    """The seconds of a step's all-reduce with its copies, when neither rank waits for the other."""
    parts = [torch.zeros(numbers), torch.zeros(1)]

    def several():
        for _ in range(10):
            ranks.add_up(parts)

    return median(seconds(several) for _ in range(5)) / 10


def predicted(step, numbers, latency, bandwidth, workers=64):
    """The efficiency with a ring all-reduce of float32, which overlaps with nothing."""
    return step / (step + 2 * (workers - 1) * (latency + 4 * numbers / workers / bandwidth))


def measure(rows, repeats):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    distributed.init_process_group("gloo")
    ranks, fits, steps = Ranks(distributed.get_rank(), 2), [], []
    data = torch.rand(rows, 1, 28, 28), torch.randint(10, (rows,))
    deep.fit(lenet(), [part[:64] for part in data], "categorical", epochs=1)  # loads what it needs
    for label, (build, method, options) in CASES.items():
        net = build()
        fit = partial(deep.fit, net, data, "categorical", method, batch_size=BATCH, **options)
        alone = partial(fit, distributed="off")
        times = [(seconds(alone, ranks.is_first), seconds(fit)) for _ in range(repeats)]
        one, two = map(min, zip(*times, strict=True))
        fits.append((label, f"{one:.2f}", f"{two:.2f}", f"{one / (2 * two):.0%}"))
        if "epochs" in options:
            numbers = sum(w.numel() for w in net.parameters()) * (1 + (method in ("vi", "ivon")))
            step, cost = one / (options["epochs"] * -(-rows // BATCH)), exchange(ranks, numbers)
            at_64 = (f"{predicted(step, numbers, *link):.0%}" for link in LINKS.values())
            steps.append((label, f"{numbers:,}", f"{1e3 * step:.1f}", f"{1e3 * cost:.2f}", *at_64))
    if ranks.is_first:
        header(f"{rows:,} rows", "one worker, s", "two workers, s", "efficiency")
        for cells in fits:
            row(*cells)
        links = (f"64 workers on paper: {link}" for link in LINKS)
        header("a step", "numbers exchanged", "alone, ms", "exchange, ms", *links)
        for cells in steps:
            row(*cells)
    distributed.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=8192)
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    if distributed.is_torchelastic_launched():
        return measure(given.rows, given.repeats)
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    subprocess.run([*command, "-m", __spec__.name, *sys.argv[1:]], env=environment, check=True)


if __name__ == "__main__":
    main()
