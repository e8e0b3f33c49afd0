"""PyMC models, against closed forms and against PyMC's own evaluation in Python."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import credibly as cb
from credibly.modeling.protocols import Differentiable, Pointwise
from credibly.modeling.tracing import tracing

pm = pytest.importorskip("pymc")
pytensor = pytest.importorskip("pytensor")
pt = pytensor.tensor

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

Y = np.array([0.3, -1.2, 2.1, 0.8, 1.4])
GAP = np.ma.masked_equal([1, -1], -1)


@pytest.fixture(autouse=True)
def _no_c_compiler():
    with pytensor.config.change_flags(cxx=""):
        yield


def values_at(model, position):
    with tracing():
        return jax.device_get(jax.jit(lambda x: model.evaluate(x).values)(position))


def by_pymc(source, model, outputs):
    """From a position to `outputs`, with no JAX."""
    function = source.compile_fn(
        outputs, inputs=source.value_vars, mode="FAST_COMPILE", on_unused_input="ignore"
    )

    def at(position):
        shapes = model.layout.shapes.values()
        parts = np.split(position, np.cumsum([np.prod(shape, dtype=int) for shape in shapes]))
        triples = zip(source.value_vars, parts, shapes, strict=False)
        return function({v.name: part.reshape(shape) for v, part, shape in triples})

    return at


def dependent_support():
    a = pm.Beta("a", 2, 3)
    b = pm.Uniform("b", 0, 1 - a)
    pm.Potential("pull", -(pm.Deterministic("gap", a - b) ** 2))
    pm.Normal("y", a, b, observed=Y)


def simplex_and_ordered_mixture():
    weights = pm.Dirichlet("weights", [1.0, 2, 3])
    ordered = pm.distributions.transforms.ordered
    means = pm.Normal("means", 0, 2, shape=3, transform=ordered, initval=[-1, 0, 1])
    pm.NormalMixture("y", weights, means, 1.0, observed=Y)


def covariance():
    chol, _, _ = pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    mu = pm.ZeroSumNormal("mu", shape=3)
    pm.MvNormal("y", mu, chol=chol, observed=np.arange(12.0).reshape(4, 3) / 7)


def imputation():
    x = pm.Gamma("x", 2, pm.Exponential("rate", 1), observed=[1.0, np.nan, 2, np.nan, 3])
    pm.Normal("y", x, observed=Y)


def loop():
    rho, shocks = pm.Uniform("rho", -1, 1), pm.Normal("shocks", shape=5)
    path = pytensor.scan(
        lambda shock, last, rho: rho * last + shock,
        sequences=[shocks],
        outputs_info=[pt.zeros(())],
        non_sequences=[rho],
        return_updates=False,
    )
    pm.Normal("y", pm.Deterministic("path", path), observed=Y)


def tails_and_categories():
    mu = pm.TruncatedNormal("mu", 0, 1, lower=-1)
    pm.Censored("y", pm.Normal.dist(mu), lower=None, upper=2.1, observed=Y)
    pm.OrderedLogistic("grade", mu * Y, np.array([-1.0, 1]), observed=[0, 1, 2, 1, 0])


@pytest.mark.parametrize(
    "build",
    [
        dependent_support,
        simplex_and_ordered_mixture,
        covariance,
        imputation,
        loop,
        tails_and_categories,
    ],
)
def test_the_model_is_what_pymc_evaluates(build, density_of, rng):
    with pm.Model() as source:
        build()
    model = cb.from_pymc(source)
    start = np.concatenate([np.ravel(value) for value in source.initial_point().values()])
    np.testing.assert_allclose(model.centre(), start)

    position = start + rng.uniform(-0.5, 0.5, start.size)
    reported = [*source.free_RVs, *source.deterministics]
    rows = pt.concatenate([term.ravel() for term in source.logp(source.observed_RVs, sum=False)])
    outputs = [source.logp(), rows, *source.replace_rvs_by_values(reported)]
    truth = by_pymc(source, model, outputs)
    log_density, log_likelihood, *expected = truth(position)
    value, gradient = density_of(model)(position)
    assert value == pytest.approx(log_density, rel=1e-8)
    step = 1e-6 * rng.normal(size=start.size)
    slope = (truth(position + step)[0] - truth(position - step)[0]) / 2
    assert gradient @ step == pytest.approx(slope, rel=1e-5)

    values = values_at(model, position)
    assert set(values) == {v.name for v in reported}
    for variable, array in zip(reported, expected, strict=True):
        np.testing.assert_allclose(values[variable.name], array, atol=1e-12)
    everywhere = np.arange(len(model.observations().values))
    found = model.log_likelihood({name: v[None] for name, v in values.items()}, everywhere)
    np.testing.assert_allclose(found[0], log_likelihood)


def test_a_conjugate_fit_follows_its_data_and_labels(assert_moments):
    with pm.Model(coords={"shop": ["north", "south"]}) as source:
        rate = pm.Gamma("rate", 2, 1, dims="shop")
        pm.Deterministic("twice", 2 * rate, dims="shop")
        pm.Poisson("calls", rate, observed=pm.Data("counts", [3, 20], dims="shop"), dims="shop")
    model = cb.from_pymc(source)
    assert isinstance(model, Differentiable)
    for shops, counts in (["north", "south"], [3, 20]), (["a", "b", "c"], [9, 1, 4]):
        pm.set_data({"counts": counts}, model=source, coords={"shop": shops})
        post, shape = cb.fit(model), 2 + np.array(counts)
        assert_moments(post.draws["rate"], shape / 2, np.sqrt(shape) / 2)
        np.testing.assert_allclose(post.draws["twice"], 2 * post.draws["rate"])
        assert post.dims["twice"] == ("chain", "draw", "shop")
        assert list(post.coords["shop"]) == shops


def test_data_of_unequal_lengths_are_refused():
    with pm.Model() as source:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", Y), observed=pm.Data("d", Y))
    model = cb.from_pymc(source)
    pm.set_data({"x": Y[:3]}, model=source)
    with pytest.raises(cb.InputError, match="shapes do not fit"):
        cb.fit(model)


def test_data_changed_in_place_are_seen(density_of):
    with pm.Model() as source:
        data = pm.Data("data", Y.copy())
        pm.Normal("y", pm.Flat("mu"), observed=data)
    model = cb.from_pymc(source)
    data.get_value(borrow=True)[:] += 1
    assert density_of(model)([0.0])[0] == pytest.approx(stats.norm.logpdf(Y + 1).sum())


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_failed_parameter_check_is_minus_infinity(in_a_loop, density_of):
    def log_density(y, p):
        return pm.logp(pm.Bernoulli.dist(p), y)

    with pm.Model() as source:
        p, ones = pm.Flat("p"), pt.ones(3, dtype="int64")
        if in_a_loop:
            terms = pytensor.scan(log_density, [ones], non_sequences=[p], return_updates=False)
        else:
            terms = log_density(ones, p)
        pm.Potential("y", terms)
    density = density_of(cb.from_pymc(source))
    assert density([0.5])[0] == pytest.approx(3 * np.log(0.5))
    assert density([1.5])[0] == -np.inf


def test_several_observed_variables_are_concatenated():
    with pm.Model() as source:
        scale = pm.HalfNormal("scale")
        pm.Normal("y", 0, scale, observed=Y)
        pm.Poisson("n", scale, observed=[4, 7])
    model, scales = cb.from_pymc(source), np.array([0.5, 2.0, 3.0])
    assert isinstance(model, Pointwise)
    observations = model.observations()
    np.testing.assert_array_equal(observations.values, [*Y, 4, 7])
    assert observations.is_discrete is None
    assert observations.name_row(5) == "row 0 of 'n' (counting from 0)"
    expected = [stats.poisson.logpmf(7, scales), stats.norm.logpdf(Y[1], 0, scales)]
    found = model.log_likelihood({"scale": scales}, np.array([6, 1]))
    np.testing.assert_allclose(found.T, expected)


def test_a_joint_density_has_no_rows():
    with pm.Model() as source:
        pm.MvNormal("y", pm.Normal("mu") * np.ones(5), np.eye(5), observed=Y)
    with pytest.raises(cb.InputError, match="'y' has one joint density"):
        cb.from_pymc(source).observations()


def test_bambi_reports_the_intercept_at_zero(rng, assert_moments):
    bambi = pytest.importorskip("bambi")
    table = pd.DataFrame({"x": rng.normal(10, 1, 40), "g": list("abcd") * 10})
    table["y"] = 1 + 2 * table.x + rng.normal(size=40)
    flat = bambi.Prior("Flat")
    priors = {"Intercept": flat, "x": flat, "g": flat, "sigma": 1.0}
    model = cb.from_pymc(bambi.Model("y ~ x + g", table, priors=priors))
    post = cb.fit(model)

    design = np.column_stack([np.ones(40), table.x, *(table.g == level for level in "bcd")])
    mean = np.linalg.lstsq(design, table.y)[0]
    sd = np.sqrt(np.diag(np.linalg.inv(design.T @ design)))
    draws = np.dstack([post.draws[name] for name in ("Intercept", "x", "g")])
    assert_moments(draws, mean, sd)
    assert list(post.coords["g_dim"]) == list("bcd")
    few = {name: values[0, :3] for name, values in post.draws.items()}
    expected = stats.norm.logpdf(table.y.to_numpy(), draws[0, :3] @ design.T)
    np.testing.assert_allclose(model.log_likelihood(few, np.arange(40)), expected)


class Opaque(pytensor.graph.Op):
    itypes = otypes = (pt.dscalar,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.array(inputs[0])


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda mu: pm.Multinomial("z", 3, [0.5, 0.5]), "'z' is discrete.*pm.Mixture"),
        (lambda mu: pm.DiscreteWeibull("n", 0.5, 1, observed=GAP), "'n_unobserved'.*drop their"),
        (lambda mu: pm.Normal("y", Opaque()(mu), observed=Y), "'y' uses Opaque.*no JAX version"),
        (lambda mu: pm.Normal("y", mu, observed=pm.Minibatch(Y, batch_size=2)), "'y'.*minibatch"),
        (lambda mu: pm.Normal("y", mu, observed=Y, total_size=50), "'y'.*minibatch"),
        (lambda mu: pm.Deterministic("d", mu + pm.Normal.dist()), "'d' draws random numbers"),
        (lambda mu: pm.Poisson("n", pt.exp(mu), observed=[1, 2, -3]), "'n'.*row 2.*n = -3"),
        (lambda mu: pm.Normal("y", mu * Y, observed=Y[:, None]), "flattens a column"),
        (
            lambda mu: pm.Normal("y", mu * pm.Data("x", Y), observed=pm.Data("d", Y[:, None])),
            "flattens a column",
        ),
        (
            lambda mu: pm.Normal("y", pm.Normal("u", shape=4)[np.arange(5)], observed=Y),
            "Index 4 in row 4 is out of range",
        ),
    ],
)
def test_refusals_name_the_variable(add, message):
    with pm.Model() as source:
        add(pm.Normal("mu"))
    with pytest.raises(cb.InputError, match=message):
        cb.fit(cb.from_pymc(source))


def test_each_discrete_variable_has_its_limits_and_its_mass(density_of, rng):
    with pm.Model() as source:
        pm.Bernoulli("coin", 0.3)
        pm.BetaBinomial("mixed", n=4, alpha=2, beta=3)
        pm.Categorical("label", pm.math.softmax(pm.Normal("logits", shape=3)))
        pm.DiscreteUniform("year", pm.Data("first", [1851, 1900]), 1950)
        pm.Geometric("wait", 0.2)
        pm.Binomial("hits", pm.Poisson("trials", 30), 0.1)
        pm.NegativeBinomial("misses", n=3, p=0.4)
    model = cb.from_pymc(source)
    np.testing.assert_equal(
        {name: tuple(lattice) for name, lattice in model.layout.lattices.items()},
        {"coin": (0, 1), "mixed": (0, 4), "label": (0, 2), "year": ([1851, 1900], 1950)}
        | {"wait": (1, None), "trials": (0, None), "hits": (0, None), "misses": (0, None)},
    )
    np.testing.assert_equal(values_at(model, model.centre()), source.initial_point())
    position = model.centre() + rng.uniform(-1, 1, model.layout.size)
    with tracing():
        jacobian = float(jax.jit(model.log_jacobian)(position))
    expected = source.compile_logp(mode="FAST_COMPILE")(values_at(model, position))
    assert density_of(model)(position)[0] - jacobian == pytest.approx(expected)


@pytest.mark.slow
def test_a_change_point_with_a_missing_count(assert_moments):
    counts, years = np.ma.masked_equal([4, 5, 3, 6, -1, 2, 1, 0, 2, 1], -1), np.arange(1851, 1861)
    with pm.Model() as source:
        change = pm.DiscreteUniform("change", 1852, 1860)
        rates = pm.Exponential("rates", 1, shape=2)
        pm.Poisson("y", rates[pm.math.switch(years < change, 0, 1)], observed=counts)
    post, changes = cb.fit(cb.from_pymc(source)), years[1:]
    sides = np.array([years < changes[:, None], years >= changes[:, None]])
    shapes, totals = 1 + sides @ counts.filled(0), 1 + sides @ (1 - counts.mask)
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(totals)).sum(axis=0))
    assert (post.method, post.verdict.level) == ("gibbs", "good")
    mean = weights @ changes
    assert_moments(post.draws["change"], mean, np.sqrt(weights @ (changes - mean) ** 2))
    shape, total = ((sides[..., 4] * x).sum(axis=0) for x in (shapes, totals))
    mean, square = weights @ (shape / total), weights @ (shape * (shape + 1 + total) / total**2)
    assert_moments(post.draws["y_unobserved"], mean, np.sqrt(square - mean**2))
    assert post.predict().shape == (*post.draws["change"].shape, 9)


@pytest.fixture
def regression():
    with pm.Model(coords={"row": list("abcde")}) as source:
        x, group = pm.Data("x", Y, dims="row"), pm.Data("group", [0, 1, 0, 1, 1], dims="row")
        pm.Normal("y", pm.Normal("slopes", shape=2)[group] * x, 0.5, observed=Y, dims="row")
    return source


def test_predictions_are_for_the_new_data_and_leave_the_model_alone(regression, rng):
    model, draws = cb.from_pymc(regression), {"slopes": rng.normal(size=(1000, 2))}
    new = pd.DataFrame({"x": [2.0, -30.0], "group": [1, 0]})
    for new_data, x, group in ((new, [2, -30], [1, 0]), (None, Y, [0, 1, 0, 1, 1])):
        noise = model.predict(draws, new_data, False, rng) - draws["slopes"][:, group] * x
        assert stats.kstest(noise.ravel(), stats.norm(0, 0.5).cdf).pvalue > 1e-3
    first, second = (model.predict(draws, new, False, np.random.default_rng(1)) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(regression["x"].get_value(), Y)


@pytest.mark.parametrize(
    ("new_data", "mean", "message"),
    [
        ({"xs": Y}, False, "Did you mean 'x'"),
        ({"x": Y[:2]}, False, "every pm.Data"),
        ({"group": [0], "x": [1.0, 2.0]}, False, "'row' two lengths"),
        ({"x": [1.0], "group": [2]}, False, "out of bounds"),
        ({"x": [1.0], "group": [0.5]}, False, "must be of int"),
        ({"x": [np.nan], "group": [0]}, False, "NaN"),
        ({"x": 1.0}, False, "has 0 axes"),
        (Y, False, "must be a dict"),
        (None, True, "no expectations"),
    ],
)
def test_predictions_that_cannot_be_made(new_data, mean, message, regression, rng):
    with pytest.raises(cb.InputError, match=message):
        cb.from_pymc(regression).predict({"slopes": np.ones((2, 2))}, new_data, mean, rng)


def test_new_data_that_a_fitted_variable_would_hide_are_refused(rng):
    with pm.Model() as source:
        x, z = pm.Data("x", Y), pm.Data("z", Y)
        level = pm.Normal("level", pm.Normal("slope", 0, 1 / z.std()) * x, shape=z.shape)
        pm.Normal("y", level + z, 1e-9, observed=Y)
    model, draws = cb.from_pymc(source), {"slope": np.ones(2), "level": np.ones((2, 5))}
    with pytest.raises(cb.InputError, match="'level' depends on 'x'"):
        model.predict(draws, {"x": np.arange(5)}, False, rng)
    found = model.predict(draws, {"x": Y, "z": np.arange(5)}, False, rng)
    np.testing.assert_allclose(found, np.tile(1 + np.arange(5), (2, 1)), atol=1e-7)


def test_a_variable_whose_parent_is_free_is_held_at_its_draw(rng):
    with pm.Model() as source:
        effects = pm.Normal("effects", pm.Normal("mu"), pm.HalfNormal("tau"), shape=2)
        pm.Normal("y", effects[[0, 1, 1]], 1e-9, observed=Y[:3])
    model = cb.from_pymc(source)
    draws = {"mu": np.zeros(4), "tau": np.ones(4), "effects": rng.normal(size=(4, 2))}
    for rows in (
        *model.replicate(draws, np.arange(3), rng),
        model.predict(draws, None, False, rng),
    ):
        np.testing.assert_allclose(rows, draws["effects"][:, [0, 1, 1]], atol=1e-7)


def test_the_critique_sees_misfit_and_a_prior_that_pulls(rng):
    def critique_of(counts, scale):
        with pm.Model() as source:
            pm.Poisson("y", pt.exp(pm.Normal("level", 0, scale)), observed=counts)
        return " ".join(cb.fit(cb.from_pymc(source)).critique())

    assert critique_of(rng.poisson(5, 200), 5) == ""
    assert "overdispersed" in critique_of(rng.negative_binomial(2, 0.3, 200), 5)
    assert "level is sensitive to the prior" in critique_of(rng.poisson(5, 200), 0.1)


def test_a_posterior_is_not_scored_on_data_set_after_its_fit():
    with pm.Model() as source:
        pm.Normal("y", pm.Normal("mu"), observed=pm.Data("d", Y))
        pm.Potential("extra", pt.zeros(()))
        post = cb.fit(cb.from_pymc(source))
        with pytest.warns(cb.CrediblyWarning, match="factors or potentials"):
            cb.compare({"only": post})
        pm.set_data({"d": -Y})
    with pytest.raises(cb.InputError, match="changed since this fit"):
        post.critique()


def test_float32_is_refused():
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as source:
        pm.Normal("mu")
    with pytest.raises(cb.InputError, match=r"'mu'.*floatX"):
        cb.from_pymc(source)


def test_anything_else_is_refused():
    with pytest.raises(cb.InputError, match=r"pymc\.Model or a bambi\.Model, not function"):
        cb.from_pymc(loop)


def test_a_missing_pymc_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymc", None)
    with pytest.raises(ImportError, match=r"pip install 'pymc"):
        cb.from_pymc(None)


@pytest.mark.slow
def test_pymc_loads_late_and_leaves_jax_as_it_was():
    script = """
import os, sys, jax
from credibly import from_pymc
assert "pymc" not in sys.modules and "pytensor" not in sys.modules
import pymc as pm
before = jax.config.jax_enable_x64, os.environ.get("XLA_FLAGS")
with pm.Model() as model:
    pm.Normal("mu")
from_pymc(model)
assert (jax.config.jax_enable_x64, os.environ.get("XLA_FLAGS")) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
