"""Simulated regressions with latent structure, from the kind to the cruel.

Each case returns the arguments of `from_formula`. Few rows to a group, rare events and large
effects are what a normal approximation of the effects gets wrong.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.fft import idctn
from scipy.special import expit


def respond(rng, eta, family):
    if family == "bernoulli":
        return (rng.random(len(eta)) < expit(eta)) * 1
    if family == "negative_binomial":
        eta = eta + np.log(rng.gamma(2, 1 / 2, len(eta)))
    return rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))


def grouped(family, groups, size, level, sd, rng, term="(1 | g)"):
    g, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    effects = rng.normal(0, sd, (2, groups))[:, g]
    eta = level + x / 2 + effects[0] + effects[1] * x / 2 * term.startswith("(x")
    return {
        "formula": f"y ~ x + {term}",
        "data": {"y": respond(rng, eta, family), "x": x, "g": g},
        "family": family,
    }


def crossed(family, rng):
    a, b = rng.integers(30, size=300), rng.integers(8, size=300)
    eta = rng.normal(size=30)[a] + rng.normal(0, 0.3, 8)[b]
    data = {"y": respond(rng, eta, family), "a": a, "b": b}
    return {"formula": "y ~ (1 | a) + (1 | b)", "data": data, "family": family}


def plain(rows, slope, rng):
    x = rng.normal(size=(3, rows))
    data = {"y": respond(rng, slope * x[0] - 1, "bernoulli"), **dict(zip("abc", x, strict=True))}
    return {"formula": "y ~ a + b + c", "data": data, "family": "bernoulli"}


def series(term, family, rows, height, rng):
    t = np.arange(rows)
    data = {"y": respond(rng, height * np.sin(8 * t / rows), family), "t": t}
    return {"formula": f"y ~ {term}(t)", "data": data, "family": family}


def lattice(term, side, rate, rng):
    """Counts on a square map, with a smooth risk and some noise."""
    region = np.arange(side**2).reshape(side, side)
    pairs = [(region[:, :-1], region[:, 1:]), (region[:-1], region[1:])]
    edges = pd.DataFrame(
        np.hstack([[a.ravel(), b.ravel()] for a, b in pairs]).T, columns=["from", "to"]
    )
    waves = 2 - 2 * np.cos(np.pi * np.arange(side) / side)
    spectrum = rng.normal(size=region.shape) / np.sqrt(np.add.outer(waves, waves) + (region == 0))
    smooth = idctn(spectrum * (region > 0), norm="ortho").ravel()
    x = rng.normal(size=side**2)
    eta = np.log(rate) + 0.3 * x + 0.5 * smooth / smooth.std() + rng.normal(0, 0.2, side**2)
    data = {"y": respond(rng, eta, "poisson"), "x": x, "region": region.ravel()}
    return {
        "formula": f"y ~ x + {term}(region, map)",
        "data": data,
        "family": "poisson",
        "graphs": {"map": edges},
    }


CASES = {
    "normal groups": partial(grouped, "gaussian", 30, 8, 0, 1),
    "four normal groups": partial(grouped, "gaussian", 4, 6, 0, 1),
    "faint normal groups": partial(grouped, "gaussian", 40, 3, 0, 0.2),
    "normal slopes": partial(grouped, "gaussian", 15, 8, 0, 1, term="(x | g)"),
    "crossed normal": partial(crossed, "gaussian"),
    "crossed binary": partial(crossed, "bernoulli"),
    "binary groups": partial(grouped, "bernoulli", 40, 20, 0, 1),
    "binary pairs": partial(grouped, "bernoulli", 150, 2, 0, 2),
    "extreme binary groups": partial(grouped, "bernoulli", 60, 5, -2, 4),
    "binary slopes": partial(grouped, "bernoulli", 25, 12, 0, 1, term="(x | g)"),
    "count groups": partial(grouped, "poisson", 50, 4, 1, 0.7),
    "rare counts": partial(grouped, "poisson", 150, 1, -2, 1.5),
    "many zeros": partial(grouped, "poisson", 40, 6, -2, 3),
    "overdispersed counts": partial(grouped, "negative_binomial", 30, 6, 1, 0.5),
    "logistic": partial(plain, 300, 1),
    "nearly separated": partial(plain, 30, 4),
    "separated": partial(plain, 20, 50),
    "normal walk": partial(series, "rw1", "gaussian", 100, 2),
    "binary walk": partial(series, "rw2", "bernoulli", 150, 3),
    "counts in a series": partial(series, "ar1", "poisson", 120, 1),
    "binary process": partial(series, "gp", "bernoulli", 100, 4),
    "map of counts": partial(lattice, "bym2", 12, 8),
    "map of rare counts": partial(lattice, "icar", 12, 0.3),
}
