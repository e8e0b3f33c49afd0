"""The priors that penalise complexity are exponential in the distance that they claim."""

import tracemalloc

import jax
import numpy as np
import pytest
from scipy import integrate

import credibly as cb
from credibly.modeling.formula.scalars import in_numpy
from credibly.modeling.formula.terms import spectrum


def lattice(side):
    places = np.arange(side**2).reshape(side, side)
    edges = {
        "from": np.concatenate([places[:-1], places.T[:-1]], axis=None),
        "to": np.concatenate([places[1:], places.T[1:]], axis=None),
    }
    data = {"r": places.ravel(), "y": np.random.default_rng(0).poisson(3, side**2)}
    return cb.from_formula("y ~ bym2(r, g)", data, "poisson", graphs={"g": edges})


def log_prior(model, name, at):
    return in_numpy(model.specification.priors.others[name].log_prob, np.asarray(at))[0]


def test_phi_is_exponential_in_the_root_of_the_divergence(rows, graphs, spatial):
    model = cb.from_formula("y ~ bym2(r, map)", rows, graphs=graphs)
    shares = np.linspace(0, 1, 401)
    below = integrate.cumulative_simpson(np.exp(log_prior(model, "bym2(r)_phi", shares)), x=shares)
    assert below[[199, -1]] == pytest.approx([2 / 3, 1], abs=1e-6)
    # Along the two constraints, the variance is left at 1.
    excess = spatial - spatial @ np.linalg.pinv(spatial, 1e-10)
    mixed = np.eye(8) + shares[1:, None, None] * excess
    distances = np.sqrt(np.trace(mixed, axis1=1, axis2=2) - 8 - np.linalg.slogdet(mixed)[1])
    slopes = np.diff(np.log(np.diff(below) / np.diff(distances)))
    slopes /= (distances[2:] - distances[:-2]) / 2
    np.testing.assert_allclose(slopes, slopes.mean(), rtol=1e-2)


@pytest.mark.parametrize(("column", "lowest", "positive"), [("t", -1, 0.9), ("u", 0, 1)])
def test_rho_is_a_density(column, lowest, positive, rows):
    model = cb.from_formula(f"y ~ ar1({column})", rows)
    for end, mass in ((lowest, 1), (0, positive)):
        distances = (np.arange(2000) + 0.5) / 2000 * np.sqrt(1 - end)
        heights = np.exp(log_prior(model, f"ar1({column})_rho", 1 - distances**2)) * 2 * distances
        assert heights.mean() * np.sqrt(1 - end) == pytest.approx(mass, abs=1e-5)


def test_a_large_graph_has_the_same_prior_without_its_eigenvalues(monkeypatch):
    shares = [0, 1e-6, 0.1, 0.5, 0.9, 0.999, 1]
    found = log_prior(lattice(20), "bym2(r)_phi", shares)
    monkeypatch.setattr(spectrum, "_MOST_DENSE", 400)
    np.testing.assert_allclose(found, log_prior(lattice(20), "bym2(r)_phi", shares), atol=5e-3)


@pytest.mark.slow
def test_a_latent_field_is_neither_dense_nor_compiled(caplog):
    lattice(3).latent_field()  # imports take memory too
    tracemalloc.start()
    with jax.log_compiles():
        field = lattice(50).latent_field()
        field.given(np.zeros(2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 2500**2 / 2
    assert "Compiling" not in caplog.text
