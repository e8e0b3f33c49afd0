import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import credibly as cb
from credibly.methods.resuming import RunFile
from credibly.methods.smc import method, survey, tempering

pytestmark = pytest.mark.filterwarnings("ignore:The verdict")
FEW = {"chains": 2, "draws": 64, "max_evaluations": 60_000}
STORED = Path(__file__).with_name("checkpoint_1.npz")


def banana(bend=1.0, jittable=True):
    """So far from normal that a round takes several steps."""

    def log_density(p):
        return -(p["x"] ** 2).sum() / 2 - ((p["y"] - bend * p["x"] ** 2) ** 2).sum() * 8

    return cb.from_density(log_density, {"x": np.zeros(2), "y": np.zeros(2)}, jittable=jittable)


def two_modes():
    def log_density(p):
        return jnp.logaddexp(-(p["x"] ** 2) / 2, -((p["x"] - 12) ** 2) / 2)

    return cb.from_density(log_density, {"x": 0.0})


@pytest.fixture(autouse=True)
def no_survey(monkeypatch):
    monkeypatch.setattr(survey, "_allowance", lambda target: 0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run"


def assert_same(one, other):
    assert one.to_datatree().equals(other.to_datatree())
    assert (one.verdict, one.log_evidence) == (other.verdict, other.log_evidence)
    assert one._result.record == other._result.record


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "stride"),
    [
        (two_modes, 1),  # its second mode is found between two rounds
        (banana, 1),
        (lambda: banana(jittable=False), 6),
    ],
)
def test_a_run_goes_on_from_any_state_that_it_saves(build, stride, path, monkeypatch):
    model, states, write = build(), [], RunFile.write

    def keeping(self, *contents):
        write(self, *contents)
        states.append(path.read_bytes())

    unbroken = cb.fit(model, "smc", **FEW)
    with monkeypatch.context() as patch:
        patch.setattr(RunFile, "is_due", True)
        patch.setattr(RunFile, "write", keeping)
        assert_same(cb.fit(model, "smc", checkpoint=path, **FEW), unbroken)
    assert unbroken._result.record["rounds"] > 1
    monkeypatch.setattr(method, "survey", None)  # which a run that started afresh would call
    for state in states[stride // 2 :: stride]:
        path.write_bytes(state)
        assert_same(cb.fit(model, "smc", checkpoint=path, **FEW), unbroken)


def test_ctrl_c_saves_the_last_step_and_no_step_is_made_twice(path, monkeypatch):
    model, moves, move = banana(), [], tempering.Tempering.move

    def counted(self, *arguments):
        moves.append(None)
        if len(moves) == stop:
            raise KeyboardInterrupt
        return move(self, *arguments)

    monkeypatch.setattr(tempering.Tempering, "move", counted)
    monkeypatch.setattr(RunFile, "is_due", False)
    stop = 0
    unbroken = cb.fit(model, "smc", **FEW)
    steps = len(moves)
    stop = steps + 2
    with pytest.raises(KeyboardInterrupt):
        cb.fit(model, "smc", checkpoint=path, **FEW)
    assert_same(cb.fit(model, "smc", checkpoint=path, **FEW), unbroken)
    assert len(moves) == 2 * steps + 1


def test_another_run_is_refused_and_the_file_kept(path):
    shutil.copy(STORED, path)
    for model, name, options, cause in (
        (banana(1.000001), "smc", FEW, "another model or other data"),
        (banana(), "smc", FEW | {"seed": 1}, "seed=0"),
        (banana(), "smc", FEW | {"draws": 65}, "draws=64"),
        (banana(), "smc", FEW | {"check": False}, "check=True"),
        (banana(), "metropolis", {}, "method='smc'"),
    ):
        with pytest.raises(cb.InputError, match=f"run is the checkpoint of .*{cause}"):
            cb.fit(model, name, checkpoint=path, **options)
    assert path.read_bytes() == STORED.read_bytes()


def test_format_1_resumes(path, monkeypatch):
    """It was saved after the first step of the second round."""
    shutil.copy(STORED, path)
    monkeypatch.setattr(method, "survey", None)
    draws = cb.fit(banana(), "smc", checkpoint=path, **FEW).draws
    assert np.std(draws["y"] - draws["x"] ** 2) == pytest.approx(0.25, rel=0.25)
