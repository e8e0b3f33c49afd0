"""The wall time of `"auto"` against that of `"nuts"`, each fit in a fresh process."""

import argparse
import json
import time
import warnings

import numpy as np
from scipy.special import expit

import credibly as cb
from benchmarks import simulated, suite
from benchmarks.markdown import header, row
from benchmarks.processes import once


def tall(rows, predictors, share_of_ones=0.5):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, predictors)) + 0.3 * rng.normal(size=(rows, 1))
    logits = x @ rng.normal(0, 0.2, predictors) + np.log(share_of_ones / (1 - share_of_ones))
    return simulated.logistic, {"x": x, "y": rng.binomial(1, expit(logits))}


TALL = {
    "logistic, 200,000 × 50": (200_000, 50),
    "logistic, 20,000 × 50": (20_000, 50),
    "rare events, 10,000 × 150": (10_000, 150, 0.002),  # here Laplace is tried in vain
}


def fit_once(name, method):
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    model, data = tall(*TALL[name]) if name in TALL else suite.load(name)
    fit, began = cb.fit, time.perf_counter()
    posterior = fit(cb.from_numpyro(model, **data), method)
    seconds, summary = time.perf_counter() - began, posterior.summary()
    figures = summary[["mean", "sd"]].to_numpy().T.tolist()
    return seconds, posterior.verdict.level, ", then ".join(posterior.route), figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*(suite.SUITE if suite.FOLDER.is_dir() else ()), *TALL]
    parser.add_argument("--models", nargs="+", choices=known, default=known)
    parser.add_argument("--once", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        return print(json.dumps(fit_once(*options.once)))
    header("model", "route", "verdict", "s", "nuts's verdict", "s", "ratio", "largest difference")
    for name in options.models:
        auto, nuts = (once(__spec__.name, name, method) for method in ("auto", "nuts"))
        (mean, sd), (true_mean, true_sd) = np.array(auto[3]), np.array(nuts[3])
        gap = np.nanmax([np.abs(mean - true_mean) / true_sd, np.abs(np.log(sd / true_sd))])
        times = f"{auto[0]:.1f}", nuts[1], f"{nuts[0]:.1f}", f"{auto[0] / nuts[0]:.2f}"
        row(name, auto[2], auto[1], *times, f"{gap:.2f}")


if __name__ == "__main__":
    main()
