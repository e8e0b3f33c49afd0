"""The density that samplers see, against the model written out in SciPy."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import credibly as cb
from credibly.methods.target import Target
from credibly.modeling.formula.families import FAMILIES
from credibly.modeling.protocols import total

LIKELIHOODS = {
    "identity": lambda y, eta, p: stats.norm.logpdf(y, eta, p["sigma"]),
    "log": lambda y, eta, p: stats.norm.logpdf(y, np.exp(eta), p["sigma"]),
    "logit": lambda y, eta, p: stats.bernoulli.logpmf(y, special.expit(eta)),
    "probit": lambda y, eta, p: stats.bernoulli.logpmf(y, stats.norm.cdf(eta)),
}
MODELS = [
    ("y", "gaussian", "identity"),
    ("y", "gaussian", "log"),
    ("sold", "bernoulli", "logit"),
    ("sold", "bernoulli", "probit"),
]


def unexplained(columns, name):
    """The root mean square of what the other columns leave of one."""
    others = np.column_stack([column for other, column in columns.items() if other != name])
    fitted = others @ np.linalg.lstsq(others, columns[name])[0]
    return np.sqrt(np.mean((columns[name] - fitted) ** 2))


def log_joint(p, y, columns, link, given, baseline=("Intercept",)):
    """The model as docs/formulas.md states it."""
    typical = y.std(ddof=1) if baseline else np.sqrt(np.mean(y**2))
    location, spread = {
        "identity": (y.mean(), typical),
        "log": (np.log(y.mean()), 1),
        "logit": (0, 1),
        "probit": (0, 1 / 1.6),
    }[link]
    slopes = [name for name in columns if name not in baseline]
    at_means = sum(p[name] * columns[name].mean() for name in slopes)
    priors = {name: stats.norm(location - at_means, 2.5 * spread) for name in baseline}
    priors |= {name: stats.norm(0, 2.5 * spread / unexplained(columns, name)) for name in slopes}
    priors |= {"sigma": stats.expon(scale=typical)} | given
    eta = sum(p[name] * column for name, column in columns.items())
    return LIKELIHOODS[link](y, eta, p).sum() + sum(priors[n].logpdf(p[n]) for n in p)


def columns_of(frame):
    return {
        "Intercept": np.ones(len(frame)),
        "x": frame.x.to_numpy(),
        "log(z)": np.log(frame.z.to_numpy()),
        "size[small]": (frame["size"] == "small").to_numpy(float),
    }


@pytest.mark.parametrize(("response", "family", "link"), MODELS)
def test_default_priors(response, family, link, frame, assert_density):
    model = cb.from_formula(f"{response} ~ x + log(z) + size", frame, family, link=link)
    y = frame[response].to_numpy()
    assert_density(model, lambda p: log_joint(p, y, columns_of(frame), link, {}))


def test_no_intercept(frame, assert_density):
    columns = {"x": frame.x.to_numpy(), "z": frame.z.to_numpy()}
    model = cb.from_formula("y ~ 0 + x + z", frame)
    assert_density(model, lambda p: log_joint(p, frame.y, columns, "identity", {}, baseline=()))


def test_levels_in_place_of_the_intercept(frame, assert_density):
    levels = {f"size[{s}]": (frame["size"] == s).to_numpy(float) for s in ("large", "small")}
    columns = {"x": frame.x.to_numpy()} | levels
    model = cb.from_formula("y ~ 0 + x + size", frame)
    assert_density(model, lambda p: log_joint(p, frame.y, columns, "identity", {}, list(levels)))


@pytest.mark.parametrize(
    "priors",
    [
        {
            "Intercept": (dist.Normal(1, 2), stats.norm(1, 2)),
            "x": (dist.Normal(0.1, 0.3), stats.norm(0.1, 0.3)),
            "log(z)": (dist.StudentT(3, 0, 2), stats.t(3, 0, 2)),
        },
        {
            "x": (dist.Uniform(0, 2), stats.uniform(0, 2)),
            "log(z)": (dist.HalfNormal(3), stats.halfnorm(0, 3)),
            "sigma": (dist.LogNormal(0, 1), stats.lognorm(1)),
        },
    ],
    ids=["unbounded", "bounded"],
)
def test_given_priors_apply_on_the_natural_scale(priors, frame, assert_density):
    ours, theirs = ({name: pair[i] for name, pair in priors.items()} for i in (0, 1))
    model = cb.from_formula("y ~ x + log(z) + size", frame, priors=ours)
    assert_density(model, lambda p: log_joint(p, frame.y, columns_of(frame), "identity", theirs))


@pytest.mark.parametrize(("response", "family", "link"), MODELS)
def test_the_coordinates_are_near_standard_normal(response, family, link, simulate, density_of):
    data = simulate(rows=600).assign(year=lambda d: 2000 + d.x)
    model = cb.from_formula(f"{response} ~ year * size", data, family, link=link)
    density, steps = density_of(model), np.eye(model.layout.size)
    np.testing.assert_allclose([density(s)[1] for s in steps], -steps, atol=0.25)


@pytest.mark.parametrize(("response", "family", "link"), [MODELS[0], MODELS[2]])
def test_a_change_of_units_changes_nothing_else(
    response, family, link, frame, density_of, values_of, rng
):
    other = frame.assign(y=1e6 * frame.y, x=1e-9 * frame.x + 2e-7, z=1e12 * frame.z)
    models = [cb.from_formula(f"{response} ~ x + z", data, family) for data in (frame, other)]
    position = rng.normal(size=models[0].layout.size)
    np.testing.assert_allclose(*(density_of(model)(position)[1] for model in models), atol=1e-7)
    before, after = (values_of(model, position)[0] for model in models)
    unit = 1e6 if response == "y" else 1
    after["Intercept"] = after["Intercept"] + 2e-7 * after["x"]
    factors = {"Intercept": 1, "x": 1e9, "z": 1e-12, "sigma": 1}
    for name in before:
        assert after[name] == pytest.approx(before[name] * unit * factors[name], rel=1e-7, abs=0)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_the_gradient_is_finite_far_out_in_the_tails(link, frame, density_of):
    density = density_of(cb.from_formula("sold ~ x", frame, "bernoulli", link=link))
    height, gradient = density([1e4, -1e4])
    assert np.isfinite([height, *gradient]).all()


@pytest.mark.parametrize(
    ("response", "family", "link", "priors"),
    [
        *((*model, None) for model in MODELS),
        (*MODELS[0], {"x": dist.HalfNormal(1), "sigma": dist.HalfNormal(2)}),
    ],
)
def test_new_data_of_the_same_shape_needs_no_new_program(response, family, link, priors, simulate):
    first, second = (
        Target(
            cb.from_formula(f"{response} ~ x + colour", data, family, link=link, priors=priors)
        ).gradient
        for data in (simulate(1), simulate(2))
    )
    assert first.structure == second.structure


def test_the_work_of_a_linear_model_does_not_grow_with_its_rows(simulate):
    few, many = (Target(cb.from_formula("y ~ x + z", simulate(rows=n))) for n in (50, 5000))
    assert many.work == few.work


def test_the_data_are_read_once(frame, density_of):
    data = {"y": frame.y.to_numpy().copy(), "x": frame.x.to_numpy().copy()}
    model, twin = (cb.from_formula("y ~ x", d, link="log") for d in (data, frame))
    data["y"][:] = 0
    assert density_of(model)(np.ones(3))[0] == density_of(twin)(np.ones(3))[0]


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_the_prior_and_each_row_add_up_to_the_density(family, frame, compile_quickly, x64, rng):
    response = {"bernoulli": "sold", "binomial": "p(sold, k)", "beta": "I(z / 10)"}.get(family, "k")
    colour = "colour" if family == "quantile" else "(1 | colour)"
    model = cb.from_formula(f"{response} ~ x + {colour}", frame, family)
    position, rows = rng.normal(size=model.layout.size), [c[:, None] for c in model.columns()]

    def densities(position, batches):
        parts = jax.vmap(lambda batch: model.evaluate_batch(position, batch))(batches)
        prior, whole = model.evaluate_prior(position), model.evaluate(position)
        return total(prior.terms) + parts.sum(), total(whole.terms)

    estimate, exact = compile_quickly(densities, position, rows)(position, rows)
    assert estimate == pytest.approx(exact)
