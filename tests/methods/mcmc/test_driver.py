import gc
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import credibly as cb
from credibly.compiler import xla
from credibly.methods.mcmc import funnel
from credibly.methods.spread import team


def statistics(posterior):
    return posterior.to_datatree()["sample_stats"]


@pytest.mark.parametrize(("chains", "draws"), [(1, 1), (3, 257), (5, 500)])
def test_given_draws_it_makes_exactly_that_many(model, chains, draws):
    posterior = cb.fit(model, chains=chains, draws=draws, check=False)
    assert posterior.draws["mu"].shape == statistics(posterior)["lp"].shape == (chains, draws)
    assert posterior.verdict.level == "unchecked"


def test_the_seed_alone_fixes_the_draws(model, monkeypatch):
    def draws(seed, threads):
        monkeypatch.setattr(team, "cores", lambda: threads)
        return cb.fit(model, seed=seed).draws["sigma"]

    first = draws(3, 1)
    np.testing.assert_array_equal(first, draws(3, 4))
    assert not np.isin(draws(4, 4), first).any()
    assert len(set(first[:, -1])) == 4, "each chain has its own stream"


def test_a_check_leaves_the_draws_as_they_are(model):
    checked, unchecked = (cb.fit(model, draws=1000, check=c).draws["mu"] for c in (True, False))
    np.testing.assert_array_equal(checked, unchecked)


@pytest.fixture
def slow_model(monkeypatch):
    """A mild funnel that stays centred, so that the first 2,000 draws are too few."""
    monkeypatch.setattr(funnel, "_MOST_CHANGES", 0)

    def log_density(p):
        return -2 * p["v"] ** 2 - jnp.sum(p["x"] ** 2) / 2 * jnp.exp(-2 * p["v"]) - 8 * p["v"]

    return cb.from_density(log_density, {"v": 0.0, "x": np.zeros(8)})


def test_without_draws_it_runs_until_every_ess_is_1000(slow_model, assert_moments):
    posterior = cb.fit(slow_model)
    assert posterior.verdict.level == "good"
    assert posterior.draws["v"].shape[1] > 500
    assert 1000 <= posterior.summary()[["ess_bulk", "ess_tail"]].min().min() < 2500
    assert_moments(posterior.draws["v"], 0, 0.5)


def test_it_stops_when_the_evaluations_are_spent(slow_model):
    with pytest.warns(cb.CrediblyWarning, match="verdict is"):
        posterior = cb.fit(slow_model, max_evaluations=1000, max_depth=2)
    assert posterior.draws["v"].shape == (4, 500)


def test_one_chain_can_be_good(model):
    assert cb.fit(model, chains=1).verdict.level == "good"


@pytest.mark.parametrize("target_accept", [0.6, 0.9, 0.99])
def test_the_step_size_meets_its_target(target_accept):
    model = cb.from_density(lambda p: -jnp.sum(p["x"] ** 2) / 2, {"x": np.zeros(30)})
    posterior = cb.fit(model, draws=500, check=False, target_accept=target_accept)
    rejection = 1 - statistics(posterior)["acceptance_rate"].mean()
    assert 0.5 < rejection / (1 - target_accept) < 2


def test_max_depth_caps_a_trajectory(model):
    posterior = cb.fit(model, draws=100, check=False, max_depth=2)
    assert statistics(posterior)["n_steps"].max() == 3


def test_ctrl_c_keeps_the_draws_so_far(model, interrupt_at):
    interrupt_at(500)
    with pytest.warns(cb.CrediblyWarning) as warned:
        posterior = cb.fit(model, draws=2000)
    assert "interrupted" in str(warned[0].message)
    assert posterior.verdict.level == "doubtful"
    whole = cb.fit(model, draws=2000)
    np.testing.assert_array_equal(posterior.draws["mu"], whole.draws["mu"][:, :500])


def test_ctrl_c_before_any_draw_is_passed_on(model, interrupt_at):
    interrupt_at(0)
    with pytest.raises(KeyboardInterrupt):
        cb.fit(model)


def test_a_real_signal_ends_a_long_run(model, tmp_path):
    path, finished = tmp_path / "run", threading.Event()

    def press_once_there_are_draws():
        while not finished.wait(0.01):
            if path.exists():
                return signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press_once_there_are_draws).start()
    try:
        with pytest.warns(cb.CrediblyWarning, match="interrupted"):
            posterior = cb.fit(model, draws=2_000_000, checkpoint=path, check=False)
    finally:
        finished.set()
        signal.signal(signal.SIGINT, previous)
    assert 0 < posterior.draws["mu"].shape[1] < 2_000_000
    assert (posterior.draws["sigma"] > 0).all()


def test_the_bar_shows_only_when_asked_for_off_a_terminal(model, capsys):
    cb.fit(model)
    assert capsys.readouterr() == ("", "")
    cb.fit(model, progress=True)
    out, err = capsys.readouterr()
    assert not out
    assert "500/500" in err


def test_new_data_of_the_same_shape_compile_nothing(model, model_of, y, monkeypatch):
    first = cb.fit(model).draws["mu"].mean()
    monkeypatch.setattr(xla, "_compile", lambda *_: 1 / 0)
    assert cb.fit(model_of(y + 3)).draws["mu"].mean() == pytest.approx(first + 3, abs=0.15)
    y -= 3
    assert cb.fit(model).draws["mu"].mean() == pytest.approx(first - 3, abs=0.15)


def test_the_process_is_left_as_it_was(model):
    cb.fit(model)
    assert gc.isenabled()
    assert not jax.config.jax_enable_x64


def test_draws_that_no_machine_could_hold_are_refused_at_once(model):
    with pytest.raises(cb.InputError, match="GB"):
        cb.fit(model, draws=10**10)
