import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st

from credibly.methods.weights import resampled, smoothed


@pytest.mark.parametrize("shape", [0.2, 0.6, 1.2])
def test_the_smoothing_is_that_of_arviz_and_finds_a_pareto_tail(shape, rng):
    logs = shape * rng.exponential(size=10_000)
    weights, (expected, k_hat) = smoothed(logs), array_stats.psislw(-logs)
    assert weights.k_hat == pytest.approx(k_hat, abs=1e-6)
    np.testing.assert_allclose(weights.values, np.exp(expected), rtol=1e-6)
    assert weights.k_hat == pytest.approx(shape, abs=3 * (1 + shape) / np.sqrt(300))


@pytest.mark.parametrize("value", [-np.inf, np.nan])
def test_weights_that_are_all_zero_or_nan_are_not_reliable(value):
    weights = smoothed(np.full(1000, value))
    assert not weights.are_reliable
    assert np.isfinite(weights.values).all()


def test_equal_weights_are_reliable():
    assert smoothed(np.zeros(1000)).are_reliable


@given(st.lists(st.sampled_from([0.0, 0.1, 1.0, 7.0]), min_size=1).filter(any), st.integers(1, 99))
def test_resampling_gives_each_its_share_to_within_one(weights, count):
    shares = np.array(weights) / sum(weights)
    counts = np.bincount(resampled(shares, count, np.random.default_rng(0)), minlength=len(shares))
    assert np.abs(counts - count * shares).max() < 1 + 1e-9
    assert not counts[shares == 0].any()
