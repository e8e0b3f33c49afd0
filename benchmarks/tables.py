"""Simulated tables for regressions. Each function returns the table, its formula and its family."""

import numpy as np
import pandas as pd
from scipy.special import expit


def _predictors(rng, rows, count):
    """Correlated, and off centre, as real columns are."""
    x = rng.normal(size=(rows, count)) + 0.7 * rng.normal(size=(rows, 1))
    names = [f"x{n}" for n in range(count)]
    return pd.DataFrame(x + 1, columns=names), x @ rng.normal(0, count**-0.5, count), names


def _effects(rng, table, name, count, sd):
    """Of groups whose sizes differ widely."""
    shares = rng.dirichlet(np.full(count, 2.0))
    table[name] = np.concatenate([range(count), rng.choice(count, len(table) - count, p=shares)])
    return rng.normal(0, sd, (2, count))[:, table[name]]


def slopes(rng, rows=10_000, groups=100, bar="||"):
    table, eta, names = _predictors(rng, rows, 3)
    intercepts, slopes = _effects(rng, table, "g", groups, 0.5)
    table["y"] = rng.normal(eta + intercepts + slopes * table["x0"])
    return table, f"y ~ {' + '.join(names)} + (x0 {bar} g)", "gaussian"


def logistic(rng, rows=5_000, groups=50, predictors=15):
    table, eta, names = _predictors(rng, rows, predictors)
    table["y"] = rng.binomial(1, expit(eta + _effects(rng, table, "g", groups, 0.7)[0]))
    return table, f"y ~ {' + '.join(names)} + (1 | g)", "bernoulli"


def crossed(rng, rows=4_000):
    table, eta, names = _predictors(rng, rows, 2)
    eta = eta / 2 + _effects(rng, table, "a", 150, 0.4)[0] + _effects(rng, table, "b", 30, 0.3)[0]
    table["y"] = rng.poisson(np.exp(1 + eta))
    return table, f"y ~ {' + '.join(names)} + (1 | a) + (1 | b)", "poisson"
