"""What earns a good verdict, and what must not."""

import numpy as np
import pytest

import credibly as cb
from credibly.factorization import cavi, runs, verdicts
from credibly.factorization.probes import PROBES, Estimate


def readings(rng, chains=2, draws=32):
    """Of exact chains: expected ratings are N(0, 0.25²), and the noise's variance is 1."""
    found = np.ones((chains, draws, 2, PROBES + 1))
    found[:, :, 0] = rng.normal(0, 0.25, (chains, draws, PROBES + 1))
    found[:, :, 0, -1] = 0
    return found


def estimate(found):
    with np.errstate(invalid="ignore"):
        return Estimate.of(found)


@pytest.mark.parametrize(
    ("moment", "probes", "shift", "level"),
    [
        (0, slice(0), 0.0, "good"),
        (0, slice(40), 0.5, "good"),
        (0, slice(-1), 0.23, "doubtful"),
        (0, slice(1), 2.0, "doubtful"),
        (0, slice(400), 0.6, "bad"),
        (1, slice(-1), -0.6, "bad"),
        (1, slice(-1, None), 1.0, "bad"),
    ],
    ids=["exact", "a few off", "a close call", "one far off", "a fifth off", "narrow", "noise"],
)
def test_an_approximation_is_judged_by_nine_in_ten_and_the_noise(rng, moment, probes, shift, level):
    reading = np.array([np.zeros(PROBES + 1), np.r_[np.full(PROBES, 1 + 0.25**2), 1]])
    reading[moment, probes] += shift
    assert verdicts.on_approximation(reading, estimate(readings(rng)), True).level == level


def test_chains_that_never_left_the_fit_are_no_evidence(rng):
    found = readings(rng)
    found[:, :, 0] = 0.001 * found[:, :, 0].cumsum(axis=1)
    verdict = verdicts.on_approximation(found[0, 0], estimate(found), True)
    assert verdict.level == "doubtful"
    assert "not forgotten" in verdict.reasons[0]


def test_a_chain_that_stays_by_the_fit_does_not_outvote_one_that_left(rng):
    reading = np.array([np.zeros(PROBES + 1), np.r_[np.full(PROBES, 1 + 0.25**2), 1]])
    found = readings(rng, draws=64)
    found[1, :, 0, :400] += 0.4
    verdict = verdicts.on_approximation(reading, estimate(found), True)
    assert verdict.level == "doubtful"
    assert verdict.error == pytest.approx(0.4 / np.hypot(1, 0.25), abs=0.02)


def test_the_error_of_chains_is_their_monte_carlo_error(rng):
    found = estimate(readings(rng, chains=4))
    verdict = verdicts.on_chains(found, 32)
    assert verdict.level == "good"
    assert verdict.error == pytest.approx(np.quantile(abs(found.mean / found.sd), 0.9), rel=0.25)


def test_one_stray_chain_spoils_the_verdict(rng):
    found = readings(rng, chains=4)
    found[0, :, 0, :400] += 0.6
    verdict = verdicts.on_chains(estimate(found), 32)
    assert verdict.level != "good"
    assert "chains disagree" in verdict.reasons[0]


def test_ordinary_data_are_good_and_the_verdict_states_its_scope(fit):
    assert fit.verdict.level == "good"
    assert 0 < fit.verdict.error < 0.25
    assert "cannot judge the factors" in str(fit.verdict)


def test_too_few_draws_warn(simulate):
    with pytest.warns(cb.CrediblyWarning, match="The verdict is .*draws above 8") as caught:
        cb.factorize(simulate(40, 30, 150, rank=2), 3, "gibbs", draws=8)
    assert caught[0].filename == __file__


def test_a_fit_that_did_not_converge_warns_even_without_a_check(ratings, monkeypatch):
    assert cb.factorize(ratings[0], 2, check=False).verdict.level == "unchecked"
    monkeypatch.setattr(cavi, "_MOST_SWEEPS", 1)
    with pytest.warns(cb.CrediblyWarning, match="still rising"):
        cb.factorize(ratings[0], 2, check=False)


@pytest.mark.slow
def test_a_fit_that_lost_its_factors_is_not_good(ratings, monkeypatch):
    def without_factors(model, *_):
        sweep = cavi.start(model, Zeros(), lambda *_: None)
        return cavi.Optimum(next(cavi.ascend(model, sweep)), 1, True)

    class Zeros:
        def normal(self, *arguments):
            return np.zeros(arguments[-1])

    monkeypatch.setattr(cavi, "optimise", without_factors)
    with pytest.warns(cb.CrediblyWarning, match="The verdict is bad"):
        cb.factorize(ratings[0], 2)


@pytest.mark.slow
def test_chains_grow_until_the_verdict_is_good(simulate, monkeypatch):
    monkeypatch.setattr(runs, "_FIRST_DRAWS", 8)
    assert cb.factorize(simulate(40, 30, 400, rank=2), 2, "gibbs").verdict.level == "good"


@pytest.mark.parametrize("sweeps", [4, 20, 100, 1000])
def test_the_check_of_many_ratings_costs_a_modest_multiple_of_the_fit(sweeps):
    assert 4 * runs._windows(sweeps, 10**7)[-1] <= max(8 * sweeps, 64)
