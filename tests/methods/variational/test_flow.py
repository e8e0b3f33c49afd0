"""The flow's density and score, against the Jacobian of its map."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from credibly.methods.variational import bends


@pytest.mark.parametrize(
    "size", [pytest.param(1, marks=pytest.mark.slow), 3, pytest.param(6, marks=pytest.mark.slow)]
)
def test_both_directions_have_the_density_of_the_change_of_variables(
    size, rng, x64, compile_quickly
):
    start, orders = bends.identity(size, rng)
    z = rng.normal(size=(size, 1))

    def measure(params):
        x, score, level = bends.push(params, orders, z)
        jacobian = jax.jacfwd(lambda noise: bends.push(params, orders, noise)[0])(z)
        slope = jax.jacfwd(lambda at: jnp.sum(bends.pull(params, orders, at)[1]))(x)
        return x, score, level, jacobian.reshape(size, size), slope, *bends.pull(params, orders, x)

    program = compile_quickly(measure, start)
    assert np.asarray(program(start)[0]) == pytest.approx(z)
    bent = start + rng.normal(0, 0.2, len(start))
    x, score, level, jacobian, slope, noise, inverse_level = map(np.asarray, program(bent))
    assert (np.abs(x - z) > 1e-3).all()
    assert level == pytest.approx(-np.sum(z**2) / 2 - np.linalg.slogdet(jacobian)[1])
    assert noise == pytest.approx(z)
    assert inverse_level == pytest.approx(level)
    assert score == pytest.approx(slope)
