import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from credibly.trust.diagnostics import diagnose


def autoregression(seed, correlation, shape):
    return lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=shape))


@given(st.integers(0, 2**32), st.floats(-0.5, 0.8), st.integers(2, 6), st.booleans())
def test_the_figures_are_arvizs(seed, correlation, chains, tied):
    values = autoregression(seed, correlation, (2, chains, 1000))
    values = np.round(values, 1) if tied else np.exp(values)
    found = diagnose(values)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(values), rtol=1e-9)
    bulk = array_stats.ess(values, method="bulk")
    tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    # ArviZ adds one more autocorrelation to the sum: noise, with this standard error.
    count = values[0].size
    for ours, theirs in ((found.ess_bulk, bulk), (found.ess_tail, tail)):
        error = np.sqrt(np.maximum(count / theirs, 1.5) / count)
        assert (np.abs(count / ours - count / theirs) < 4 * error).all()


@pytest.mark.parametrize("correlation", [-0.3, 0, 0.8])
def test_the_ess_of_an_autoregression_is_its_closed_form(correlation):
    found = diagnose(autoregression(0, correlation, (20, 4, 5000))).ess_bulk
    expected = 20_000 * (1 - correlation) / (1 + correlation)
    assert found.mean() == pytest.approx(expected, rel=0.05)


def test_r_hat_sees_a_chain_that_differs_in_spread_alone(rng):
    assert diagnose(rng.normal(size=(1, 4, 1000)) * [[1], [1], [1], [3]]).r_hat > 1.1
