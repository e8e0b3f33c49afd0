"""50 compressed points against 50 random draws, and the cost of compressing 100,000."""

import time
import tracemalloc
import warnings

import numpy as np
from scipy.spatial.distance import cdist

import credibly as cb
from benchmarks import suite
from benchmarks.markdown import header, row
from benchmarks.trust import cases
from credibly.methods.numerics import numerics
from credibly.methods.stein import Stein
from credibly.methods.target import Target
from credibly.results.compression import standardised

POINTS, TRIES = 50, 20
METHODS = ("support_points", "wasserstein", "stein_thinning", "stein_points")


def flat(arrays, count):
    return np.hstack([np.reshape(values, (count, -1)) for values in arrays.values()])


def compare(model, rng):
    """Each discrepancy, then the support points' error in the means, over that of random draws."""
    posterior = cb.fit(model, "nuts")
    result, found = posterior._result, [posterior.compress(POINTS, m) for m in METHODS]
    draws, positions = standardised(result), np.concatenate(result.origin.positions)
    spread, random = cdist(draws[:4000], draws[-4000:]).mean(), []
    with numerics():
        stein = Stein(Target(model), positions, rng)
        for _ in range(TRIES):
            points = draws[rng.choice(len(draws), POINTS, replace=False)]
            apart = cdist(points, draws)
            energy = 2 * apart.mean() - cdist(points, points).mean() - spread
            transport = np.sqrt((apart.min(axis=0) ** 2).mean())  # with the best weights
            kernel = stein.discrepancy(stein.draws.part(rng.choice(len(positions), POINTS)))
            random.append(
                [energy, transport, kernel, kernel, np.sqrt(np.mean(points.mean(0) ** 2))]
            )
    natural = flat(result.pooled(), result.count)
    errors = (flat(found[0].points, POINTS).mean(axis=0) - natural.mean(axis=0)) / natural.std(
        axis=0
    )
    return [*(f.discrepancy for f in found), np.sqrt(np.mean(errors**2))] / np.mean(random, axis=0)


def main():
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    names = list(suite.SUITE) if suite.FOLDER.is_dir() else ["banana", "skewed", "shares", "ring"]
    ratios = [compare(cases.load(name)[0], np.random.default_rng(0)) for name in names]
    header("over random draws", *METHODS, "support points' error in the means")
    for label, summary in (("median", np.median), ("worst", np.max)):
        row(label, *(f"{ratio:.2f}" for ratio in summary(ratios, axis=0)))

    posterior = cb.fit(cases.load("shares")[0], "laplace", draws=100_000, check=False)
    header("of 100,000 draws", "s", "peak, MB")
    for method in METHODS:
        tracemalloc.start()
        began = time.perf_counter()
        posterior.compress(POINTS, method)
        row(
            method,
            f"{time.perf_counter() - began:.1f}",
            f"{tracemalloc.get_traced_memory()[1] / 1e6:.0f}",
        )
        tracemalloc.stop()


if __name__ == "__main__":
    main()
