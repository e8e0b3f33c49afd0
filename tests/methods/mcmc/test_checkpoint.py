import shutil
from pathlib import Path

import numpy as np
import pytest

import credibly as cb


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.anything"


def assert_same(one, other):
    assert one.to_datatree().equals(other.to_datatree())
    assert one.verdict == other.verdict


@pytest.mark.parametrize("options", [{"draws": 900}, {}])
def test_a_resumed_run_equals_an_unbroken_one(model, path, interrupt_at, options):
    interrupt_at(250)
    with pytest.warns(cb.CrediblyWarning):
        cb.fit(model, checkpoint=path, **options)
    assert list(path.parent.iterdir()) == [path]
    unbroken = cb.fit(model, **options)
    interrupt_at(0)  # which a run that started afresh would meet
    assert_same(cb.fit(model, checkpoint=path, **options), unbroken)


@pytest.mark.parametrize("draws", [620, 1300])
def test_a_finished_run_can_be_shortened_or_lengthened(model, path, draws):
    cb.fit(model, draws=800, checkpoint=path)
    assert_same(cb.fit(model, draws=draws, checkpoint=path), cb.fit(model, draws=draws))


def test_another_run_is_refused_and_the_file_kept(model, model_of, y, path):
    cb.fit(model, checkpoint=path)
    saved = path.read_bytes()
    other = cb.from_density(lambda p: -(p["mu"] ** 2) - p["sigma"] ** 2, {"mu": 0.0, "sigma": 0.0})
    for changed in (other, model_of(y[1:]), model_of(y + 1e-6 * (y > 2))):
        with pytest.raises(cb.InputError, match="another model or other data"):
            cb.fit(changed, checkpoint=path)
    for options, cause in (({"seed": 1}, "seed=0"), ({"chains": 2}, "chains=4")):
        with pytest.raises(cb.InputError, match=cause):
            cb.fit(model, checkpoint=path, **options)
    assert path.read_bytes() == saved


@pytest.mark.parametrize("damage", [lambda whole: b"x,y\n1,2\n", lambda whole: whole[:-200]])
def test_another_file_is_never_overwritten(model, path, damage):
    cb.fit(model, checkpoint=path)
    path.write_bytes(contents := damage(path.read_bytes()))
    with pytest.raises(cb.InputError, match="not a credibly checkpoint"):
        cb.fit(model, checkpoint=path)
    assert path.read_bytes() == contents


def test_format_1_resumes(model, path):
    stored = Path(__file__).with_name("checkpoint_1.npz")
    shutil.copy(stored, path)
    draws = cb.fit(model, chains=1, draws=300, check=False, checkpoint=path).draws["sigma"]
    with np.load(stored) as arrays:
        np.testing.assert_array_equal(draws[:, :250], arrays["variable_1"])
    assert len(np.unique(draws[:, 250:])) > 40
