"""With a normal response, the effects integrate out exactly. JAX's density and the latent field
must both give the evidence and the means that a dense covariance gives."""

import jax
import numpy as np
import pytest
from scipy import stats

import credibly as cb
from credibly.modeling.formula.terms import effects
from credibly.modeling.protocols import total

TERMS = [
    "rw1(u)",
    "rw1(t, cyclic=True)",
    "rw2(u)",
    "rw2(t, period=15)",
    "ar1(t)",
    "ar1(u)",
    "icar(r, map)",
    "bym2(r, 'map')",
]
QUICK = ["rw2(u)", "ar1(t)", "bym2(r, 'map')"]


def covariance_of(term, values, rows, dense, spatial):
    """Of the term's effects; and the design that leads from them to the rows."""
    function, column = term.split("(")[0], term.split("(")[1][0]
    name, times = f"{function}({column})", np.unique(rows[column])
    if function in ("icar", "bym2"):
        share, times = values.get(f"{name}_phi", 1), np.arange(8)
        unit = share * spatial + (1 - share) * np.eye(8)
    elif function == "ar1":
        step = 1 if column == "t" else np.median(np.diff(times))
        unit = values[f"{name}_rho"] ** (np.abs(times[:, None] - times) / step)
    else:
        period = 13 if "cyclic" in term else 15 if "period" in term else None
        unit = dense.walk(times, int(function[2]), period)
    covariance = values[f"{name}_sigma"] ** 2 * unit
    if term == "rw2(u)":
        line = 2.5 * rows.y.std() * stats.zscore(times)
        covariance += np.outer(line, line)
    return covariance, rows[column].to_numpy()[:, None] == times


def by_jax(model, point, compile_quickly):
    """The log density of the hyperparameters' `point`, and each variable's conditional mean."""
    field, owners = model.latent_field(), model.layout.owners
    start, is_free = np.zeros(model.layout.size), ~np.isin(owners, list(field.hyperparameters))
    for name, z in zip(field.hyperparameters, point, strict=True):
        start[owners == name] = z

    def height(position):
        terms, values = model.evaluate(position)
        return total(terms), values

    program = compile_quickly(jax.value_and_grad(height, has_aux=True), start)
    with jax.enable_x64():
        slope = np.asarray(program(start)[1])[is_free]
        others = [np.asarray(program(start + unit)[1]) for unit in np.eye(len(start))[is_free]]
        curvature = slope - np.array(others)[:, is_free]
        start[is_free] = np.linalg.solve(curvature, slope)
        peak, values = jax.device_get(program(start)[0])
    return peak - np.linalg.slogdet(curvature / (2 * np.pi))[1] / 2, values, curvature


def by_field(model, point):
    field = model.latent_field()
    given = field.given(point)
    residuals, precision = given.response.normal
    normal = given.normal(np.full(field.rows, precision))
    mean = normal.solve(field.gather(precision * residuals))
    height = given.height(mean, field.etas(mean)) + given.log_constant(normal)
    values = {name: np.array([value]) for name, value in given.values.items()}
    return height, {k: v[0] for k, v in field.report(mean[None], values).items()}, given


def by_algebra(model, given, parts, rows):
    """`parts` has each term's covariance and design."""
    covariance = given.values["sigma"] ** 2 * np.eye(len(rows)) + 4 + 9 * np.outer(rows.x, rows.x)
    covariance += sum(design @ own @ design.T for own, design in parts)
    height = stats.multivariate_normal(cov=covariance).logpdf(rows.y) + given.log_prior
    pull = np.linalg.solve(covariance, rows.y)
    return height, [own @ (pull @ design) for own, design in parts]


@pytest.fixture
def check(rows, graphs, rng, compile_quickly):
    def agree(terms, parts_of, tolerance=1e-7):
        priors = {"Intercept": "Normal(0, 2)", "x": "Normal(0, 3)"}
        model = cb.from_formula(f"y ~ x + {terms}", rows, priors=priors, graphs=graphs)
        point = rng.normal(size=model.latent_field().layout.size)
        *of_field, given = by_field(model, point)
        *of_jax, curvature = by_jax(model, point, compile_quickly)
        parts = parts_of(given.values)
        height, means = by_algebra(model, given, parts.values(), rows)
        for found, values in (of_field, of_jax):
            assert found == pytest.approx(height, abs=tolerance)
            for name, mean in zip(parts, means, strict=True):
                np.testing.assert_allclose(values[name], mean, atol=tolerance)
        return np.linalg.cond(curvature)

    return agree


def _parts(terms, rows, dense, spatial):
    return lambda values: {
        term.split(",")[0].rstrip(")") + ")": covariance_of(term, values, rows, dense, spatial)
        for term in terms
    }


@pytest.mark.parametrize(
    "term", [pytest.param(term, marks=[pytest.mark.slow] * (term not in QUICK)) for term in TERMS]
)
def test_a_term_has_its_dense_covariance(term, check, rows, dense, spatial):
    assert check(term, _parts([term], rows, dense, spatial)) < 10


@pytest.mark.slow
@pytest.mark.parametrize("term", [term for term in TERMS if "ar1" not in term][1:])
def test_so_has_a_large_one(term, check, rows, dense, spatial, monkeypatch):
    monkeypatch.setattr(effects, "MOST_MODES", 0)
    check(term, _parts([term], rows, dense, spatial))


@pytest.mark.slow
def test_terms_and_groups_add_up(check, rows, dense, spatial):
    terms = ["rw2(u)", "icar(r, map)"]

    def parts(values):
        design = rows.g.to_numpy()[:, None] == np.array([*"abcd"])
        groups = values["1|g_sigma"] ** 2 * np.eye(4), design
        return _parts(terms, rows, dense, spatial)(values) | {"1|g": groups}

    assert check(" + ".join([*terms, "(1 | g)"]), parts) < 30


def test_a_process_has_its_kernel(check, rows):
    def parts(values):
        half = 3 * np.ptp(rows.z) / 2
        grid = (rows.z.min() + rows.z.max()) / 2 + half * np.linspace(-1, 1, 92)[1:-1]
        lags = (grid[:, None] - grid, rows.z.to_numpy()[:, None] - grid)
        own = np.exp(-((lags[0] / values["gp(z)_lengthscale"]) ** 2) / 2)
        # On a grid so fine, the function is its own interpolant.
        return {"gp(z)": (values["gp(z)_sigma"] ** 2 * own, np.sinc(lags[1] / (grid[1] - grid[0])))}

    check("gp(z, k=90)", parts, tolerance=1e-3)
