"""How often the critique speaks, of right and wrong models: `python -m benchmarks.criticism`."""

import argparse

import numpy as np
from scipy.special import expit

import credibly as cb
from benchmarks.markdown import row

ROWS = 200
PLAIN, GROUPED = "y ~ x", "y ~ x + (1 | g)"


def counts(rng, eta):
    return rng.poisson(np.exp(1.2 + eta))


def overdispersed(rng, eta):
    return counts(rng, eta + np.log(rng.gamma(4, 1 / 4, ROWS)))


# The formula, the family, and the response given the linear predictor.
CASES = {
    "right: gaussian": (PLAIN, "gaussian", lambda r, eta: r.normal(eta)),
    "right: gaussian, 20 groups": (GROUPED, "gaussian", lambda r, eta: r.normal(eta)),
    "right: student": (PLAIN, "student", lambda r, eta: eta + r.standard_t(4, ROWS)),
    "right: gamma": (PLAIN, "gamma", lambda r, eta: r.gamma(2, np.exp(eta))),
    "right: bernoulli, 20 groups": (GROUPED, "bernoulli", lambda r, e: r.binomial(1, expit(e))),
    "right: poisson": (PLAIN, "poisson", counts),
    "right: poisson, 20 groups": (GROUPED, "poisson", counts),
    "right: negative binomial": (PLAIN, "negative_binomial", overdispersed),
    "poisson, of negative binomial counts with shape 4": (PLAIN, "poisson", overdispersed),
    "poisson, with 15% extra zeros": (
        PLAIN, "poisson", lambda r, eta: counts(r, eta) * (r.random(ROWS) > 0.15)
    ),
    "gaussian, of Student noise with 3 degrees of freedom": (
        PLAIN, "gaussian", lambda r, eta: eta + r.standard_t(3, ROWS)
    ),
    "gaussian, of a lognormal response": (PLAIN, "gaussian", lambda r, eta: r.lognormal(eta, 0.5)),
}  # fmt: skip


def is_flagged(formula, family, respond, seed):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=ROWS), np.arange(ROWS) % 20
    eta = 0.4 * x + rng.normal(0, 0.5, 20)[g] * (formula == GROUPED)
    model = cb.from_formula(formula, {"y": respond(rng, eta), "x": x, "g": g}, family)
    return bool(cb.fit(model, draws=500, check=False, seed=seed).critique())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    row("model", f"flagged, of {runs}")
    row("---", "---")
    for name, case in CASES.items():
        row(name, str(sum(is_flagged(*case, seed) for seed in range(runs))))
