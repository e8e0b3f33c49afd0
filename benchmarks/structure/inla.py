"""INLA on its classic examples: `python -m benchmarks.structure.inla`."""

import json
import sys
import time

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from benchmarks import suite
from benchmarks.markdown import header, row
from benchmarks.processes import once
from benchmarks.structure import twins
from credibly import fit, from_formula

FOLDER = suite.FOLDER.parent / "data" / "inla"
SEEDS, ENOUGH = range(3), 400
# Fong, Rue and Wakefield (2010), as mean and sd.
PUBLISHED = {
    "seeds": {
        "Intercept": (-0.549, 0.182),
        "x1": (0.087, 0.298),
        "x2": (1.347, 0.259),
        "x1:x2": (-0.821, 0.414),
        "1|plate_sigma": (0.278, 0.117),
    },
    "epilepsy": {
        "log(Base/4)": (0.88, 0.15),
        "Trt": (-0.94, 0.44),
        "log(Base/4):Trt": (0.34, 0.22),
        "log(Age)": (0.47, 0.38),
        "V4": (-0.16, 0.05),
        "1|Ind_sigma": (0.56, 0.08),
    },
}


def read(name):
    return pd.read_csv(FOLDER / f"{name}.csv")


def published_model(name):
    """Its coefficients have nearly flat priors, and the precision of its effects a gamma."""
    formula, file, family, gamma = {
        "seeds": ("p(r, n) ~ x1 * x2 + (1 | plate)", "seeds", "binomial", (0.5, 0.0164)),
        "epilepsy": (
            "y ~ log(Base/4) * Trt + log(Age) + V4 + (1 | Ind)",
            "epil",
            "poisson",
            (2.0, 1.14),
        ),
    }[name]
    *coefficients, scale = PUBLISHED[name]
    priors = dict.fromkeys(["Intercept", *coefficients], dist.Normal(0, 100))
    root = dist.transforms.PowerTransform(-0.5)
    priors[scale] = dist.TransformedDistribution(dist.Gamma(*gamma), root)
    return from_formula(formula, read(file), family, priors=priors)


def structured_model(name):
    if name == "rainfall":
        return from_formula("p(y, n) ~ rw2(time, cyclic=True)", read("tokyo"), "binomial")
    return from_formula(
        "Counts ~ I(X/10) + offset(log(E)) + bym2(Region, districts)",
        read("scotland"),
        "poisson",
        priors=dict.fromkeys(["Intercept", "I(X/10)"], "Normal(0, 5)"),
        graphs={"districts": read("scotland_edges")},
    )


def moments(draws):
    return {k: [v.mean((0, 1)).tolist(), v.std((0, 1)).tolist()] for k, v in draws.items()}


def errors(found, truth):
    """The largest of a mean, in sds, and of the log of an sd."""
    (mean, sd), (true_mean, true_sd) = (
        np.hstack([np.reshape(side[name], (2, -1)) for name in found]) for side in (found, truth)
    )
    return np.abs((mean - true_mean) / true_sd).max(), np.abs(np.log(sd / true_sd)).max()


def by_inla(name, seed):
    began = time.perf_counter()
    posterior = fit(structured_model(name), "inla", seed=seed)
    seconds = time.perf_counter() - began
    return {"seconds": seconds, "level": posterior.verdict.level, "of": moments(posterior.draws)}


def by_numpyro(name, seed, draws, accept=0.8):
    from arviz_stats.base import array_stats

    numpyro.set_host_device_count(4)
    numpyro.enable_x64()
    if name == "rainfall":
        model = twins.rainfall(read("tokyo"))
    else:
        model = twins.lip_cancer(read("scotland"), read("scotland_edges"))
    began = time.perf_counter()
    kernel = numpyro.infer.NUTS(model, target_accept_prob=accept)
    mcmc = numpyro.infer.MCMC(
        kernel, num_warmup=1000, num_samples=draws, num_chains=4, progress_bar=False
    )
    mcmc.run(jax.random.key(seed))
    found = jax.device_get(mcmc.get_samples(group_by_chain=True))
    seconds = time.perf_counter() - began
    found = {variable: x for variable, x in found.items() if not variable.startswith("_")}
    ess = min(np.min(array_stats.ess(x, chain_axis=0, draw_axis=1)) for x in found.values())
    return {"seconds": seconds, "ess": float(ess), "of": moments(found)}


def run(function, *arguments):
    return once(__spec__.name, json.dumps([function.__name__, *arguments]))


def numpyro_seconds(name):
    """Of the shortest run that has draws enough."""
    draws = 250
    while (found := run(by_numpyro, name, 0, draws))["ess"] < ENOUGH:
        draws *= 2
    return found["seconds"]


def main():
    header("", "parameter", "`inla`", "NUTS", "published")
    for name, published in PUBLISHED.items():
        model = published_model(name)
        posterior = fit(model, "inla")
        sides = moments(posterior.draws), moments(fit(model, "nuts", draws=10_000).draws), published
        for parameter in published:
            cells = ("{:.3f} ({:.3f})".format(*side[parameter]) for side in sides)
            row(name, f"`{parameter}`".replace("|", r"\|"), *cells)
        row(
            name,
            "largest errors",
            "{:.3f} ({:.3f})".format(*errors(*sides[:2])),
            posterior.verdict.level,
            "",
        )

    header("", "verdicts", "error", "`inla`, s", f"NumPyro to an ESS of {ENOUGH}, s", "ratio")
    for name in ("lip cancer", "rainfall"):
        truth = run(by_numpyro, name, 0, 4000, 0.9)["of"]
        ours = [run(by_inla, name, seed) for seed in SEEDS]
        error = max(max(errors(found["of"], truth)) for found in ours)
        seconds = np.median([found["seconds"] for found in ours])
        theirs = numpyro_seconds(name)
        levels = ", ".join(sorted({found["level"] for found in ours}))
        row(
            name,
            levels,
            f"{error:.2f}",
            f"{seconds:.2f}",
            f"{theirs:.1f}",
            f"{theirs / seconds:.0f}",
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--once"]:
        function, *arguments = json.loads(sys.argv[2])
        print(json.dumps({"by_inla": by_inla, "by_numpyro": by_numpyro}[function](*arguments)))
    else:
        main()
