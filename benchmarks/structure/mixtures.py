"""Gaussian mixtures of 100,000 points against scikit-learn's variational mixture.

`python -m benchmarks.structure.mixtures`. Each time is of one fit in a fresh process, from the
array to the fitted object, on one thread and without imports. Each side runs at its defaults.
"""

import json
import sys
import time
import warnings

import numpy as np

from benchmarks import markdown, processes

ROWS, HELD_OUT, COMPONENTS = 100_000, 10_000, 5
CASES = {  # the columns, and the sd of the clusters' centres in units of their own
    "well separated, 2 columns": (2, 15.0),
    "overlapping, 2 columns": (2, 2.5),
    "well separated, 10 columns": (10, 4.0),
    "overlapping, 10 columns": (10, 0.7),
}
SEEDS = (0, 1)


def clusters(columns, separation, seed):
    """Rows to fit and rows held out, from clusters of unequal weights and shapes."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, separation, (COMPONENTS, columns))
    shapes = np.eye(columns) + rng.normal(0, 0.3 / columns**0.5, (COMPONENTS, columns, columns))
    labels = rng.choice(COMPONENTS, ROWS + HELD_OUT, p=rng.dirichlet(np.full(COMPONENTS, 10)))
    x = rng.normal(size=(ROWS + HELD_OUT, columns))
    for label, (centre, shape) in enumerate(zip(centres, shapes, strict=True)):
        x[labels == label] = centre + x[labels == label] @ shape
    return x[:ROWS], x[ROWS:]


def by_credibly(x, held_out, check):
    import credibly as cb

    fit, mixture = cb.fit, cb.models.gaussian_mixture
    began = time.perf_counter()
    posterior = fit(mixture(x, COMPONENTS), check=check)
    seconds = time.perf_counter() - began
    return seconds, posterior.log_predictive(held_out).mean(), posterior.verdict.level


def by_scikit_learn(x, held_out):
    from sklearn.mixture import BayesianGaussianMixture
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        began = time.perf_counter()
        fitted = BayesianGaussianMixture(n_components=COMPONENTS, random_state=0).fit(x)
        seconds = time.perf_counter() - began
    return seconds, fitted.score(held_out), "converged" if fitted.converged_ else "not converged"


SIDES = {
    "scikit-learn": by_scikit_learn,
    "check=False": lambda *data: by_credibly(*data, check=False),
    "checked": lambda *data: by_credibly(*data, check=True),
}


def main():
    markdown.header(
        *("clusters", "seed", "scikit-learn (s)", "check=False (s)", "checked (s)"),
        *("times as fast, checked", "held-out log likelihood", "scikit-learn's", "verdict"),
    )
    for case in CASES:
        for seed in SEEDS:
            peer, bare, checked = (
                processes.once(__spec__.name, side, case, str(seed)) for side in SIDES
            )
            ratio, is_worse = peer[0] / checked[0], checked[1] < peer[1] - 1e-3
            markdown.row(
                *(case, seed, f"{peer[0]:.2f}, {peer[2]}", f"{bare[0]:.2f}", f"{checked[0]:.2f}"),
                f"{ratio:.1f}" + " (under 2)" * (ratio < 2),
                f"{checked[1]:.4f}" + " (worse)" * is_worse,
                *(f"{peer[1]:.4f}", checked[2]),
            )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        side, case, seed = sys.argv[2:]
        warnings.simplefilter("ignore")  # the table shows what each side would warn of
        print(json.dumps(SIDES[side](*clusters(*CASES[case], int(seed)))))
    else:
        main()
