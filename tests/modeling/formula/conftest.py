"""A small table, and ways to look inside a formula's model."""

import jax
import numpy as np
import pandas as pd
import pytest

from credibly.modeling.formula.encoding import encode
from credibly.modeling.formula.expressions import Values
from credibly.modeling.formula.memory import Memory
from credibly.modeling.formula.syntax import parse
from credibly.modeling.formula.table import as_table


@pytest.fixture(scope="session")
def simulate():
    def table(seed=0, rows=48):
        rng = np.random.default_rng(seed)
        x, z = rng.normal(3, 2, rows), rng.lognormal(0, 0.5, rows)
        return pd.DataFrame(
            {
                "y": 6 + 0.5 * x - z + rng.normal(0, 1, rows),
                "sold": (rng.logistic(size=rows) < 0.7 * (x - 3)) * 1,
                "x": x,
                "z": z,
                "colour": np.resize(["red", "green", "blue"], rows),
                "size": np.resize(["small", "large"], rows),
                "k": np.resize([10, 10, 2, 2, 1, 1, 2], rows),
            }
        )

    return table


@pytest.fixture
def frame(simulate):
    return simulate()


@pytest.fixture(scope="session")
def design_of():
    """From a formula and data to the design matrix, as a DataFrame."""

    def build(formula, data):
        parsed = parse(formula)
        design = encode(parsed, Values(as_table(data).complete(parsed.columns)[0], Memory())).design
        return pd.DataFrame(design.matrix, columns=design.names)

    return build


@pytest.fixture(scope="session")
def values_of(compile_quickly):
    """From a model and a position to its parameters, and the log Jacobian of that map."""

    def look(model, position):
        def values(at):
            found = model.evaluate(at).values
            return found, found

        program = compile_quickly(jax.jacfwd(values, has_aux=True), position)
        with jax.enable_x64():
            slopes, found = jax.device_get(program(position))
        jacobian = np.concatenate([s.reshape(-1, len(position)) for s in slopes.values()])
        return found, np.linalg.slogdet(jacobian)[1]

    return look


@pytest.fixture
def assert_density(density_of, values_of, rng):
    """Holds the density that samplers see to a `reference` of the natural parameters."""

    def check(model, reference):
        density, position = density_of(model), rng.normal(0, 1.5, model.layout.size)
        values, log_jacobian = values_of(model, position)
        height, gradient = density(position)
        assert height == pytest.approx(reference(values) + log_jacobian, abs=1e-8)
        steps = 1e-5 * np.eye(len(position))
        slopes = [(density(position + s)[0] - density(position - s)[0]) / 2e-5 for s in steps]
        np.testing.assert_allclose(gradient, slopes, atol=1e-6)
        return values

    return check
