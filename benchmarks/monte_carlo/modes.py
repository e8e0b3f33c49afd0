"""The weights of two distant modes in 10 dimensions: `python -m benchmarks.monte_carlo.modes`.

Each case lies along a random direction that the seed sets, and the second mode's weight is 0.7.
"""

import json
import sys
import time
import warnings

import numpy as np

from benchmarks.markdown import header, row
from benchmarks.processes import once

SIZE, SEEDS, WEIGHTS = 10, 5, np.array([0.3, 0.7])
# Where the modes lie along the direction, their sds, and how the model is written.
CASES = {
    "start between the modes": ((-10, 10), (1, 1), "density"),
    "start in the lighter mode": ((0, 20), (1, 1), "density"),
    "the far mode half as wide": ((0, 20), (1, 0.5), "density"),
    "a NumPyro mixture": ((5, 25), (1, 1), "numpyro"),
    "no gradient": ((0, 20), (1, 1), "numpy"),
}


def model_of(means, sds, form):
    import jax
    import numpyro
    import numpyro.distributions as dist

    import credibly as cb

    if form == "numpyro":
        parts = dist.Normal(means, sds[:, None]).to_event(1)
        mixture = dist.MixtureSameFamily(dist.Categorical(WEIGHTS), parts)
        return cb.from_numpyro(lambda: numpyro.sample("x", mixture))
    summed = np.logaddexp.reduce if form == "numpy" else jax.nn.logsumexp
    constants = np.log(WEIGHTS) - SIZE * np.log(sds * np.sqrt(2 * np.pi))
    return cb.from_density(
        lambda p: summed(constants - ((p["x"] - means) ** 2).sum(axis=1) / sds**2 / 2),
        {"x": np.zeros(SIZE)},
        jittable=form != "numpy",
    )


def measure(case, method):
    """The first seed's time includes imports and compilation."""
    began, (places, sds, form), runs = time.perf_counter(), CASES[case], []
    import credibly as cb

    warnings.simplefilter("ignore", cb.CrediblyWarning)
    for seed in range(SEEDS if method == "smc" else 1):
        ray = np.random.default_rng(seed).normal(size=SIZE)
        ray /= np.linalg.norm(ray)
        post = cb.fit(
            model_of(np.outer(places, ray), np.array(sds, float), form), method, seed=seed
        )
        weight = (post.draws["x"] @ ray > np.mean(places)).mean()
        runs.append([abs(weight - WEIGHTS[1]), post.verdict.level, time.perf_counter() - began])
    return runs


def main():
    header("case", "method", "largest error of the weight", "good verdicts", "from cold")
    for case in CASES:
        for method in ("smc", "auto"):
            errors, levels, seconds = zip(*once(__spec__.name, case, method), strict=True)
            good = f"{levels.count('good')} of {len(levels)}"
            row(case, f"`{method}`", f"{max(errors):.3f}", good, f"{seconds[0]:.1f} s")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        main()
