"""Matrix factorisation: `python -m benchmarks.structure.ratings accuracy|verdict|scale`.

`accuracy` holds out a random tenth of MovieLens, and compares with a tuned SVD. `verdict` compares
each verdict there with the error against long chains. `scale` fits simulated ratings in fresh
processes, whose peak memory includes the table.
"""

import argparse
import json
import os
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import credibly as cb
from benchmarks.markdown import header, row
from benchmarks.processes import once
from benchmarks.resources import peak_gigabytes

MODULE, RANK, METHODS = "benchmarks.structure.ratings", 10, ("cavi", "gibbs")
DATA = Path(os.environ.get("CREDIBLY_DATA", "../shared/data"))
Z_90, LONG_DRAWS = 1.6449, 600
SVD_RANKS, SVD_RIDGES, SVD_BIAS_RIDGES, SVD_SWEEPS = (5, 10, 20), (10, 14, 20), (1, 2, 4, 8), 12


def movielens(seed):
    return split(pd.read_csv(DATA / "movielens" / "ratings.csv.gz"), seed)


def split(table, seed):
    is_held_out = np.random.default_rng(seed).permutation(len(table)) < len(table) // 10
    return table[~is_held_out], table[is_held_out]


def rmse(means, table):
    return float(np.sqrt(np.mean((means - table["rating"]) ** 2)))


def coverage(predictions, table):
    return float(np.mean(abs(predictions["mean"] - table["rating"]) < Z_90 * predictions["sd"]))


def timed_fit(table, method, **options):
    factorize, began = cb.factorize, time.perf_counter()  # imports are not timed
    with warnings.catch_warnings(action="ignore", category=cb.CrediblyWarning):
        return factorize(table, RANK, method, **options), time.perf_counter() - began


def svd(train, test, rank, ridge, bias_ridge):
    """Biases and factors by ridge-penalised alternating least squares; the bias comes last."""
    (users, user_ids), (items, item_ids) = (pd.factorize(train[c]) for c in ("user", "item"))
    centre, penalty = train["rating"].mean(), np.diag([ridge] * rank + [bias_ridge])
    ratings = train["rating"].to_numpy() - centre

    def solve(rows, columns, partners):
        x = np.column_stack([partners[:, :-1], np.ones(len(partners))])
        seen = csr_array((np.ones(len(rows)), (rows, columns)))
        gram = seen @ (x[:, :, None] * x[:, None]).reshape(len(x), -1)
        pull = csr_array((ratings - partners[columns, -1], (rows, columns))) @ x
        return np.linalg.solve(gram.reshape(-1, *penalty.shape) + penalty, pull[..., None])[..., 0]

    q = np.random.default_rng(0).normal(0, 0.1, (len(item_ids), rank + 1))
    for _ in range(SVD_SWEEPS):
        p = solve(users, items, q)
        q = solve(items, users, p)
    unseen = np.zeros(rank + 1)  # the last row, which an index of -1 selects
    p = np.vstack([p, unseen])[user_ids.get_indexer(test["user"])]
    q = np.vstack([q, unseen])[item_ids.get_indexer(test["item"])]
    means = centre + p[:, -1] + q[:, -1] + (p[:, :-1] * q[:, :-1]).sum(axis=1)
    return means.clip(train["rating"].min(), train["rating"].max())


def tuned_svd_settings(train):
    fitting, validation = split(train, 0)

    def loss(settings):
        return rmse(svd(fitting, validation, *settings), validation)

    *_, bias_ridge = min(product([5], [14], SVD_BIAS_RIDGES), key=loss)
    return min(product(SVD_RANKS, SVD_RIDGES, [bias_ridge]), key=loss)


def accuracy(splits, methods):
    header("split", "method", "RMSE", "90% intervals cover", "verdict", "time")
    for seed in range(splits):
        train, test = movielens(seed)
        began = time.perf_counter()
        settings = tuned_svd_settings(train)
        error, seconds = rmse(svd(train, test, *settings), test), time.perf_counter() - began
        name = "SVD, tuned to rank {} and ridges {} and {}".format(*settings)
        row(seed, name, f"{error:.3f}", "", "", f"{seconds:.0f} s")
        for method in methods:
            fit, seconds = timed_fit(train, method)
            found = fit.predict(test)
            scores = f"{rmse(found['mean'], test):.3f}", f"{coverage(found, test):.1%}"
            row(seed, f"`{method}`", *scores, fit.verdict.level, f"{seconds:.0f} s")


def verdict(methods):
    train, test = movielens(0)
    exact = timed_fit(train, "gibbs", seed=1, draws=LONG_DRAWS)[0].predict(test)
    header("method", "verdict", "its error", "held-out errors: median", "nine in ten", "worst")
    for method in methods:
        fit = timed_fit(train, method)[0]
        found = fit.predict(test)
        shifts = (found["mean"] - exact["mean"]) / exact["sd"]
        errors = np.abs([shifts, np.log(found["sd"] / exact["sd"])]).max(axis=0)
        figures = fit.verdict.error, *np.quantile(errors, [0.5, 0.9, 1])
        row(f"`{method}`", fit.verdict.level, *(f"{figure:.2f}" for figure in figures))


def simulate(count, held_out=10_000):
    """A hundred ratings a user and a thousand an item, on average; the noise has an sd of 0.8."""
    rng = np.random.default_rng(0)
    sizes, total = (count // 100, count // 1000), count + held_out
    weights = (rng.lognormal(0, 0.7, size) for size in sizes)
    users, items = (rng.choice(len(w), total, p=w / w.sum()) for w in weights)
    ratings = rng.normal(3.5, 0.8, total)
    ratings += rng.normal(0, 0.4, sizes[0])[users] + rng.normal(0, 0.4, sizes[1])[items]
    for _ in range(RANK):
        ratings += rng.normal(0, 0.45, sizes[0])[users] * rng.normal(0, 0.45, sizes[1])[items]
    table = pd.DataFrame({"user": users, "item": items, "rating": ratings})
    return table[:count], table[count:]


def measure(method, count):
    train, test = simulate(int(count))
    fit, seconds = timed_fit(train, method)
    found = fit.predict(test)
    scores = {"rmse": rmse(found["mean"], test), "coverage": coverage(found, test)}
    return {"seconds": seconds, "peak": peak_gigabytes(), "verdict": fit.verdict.level, **scores}


def scale(counts, methods):
    header("method", "ratings", "time", "per million", "peak", "RMSE", "90% cover", "verdict")
    for method, count in product(methods, counts):
        f = once(MODULE, method, str(count))
        times = f"{f['seconds']:.0f} s", f"{f['seconds'] * 1e6 / count:.1f} s"
        scores = f"{f['peak']:.2f} GB", f"{f['rmse']:.3f}", f"{f['coverage']:.1%}"
        row(f"`{method}`", f"{count:,}", *times, *scores, f["verdict"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["accuracy", "verdict", "scale"])
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS, help="default: both; for scale, cavi"
    )
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--ratings", nargs="+", type=int, default=[10**6, 10**7])
    parser.add_argument("--once", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.once:
        print(json.dumps(measure(*arguments.once)))
    elif arguments.part == "scale":
        scale(arguments.ratings, arguments.methods or ["cavi"])
    elif arguments.part == "verdict":
        verdict(arguments.methods or METHODS)
    else:
        accuracy(arguments.splits, arguments.methods or METHODS)
