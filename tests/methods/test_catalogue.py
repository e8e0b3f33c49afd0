"""Every method on every kind of model: a right answer, or an error that names those that fit."""

import json
import re
import subprocess
import sys
from functools import cache

import numpy as np
import numpyro.distributions as dist
import pytest
from typer.testing import CliRunner

import credibly as cb
from credibly.cli.app import app
from credibly.methods.numerics import numerics
from credibly.methods.registry import METHODS, check_suits, usual_method
from credibly.methods.target import Target
from credibly.trust.diagnostics import ess, halves
from tests.methods.specimens import RELATIVES, SPECIMENS


def printed(*flags):
    return CliRunner().invoke(app, ["methods", *flags], catch_exceptions=False).stdout


TABLE = json.loads(printed("--json"))
KINDS = TABLE["kinds"]


@cache
def model_of(kind):
    return SPECIMENS[kind].build()


def assert_names(error, method, kind):
    cause, suitable = str(error.value).split("These can: ")
    assert re.match(f"'{method}' cannot fit this model, (as|which|whose) ", cause)
    assert sorted(re.findall(r"'(\w+)'", suitable)) == sorted(KINDS[kind]["methods"])


def test_the_table_has_every_method_and_every_constructor():
    assert sorted(TABLE["methods"]) == sorted(METHODS)
    assert list(KINDS) == list(SPECIMENS)
    words = set(re.findall(r"[\w.]+", " ".join(kind["description"] for kind in KINDS.values())))
    assert words >= {name for name in cb.__all__ if name.startswith("from_")}
    assert words >= {f"models.{name}" for name in cb.models.__all__}


def test_the_text_is_the_same_table_and_fits_a_narrow_terminal():
    lines = printed().splitlines()
    assert max(map(len, lines)) < 80
    assert [line[3:] for line in lines[: len(KINDS)]] == [k["description"] for k in KINDS.values()]
    rows = {name: marks for name, *marks in (x.split() for x in lines if x.startswith("  "))}
    assert list(rows) == list(TABLE["methods"])
    for name, marks in rows.items():
        for mark, kind in zip(marks, KINDS.values(), strict=True):
            assert (mark != ".", mark == "*") == (name in kind["methods"], name == kind["usual"])


def test_the_command_loads_nothing_heavy():
    script = (
        "import sys; from credibly.cli.app import app; app(['methods'], standalone_mode=False)\n"
        "assert not {'jax', 'numpy', 'pandas'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stderr, done.stdout) == ("", printed())


def _all_models():
    for kind, specimen in SPECIMENS.items():
        yield pytest.param(
            kind, specimen.build, id=kind, marks=[pytest.mark.slow] * (kind == "pymc")
        )
        for name, build in RELATIVES.get(kind, {}).items():
            yield pytest.param(kind, build, id=f"{kind}-{name}")


@pytest.mark.parametrize(("kind", "build"), list(_all_models()))
def test_the_registry_decides_as_the_table_says(kind, build):
    target = Target(build())
    with numerics():
        assert usual_method(target) == KINDS[kind]["usual"]
        for name, method in METHODS.items():
            if name in KINDS[kind]["methods"]:
                check_suits(method(), target)
                continue
            with pytest.raises(cb.InputError) as error:
                check_suits(method(), target)
            assert_names(error, name, kind)


def test_a_refusal_that_the_table_does_not_show_gives_its_true_cause():
    counted = cb.from_estimator(lambda params, key: -1.0 * params["k"], {"k": dist.Poisson(3.0)})
    with pytest.raises(cb.InputError, match=r"as 'k' is discrete\. These can: 'pseudo_marginal'"):
        cb.fit(counted, "vi")
    logged = cb.from_formula("y ~ 1", {"y": [1.0, 2.0, 4.0]}, link="log")
    with pytest.raises(cb.InputError, match="with the identity link"):
        cb.fit(logged, "cavi")


@pytest.mark.parametrize("name", [name for name in METHODS if name != "map"])
def test_draws_past_the_limit_are_refused_before_the_method_starts(name, monkeypatch):
    kind = next(kind for kind in KINDS if name in KINDS[kind]["methods"])
    monkeypatch.setattr(METHODS[name], "_solve", lambda *_: pytest.fail("it started"))
    with pytest.raises(cb.InputError, match=r"would take [\d,]+ GB, and the limit is 64 GB"):
        cb.fit(model_of(kind), name, draws=np.int64(2**62))


@pytest.mark.parametrize(
    ("size", "options"),
    [
        (1, {"method": "nuts", "chains": 4, "draws": 10**9}),  # 32 GB without the statistics
        (10**6, {"method": "laplace", "draws": 5000}),  # 40 GB without the positions
        (10**6, {"method": "svgd", "draws": 10, "particles": 5000}),
    ],
)
def test_the_limit_counts_what_is_kept_beside_the_draws(size, options, monkeypatch):
    monkeypatch.setattr(METHODS[options["method"]], "_solve", lambda *_: pytest.fail("it started"))
    model = cb.from_density(lambda p: -(p["x"] ** 2).sum(), {"x": np.zeros(size)})
    with pytest.raises(cb.InputError, match="the limit is 64 GB"):
        cb.fit(model, **options)


# In sds, beyond the Monte Carlo error. An optimiser that draws at random stops within this.
SETTLED = 0.03
# The steps of ULA inflate a normal variance by about a tenth, and the tolerance of ABC by less.
BIASES = {"ula": 0.07, "abc": 0.05}
EXACT = {name for name, entry in TABLE["methods"].items() if entry["family"] == "Exact Monte Carlo"}


@cache
def truth_of(kind):
    """Of each variable by quadrature: its mean, sd and joint mode, and the step of its grid."""
    _, log_density, axes = SPECIMENS[kind]
    grid = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij"), strict=True))
    levels = log_density(**grid)
    weights = np.exp(levels - levels.max())
    found = {}
    for name, values in grid.items():
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        found[name] = mean, sd, values.flat[levels.argmax()], axes[name][1] - axes[name][0]
    return found


def known_error(method, kind, name):
    """How far off, in sds, a method that works may be."""
    if method in EXACT:
        return 0.0
    if method != "laplace" or name == "rate":  # whose log is normal
        return BIASES.get(method, SETTLED)
    mean, sd, mode, _ = truth_of(kind)[name]
    return SETTLED + abs(mean - mode) / sd


@pytest.mark.slow
@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("method", TABLE["methods"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_on_every_kind_of_model(kind, method):
    if method not in KINDS[kind]["methods"]:
        with pytest.raises(cb.InputError) as error:
            cb.fit(model_of(kind), method)
        assert_names(error, method, kind)
        return
    posterior = cb.fit(model_of(kind), method, check=False)
    assert posterior.method == method
    for name, (mean, sd, mode, step) in truth_of(kind).items():
        draws = posterior.draws[name]
        if method == "map":
            assert abs(draws.item() - mode) < step
            continue
        standard = (draws.reshape(1, *draws.shape[:2]) - mean) / sd
        for values in (standard, (standard**2 - 1) / 2):  # the errors of the mean and of the sd
            error = values.std() / np.sqrt(ess(halves(values))[0])
            assert error < 0.04, "too few effective draws to judge"
            assert abs(values.mean()) < 4.5 * error + known_error(method, kind, name)
