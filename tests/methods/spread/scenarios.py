"""What each of two processes does. `test_processes.py` starts them, and judges what they write."""

import json
import os
import signal
import sys
import warnings
from pathlib import Path
from time import process_time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import credibly as cb
from credibly.fitting.placement import placed
from credibly.modeling.protocols import Evaluation

ROWS, NOISE, PRIOR_SD = 300, 2.0, 0.2  # the prior matters, so counting it twice would show
_rng = np.random.default_rng(0)
X = _rng.normal(size=(ROWS, 3))
Y = X @ [0.5, -0.3, 0.1] + NOISE * _rng.normal(size=ROWS)
OWN = [np.s_[:110], np.s_[110:]]

SPREAD = {
    "nuts": {"chains": 5, "draws": 300},
    "chees": {"chains": 18, "draws": 24},
    "smc": {"chains": 4, "draws": 256},
}


def regression(rows=np.s_[:], prior_sd=PRIOR_SD):
    def log_likelihood(params, data):
        return dist.Normal(data["x"] @ params["beta"], NOISE).log_prob(data["y"])

    prior = {"beta": dist.Normal(0, prior_sd).expand([3])}
    return cb.from_likelihood(log_likelihood, prior, {"x": X[rows], "y": Y[rows]})


def program(x, y=None, has_effects=False, has_factor=False):
    beta = numpyro.sample("beta", dist.Normal(0, PRIOR_SD).expand([3]))
    numpyro.deterministic("sum", beta.sum())
    mean = numpyro.deterministic("mean", x @ beta)
    if has_effects:
        mean += numpyro.sample("effect", dist.Normal().expand([len(x)]))
    if has_factor:  # it makes the prior's precision twice as large
        numpyro.factor("penalty", -(beta @ beta) / 2 / PRIOR_SD**2)
    numpyro.sample("y", dist.Normal(mean, NOISE), obs=y)


def opaque(calls):
    def log_density(params):
        calls.append(1)
        return -float(np.sum(params["a"] ** 2)) / 2

    return cb.from_density(log_density, {"a": np.zeros(2)}, jittable=False)


def written(post):
    draws = {name: values.tolist() for name, values in post.draws.items()}
    return {"draws": draws, "level": post.verdict.level, "log_evidence": post.log_evidence}


def by_chains(rank, folder):
    from credibly.compiler import xla
    from credibly.methods import evaluator

    first_result, devices = xla.first_result, set()

    def watching(program, data, *arguments):
        devices.update(device.id for device in jax.tree.leaves(data)[0].devices())
        return first_result(program, data, *arguments)

    xla.first_result, evaluator._WORK_FOR_PROCESSES = watching, 0  # the model is too small to pay
    for name, options in SPREAD.items():
        yield name, lambda m=name, o=options: written(cb.fit(regression(), m, shard="chains", **o))
    yield "devices", lambda: sorted(devices)

    def counted(method, **options):
        post = cb.fit(opaque(calls := []), method, check=False, shard="chains", **options)
        return written(post) | {"calls": len(calls)}

    yield "opaque smc", lambda: counted("smc", chains=2, draws=64)
    yield "opaque metropolis", lambda: counted("metropolis", chains=4, draws=20)

    def resumed(path):
        for draws in (250, 300):
            post = cb.fit(regression(), chains=5, draws=draws, checkpoint=path, shard="chains")
        return written(post)

    yield "resumed", lambda: resumed(folder / "run")
    yield "unshared checkpoint", lambda: resumed(folder / ("run", "absent")[rank])
    yield "other data", lambda: cb.fit(regression(OWN[rank]), shard="chains")
    yield "other seed", lambda: cb.fit(regression(), seed=rank, shard="chains")

    def breaking(action, when):
        calls = []

        def log_density(params):
            calls.append(1)
            if rank == 1 and len(calls) == when:
                action()
            return -float(params["a"] ** 2) / 2

        model = cb.from_density(log_density, {"a": 0.0}, jittable=False)
        return cb.fit(model, "metropolis", draws=100_000, shard="chains").draws["a"].shape

    yield "failure", lambda: breaking(lambda: 1 / 0, 200)
    yield "interrupt", lambda: breaking(lambda: os.kill(os.getpid(), signal.SIGINT), 12_000)


def by_rows(rank, folder):
    own = OWN[rank]

    def fit(model, *method, **options):
        return cb.fit(model, *method, shard="rows", **options)

    yield "rows nuts", lambda: written(fit(regression(own), chains=2, draws=250, check=False))
    yield "rows laplace", lambda: written(fit(regression(own), "laplace", check=False))
    yield "rows smc", lambda: written(fit(regression(own), "smc", **SPREAD["smc"]))

    def of_program():
        post = fit(cb.from_numpyro(program, X[own], Y[own]).tempered(0.5), "laplace", check=False)
        return written(post) | {"predicted": post.predict({"x": X[:7]}).shape}

    yield "rows numpyro", of_program
    yield "refined", lambda: fit(regression(own), "map", check=False).refine()
    yield "all rows in each", lambda: fit(regression())
    yield "other priors", lambda: fit(regression(own, PRIOR_SD + rank))
    halves = np.s_[rank::2]
    yield "effects", lambda: fit(cb.from_numpyro(program, X[halves], Y[halves], True))
    for name, rows in (("factor", own), ("unclear factor", halves)):
        model = cb.from_numpyro(program, X[rows], Y[rows], has_factor=True)
        yield name, lambda m=model: written(fit(m, "laplace", check=False))

    def of_rows(function, y=Y[own]):
        return cb.from_likelihood(
            lambda p, d: function(p["a"], d["y"]), {"a": dist.Normal()}, {"y": y}
        )

    def level_without_gradient():
        model = of_rows(lambda a, y: y + jnp.where(a > 0, jnp.sqrt(a), 0))
        with placed(model, "rows", None, "") as whole, jax.enable_x64():
            return float(jax.jit(lambda x: whole.evaluate(x).terms[-1].log_density)(-np.ones(1)))

    yield "NaN gradient", level_without_gradient
    yield "linked rows", lambda: fit(of_rows(lambda a, y: -((y - y.mean() - a) ** 2)))
    yield "no rows", lambda: written(fit(regression(np.s_[: ROWS * rank]), "laplace", check=False))

    def centred():  # as Bambi reports its intercept
        model = regression(own)
        evaluate = model.evaluate
        model.evaluate = lambda x: Evaluation(evaluate(x).terms, {"beta": x - X[own].mean(0)})
        return fit(model)

    def imputed(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("x_unobserved", dist.Normal())), obs=y)

    yield "own centre", centred
    yield "imputed", lambda: fit(cb.from_numpyro(imputed, Y[own]))
    yield "formula", lambda: fit(cb.from_formula("y ~ x", {"x": X[own, 0], "y": Y[own]}))

    def impossible():
        return fit(of_rows(lambda a, y: jnp.log(y) - a**2, np.array([1.0, 2.0, 3.0 - 4 * rank])))

    yield "impossible", impossible


def main(rank, address, folder):
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    warnings.simplefilter("ignore", cb.CrediblyWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    found = {}
    for scenarios in (by_chains, by_rows):
        for name, scenario in scenarios(rank, folder):
            began = process_time()
            try:
                found[name] = scenario()
            except (Exception, KeyboardInterrupt) as error:
                found[name] = f"{type(error).__name__}: {error}"
            print(rank, name, f"{process_time() - began:.1f} s", str(found[name])[:300], flush=True)
    (folder / f"{rank}.json").write_text(json.dumps(found, default=repr))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
