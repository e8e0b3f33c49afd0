"""Tall data: `python -m benchmarks.monte_carlo.tall nuts|blackjax [--rows N]`.

A logistic regression with 20 predictors. Each fit has a fresh process, and its time runs from the
data in memory to the draws, so it counts the search for the mode, compilation and any check.
"""

import argparse
import json
import sys
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from arviz_stats.base import array_stats
from scipy.special import expit

from benchmarks.markdown import header, row
from benchmarks.processes import once

MODULE, PREDICTORS, PRIOR_SD, CHAINS = "benchmarks.monte_carlo.tall", 20, 2.0, 4
DRAWS = 2500  # of each chain, against BlackJAX

# BlackJAX leaves these to its user. It gets the Hessian's extremes for nothing, to set them by.
PEER_BATCH, PEER_THINNING, PEER_LEAPFROGS = 64, 5, 10
PEER_LANGEVIN_STEP, PEER_LEAPFROG_STEP, PEER_FRICTION = 0.4, 0.12, 0.5


def simulate(rows, correlation):
    rng = np.random.default_rng(0)
    lags = np.abs(np.subtract.outer(*[np.arange(PREDICTORS)] * 2))
    x = rng.standard_normal((rows, PREDICTORS)) @ np.linalg.cholesky(correlation**lags).T
    return x, 1.0 * (rng.random(rows) < expit(x @ rng.normal(0, 0.3, PREDICTORS)))


def log_likelihood(params, data):
    return -jnp.logaddexp(0, (1 - 2 * data["y"]) * (data["x"] @ params["beta"]))


def truth(x, y):
    """The mode and the precision, by Newton's method. From 100,000 rows it is within 0.03 sd."""
    beta = np.zeros(PREDICTORS)
    for _ in range(8):
        p = expit(x @ beta)
        precision = (x.T * (p * (1 - p))) @ x + np.eye(PREDICTORS) / PRIOR_SD**2
        beta += np.linalg.solve(precision, (y - p) @ x - beta / PRIOR_SD**2)
    return beta, precision


def by_credibly(method, x, y, **options):
    import credibly as cb

    prior = {"beta": dist.Normal(0, PRIOR_SD).expand([PREDICTORS])}
    with warnings.catch_warnings(action="ignore", category=cb.CrediblyWarning):
        post = cb.fit(
            cb.from_likelihood(log_likelihood, prior, {"x": x, "y": y}), method, **options
        )
    return post.draws["beta"], post.verdict.level


def by_blackjax(method, x, y, steepest):
    import blackjax
    from blackjax.sgmcmc import gradients
    from scipy.optimize import minimize

    data = {"x": jnp.asarray(x), "y": jnp.asarray(y)}

    def log_prior(beta):
        return -jnp.sum(beta**2) / (2 * PRIOR_SD**2)

    def of_rows(beta, rows):
        return log_likelihood({"beta": beta}, rows)

    @jax.jit
    @jax.value_and_grad
    def depth(beta, data):
        return -(log_prior(beta) + of_rows(beta, data).sum()) / len(y)

    mode = minimize(depth, np.zeros(PREDICTORS), (data,), "L-BFGS-B", jac=True, tol=1e-8).x

    @jax.jit
    def chains(keys, mode, data):
        estimate = gradients.grad_estimator(log_prior, of_rows, len(y))
        estimate = gradients.control_variates(estimate, mode, data)
        if method == "sgld":
            kernel, size = blackjax.sgld(estimate), PEER_LANGEVIN_STEP / steepest
        else:
            friction = PEER_FRICTION * np.sqrt(steepest)
            kernel = blackjax.sghmc(estimate, PEER_LEAPFROGS, alpha=friction)
            size = PEER_LEAPFROG_STEP / np.sqrt(steepest)

        def step(beta, key):
            for_rows, for_step = jax.random.split(key)
            rows = jax.random.randint(for_rows, (PEER_BATCH,), 0, len(y))
            beta = kernel.step(for_step, beta, {k: v[rows] for k, v in data.items()}, size)
            return beta, beta

        thinning = PEER_THINNING if method == "sgld" else 1
        return jax.vmap(
            lambda key: jax.lax.scan(step, mode, jax.random.split(key, DRAWS * thinning))[1]
        )(keys)[:, ::thinning]

    return np.asarray(chains(jax.random.split(jax.random.key(0), CHAINS), mode, data)), "none"


def measure(library, method, rows, correlation):
    x, y = simulate(int(rows), float(correlation))
    mean, precision = truth(x, y)
    if library == "blackjax":
        import blackjax  # noqa: F401 - imports are not timed

        jax.config.update("jax_enable_x64", True)
    else:
        from credibly import fit  # noqa: F401
    began = time.perf_counter()
    if library == "blackjax":
        draws, verdict = by_blackjax(method, x, y, np.linalg.eigvalsh(precision)[-1])
    else:
        options = {"default": {}, "checked": {"draws": DRAWS}}
        unchecked = {"draws": DRAWS, "check": False}
        draws, verdict = by_credibly(method, x, y, **options.get(library, unchecked))
    seconds, sd = time.perf_counter() - began, np.sqrt(np.diag(np.linalg.inv(precision)))
    errors = (draws.mean(axis=(0, 1)) - mean) / sd, np.log(draws.std(axis=(0, 1)) / sd)
    ess = array_stats.ess(draws, chain_axis=0, draw_axis=1, method="bulk").min()
    return {"seconds": seconds, "error": np.abs(errors).max(), "ess": ess, "verdict": verdict}


def against_nuts(*data):
    header("method", "time", "share of nuts's time", "error", "least ESS", "verdict")
    methods = ("nuts", "subsampling", "sghmc", "sgld")
    found = {method: once(MODULE, "default", method, *data) for method in methods}
    for method, f in found.items():
        share = f["seconds"] / found["nuts"]["seconds"]
        figures = f"{f['seconds']:.1f} s", f"{share:.3f}", f"{f['error']:.2f}", f"{f['ess']:,.0f}"
        row(f"`{method}`", *figures, f["verdict"])


def against_blackjax(peers, *data):
    header("method", "library", "time", "least ESS", "ESS/s", "error", "verdict")
    labels = {"checked": "credibly", "unchecked": "credibly, `check=False`", "blackjax": "BlackJAX"}
    for method in ("sgld", "sghmc"):
        for library, label in labels.items():
            python = peers if library == "blackjax" else sys.executable
            f = once(MODULE, library, method, *data, python=python)
            speed = f"{f['seconds']:.1f} s", f"{f['ess']:,.0f}", f"{f['ess'] / f['seconds']:,.0f}"
            row(f"`{method}`", label, *speed, f"{f['error']:.2f}", f["verdict"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", nargs="?", choices=["nuts", "blackjax"], default="nuts")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has BlackJAX")
    parser.add_argument("--rows", default="1000000")
    parser.add_argument("--correlation", default="0", help="of neighbouring predictors")
    parser.add_argument("--once", nargs=4, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.once:
        print(json.dumps(measure(*arguments.once)))
    elif arguments.peer == "nuts":
        against_nuts(arguments.rows, arguments.correlation)
    else:
        against_blackjax(arguments.peers, arguments.rows, arguments.correlation)
