"""One recipe on six UCI regressions, beside the published figures of tuned MC dropout."""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import nn

from benchmarks.markdown import header, row
from benchmarks.networks.tasks import DATA
from credibly import deep

# RMSE and test log-likelihood, from github.com/yaringal/DropoutUncertaintyExps.
PUBLISHED = {
    "concrete": (4.826, -2.937),
    "energy": (0.539, -1.212),
    "kin8nm": (0.0789, 1.136),
    "power": (4.014, -2.808),
    "wine": (0.622, -0.928),
    "yacht": (0.666, -1.250),
}

# Chosen, as the likelihood was, on rows held out of the first split's training rows.
RECIPE = {"schedule": "cyclical", "members": 6, "samples": 20, "batch_size": 256, "friction": 0.05}
OUTPUTS = {"heteroscedastic": 2, "gaussian": 1}


def one_split(name, likelihood, split):
    torch.set_num_threads(1)
    torch.manual_seed(split)
    stored = np.load(DATA / f"uci/{name}.npz")
    x, y = stored["x"], stored["y"]
    is_test = np.isin(np.arange(len(x)), stored["test"][split])
    x = (x - x[~is_test].mean(0)) / x[~is_test].std(0)
    net = nn.Sequential(nn.Linear(x.shape[1], 50), nn.ReLU(), nn.Linear(50, OUTPUTS[likelihood]))
    began = time.process_time()
    rows = x[~is_test], y[~is_test]
    post = deep.fit(net, rows, likelihood, "sghmc", seed=split, **RECIPE)
    found = post.evaluate((x[is_test], y[is_test]))
    return -found["nll"], found["rmse"], found["coverage"], time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--likelihood", choices=OUTPUTS, default="heteroscedastic")
    options = parser.parse_args()
    splits = range(options.splits)
    header("data", "log-likelihood", "published", "RMSE", "published", "95% coverage", "s a split")
    with ProcessPoolExecutor() as pool:
        for name, (rmse, log_likelihood) in PUBLISHED.items():
            runs = np.array([*pool.map(partial(one_split, name, options.likelihood), splits)])
            means, error = runs.mean(0), runs[:, 0].std(ddof=1) / len(runs) ** 0.5
            cells = f"{means[0]:.3f} ± {error:.3f}", f"{log_likelihood:.3f}", f"{means[1]:.3g}"
            row(name, *cells, f"{rmse:.3g}", f"{means[2]:.1%}", f"{means[3]:.0f}")


if __name__ == "__main__":
    main()
