"""`vi` beside NumPyro's autoguides, each fit in a fresh process and with compilation counted."""

import argparse
import json
import time
import warnings
from statistics import geometric_mean

import jax
import numpy as np
import numpyro
from numpyro.infer import SVI, Trace_ELBO, autoguide

from benchmarks import suite
from benchmarks.markdown import header, row
from benchmarks.processes import once

GUIDES = {
    "meanfield": autoguide.AutoNormal,
    "fullrank": autoguide.AutoMultivariateNormal,
    "lowrank": autoguide.AutoLowRankMultivariateNormal,
    "flow": autoguide.AutoIAFNormal,
}
STEPS, RATE, JUDGING_DRAWS = 20_000, 0.01, 10_000


def ours(model, data, family, check):
    import credibly as cb
    from credibly.fitting.solver import solver_for
    from credibly.methods.variational.climb import log_weights

    warnings.simplefilter("ignore", cb.CrediblyWarning)
    fit, began = cb.fit, time.perf_counter()
    posterior = fit(made := cb.from_numpyro(model, **data), "vi", family=family, check=check)
    seconds, q = time.perf_counter() - began, posterior._result.origin.proposal
    with solver_for(made, 0, False, False, None) as solver:
        draws = q.draw(np.random.default_rng(1), JUDGING_DRAWS)
        return seconds, log_weights(solver.target, q, draws)


def theirs(model, data, family):
    numpyro.enable_x64()
    began, guide = time.perf_counter(), GUIDES[family](model)
    svi = SVI(model, guide, numpyro.optim.Adam(RATE), Trace_ELBO())
    params = jax.block_until_ready(svi.run(jax.random.key(0), STEPS, progress_bar=False, **data))[0]
    seconds, keys = time.perf_counter() - began, jax.random.split(jax.random.key(1), JUDGING_DRAWS)
    return seconds, -jax.lax.map(lambda k: Trace_ELBO().loss(k, params, model, guide, **data), keys)


def fit_once(name, family, side):
    if side == "numpyro":
        seconds, values = theirs(*suite.load(name), family)
    else:
        seconds, values = ours(*suite.load(name), family, check=side == "checked")
    values = np.nan_to_num(values, nan=-np.inf, neginf=-np.inf)
    with np.errstate(all="ignore"):
        return seconds, values.mean(), np.nan_to_num(values.std()) / JUDGING_DRAWS**0.5


def compare(family, names):
    header(family, "ELBO", "NumPyro's", "s", "s with the check", "NumPyro, s")
    wins, ratios = 0, []
    for name in names:
        alone, checked, peer = (
            once(__spec__.name, name, family, s) for s in ("alone", "checked", "numpyro")
        )
        wins += alone[1] + 2 * np.hypot(alone[2], peer[2]) >= peer[1]
        ratios.append((alone[0] / peer[0], checked[0] / peer[0]))
        times = (f"{side[0]:.1f}" for side in (alone, checked, peer))
        row(name, f"{alone[1]:.2f}", f"{peer[1]:.2f}", *times)
    shares = (f"{geometric_mean(c):.2f}×, {max(c):.2f}× at most" for c in zip(*ratios, strict=True))
    row("**all**", f"as high on {wins} of {len(names)}", "", *shares, "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=GUIDES, default=list(GUIDES))
    parser.add_argument("--models", nargs="+", choices=suite.SUITE, default=list(suite.SUITE))
    parser.add_argument("--once", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.once:
        print(json.dumps([float(x) for x in fit_once(*options.once)]))
    elif not suite.FOLDER.is_dir():
        print(f"Skipping the autoguides: {suite.FOLDER} is absent. See docs/benchmarks.md.")
    else:
        for family in options.families:
            compare(family, options.models)


if __name__ == "__main__":
    main()
