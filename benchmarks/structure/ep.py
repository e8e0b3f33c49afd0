"""Expectation propagation's accuracy and time: `python -m benchmarks.structure.ep`.

Each fit runs in a fresh process, without its check, and is timed from the model to the draws. The
error is that of the 4,000 draws, against a long run of NUTS.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special

import credibly as cb
from benchmarks.markdown import header, row
from benchmarks.monte_carlo.evidence import LOG_EVIDENCE, PRIOR_SDS, pima
from benchmarks.processes import once
from benchmarks.trust.cases import true_error, truth_of

OPTIONS = {
    "laplace": ("laplace", {}),
    "inla": ("inla", {}),
    "ep": ("ep", {}),
    "ep, power 0.5": ("ep", {"power": 0.5}),
    "ep, stochastic": ("ep", {"stochastic": True}),
}
# The log evidence, the mean and the variance.
CLUTTER_EXACT, CLUTTER_PUBLISHED = (-5.1055, 0.637132, 51.6018), (-5.12942, 0.789959, 40.1263)


def clutter():
    def log_likelihood(p, d):
        signal, noise = dist.Normal(p["x"], 1), dist.Normal(0, 10**0.5)
        return jnp.logaddexp(signal.log_prob(d["y"]), noise.log_prob(d["y"])) + np.log(0.5)

    return cb.from_likelihood(
        log_likelihood, {"x": dist.Normal(0, 10)}, {"y": np.array([0.1, 2.3])}
    )


def pima_by_likelihood():
    return cb.from_likelihood(
        lambda p, d: jax.nn.log_sigmoid((2 * d["y"] - 1) * (d["x"] @ p["b"])),
        {"b": dist.Normal(0, PRIOR_SDS)},
        dict(zip("xy", pima(), strict=True)),
    )


def pima_by_formula():
    x, y = pima()
    columns = {f"x{n}": x[:, n] for n in range(1, x.shape[1])}
    priors = {
        k: dist.Normal(0, sd) for k, sd in zip(["Intercept", *columns], PRIOR_SDS, strict=True)
    }
    return cb.from_formula(
        f"y ~ {' + '.join(columns)}", columns | {"y": y}, "bernoulli", priors=priors
    )


def gp_classification():
    """The classes hardly overlap, which skews the posterior."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 150)
    y = rng.binomial(1, special.ndtr(4 * np.sin(2 * x)))
    priors = {"gp(x)_sigma": "LogNormal(1.5, 0.5)"}
    return cb.from_formula("y ~ gp(x)", {"x": x, "y": y}, "bernoulli", link="probit", priors=priors)


# The model, its log evidence where that is known, and the methods.
CASES = {
    "Pima, from_likelihood": (
        pima_by_likelihood,
        LOG_EVIDENCE,
        {"laplace", "ep", "ep, stochastic"},
    ),
    "Pima, formula": (pima_by_formula, LOG_EVIDENCE, {"laplace", "inla", "ep"}),
    "GP classification": (gp_classification, None, {"laplace", "inla", "ep"}),
}
MODELS = {"clutter": clutter} | {case: model for case, (model, *_) in CASES.items()}


def measure(case, label, truth=None):
    """`truth` is JSON. Without it, the mean and the variance of `x` stand in for the error."""
    method, options = OPTIONS[label]
    began = time.perf_counter()
    posterior = cb.fit(MODELS[case](), method, check=False, **options)
    found = {"seconds": time.perf_counter() - began, "evidence": posterior.log_evidence}
    if truth is None:
        return found | {"mean": posterior.draws["x"].mean(), "variance": posterior.draws["x"].var()}
    truth = {name: list(map(np.array, parts)) for name, parts in json.loads(truth).items()}
    return found | {"error": true_error(posterior, truth)}


def long_run(model, draws):
    found = cb.fit(model, "nuts", draws=draws, target_accept=0.9).draws
    truth = truth_of({name: x.reshape(-1, *x.shape[2:]) for name, x in found.items()})
    return json.dumps(truth, default=lambda array: array.tolist())


def report_clutter():
    header("clutter", "log evidence", "mean", "variance", "time")
    row("exact", *CLUTTER_EXACT, "")
    row("EP, as published", *CLUTTER_PUBLISHED, "")
    for label in (label for label in OPTIONS if label != "inla"):
        found = once(__spec__.name, "clutter", label)
        figures = f"{found['evidence']:.5f}", f"{found['mean']:.6f}", f"{found['variance']:.4f}"
        row(label, *figures, f"{found['seconds']:.2f} s")


def report_regressions():
    header("model", "method", "error", "log evidence", "known", "time")
    for case, (model, known, labels) in CASES.items():
        truth = long_run(model(), 10_000 if known else 1500)
        for label in (label for label in OPTIONS if label in labels):
            found = once(__spec__.name, case, label, truth)
            evidence = "none" if found["evidence"] is None else f"{found['evidence']:.3f}"
            figures = f"{found['error']:.3f}", evidence, known or ""
            row(case, label, *figures, f"{found['seconds']:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        report_clutter()
        report_regressions()
