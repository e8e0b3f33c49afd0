"""Saving and loading."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import credibly as cb
from credibly.factorization import Factorization, storage

STORED = Path(__file__).with_name("format_1.npz")


def test_a_loaded_fit_answers_as_the_saved_one(fit, tmp_path):
    fit.save(tmp_path / "fit")
    loaded, pairs = Factorization.load(tmp_path / "fit"), {"user": [3, -1], "item": [4, 4]}
    assert (repr(loaded), loaded.verdict) == (repr(fit), fit.verdict)
    assert loaded.predict(pairs).equals(fit.predict(pairs))
    assert_frame_equal(loaded.recommend(3), fit.recommend(3))


def test_a_file_of_format_1_still_loads():
    found = Factorization.load(STORED).recommend("ann")
    assert found["item"].tolist() == [7]
    assert_allclose(found[["mean", "sd"]], [[3.5682634, 1.2364348]], rtol=1e-6)


def test_a_failed_save_leaves_the_old_file(fits, tmp_path, monkeypatch):
    def full_disk(file, **_):
        file.write(b"half")
        raise OSError("No space left")

    (path := tmp_path / "fit.npz").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        fits["cavi"].save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_files_that_cannot_be_used_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "fit.npz"
    with pytest.raises(cb.InputError, match="Check the path"):
        Factorization.load(path)
    np.savez(path, manifest=np.array([{"pickled": True}]))
    whole = STORED.read_bytes()
    for content in (
        path.read_bytes(),
        b"",
        b"user,item",
        whole[:-200],
        whole.replace(b"nn", b"mm"),
    ):
        path.write_bytes(content)
        with pytest.raises(cb.InputError, match="is damaged, or was not written by"):
            Factorization.load(path)
    monkeypatch.setattr(storage, "FORMAT", 0)
    with pytest.raises(cb.InputError, match=r"has format 1.*Upgrade"):
        Factorization.load(STORED)


def _assert_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(cb.InputError, match=f"{path.name} is damaged, or was not written by"):
        Factorization.load(path)


def test_a_file_that_is_cut_short_or_points_outside_itself_is_refused(tmp_path):
    whole = STORED.read_bytes()
    for length in range(0, len(whole), 499):
        _assert_refused(tmp_path / "cut.npz", whole[:length])
    _assert_refused(tmp_path / "offset.npz", whole[:-3] + b"\x08" + whole[-2:])


def test_another_programs_archive_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "other.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest", "{}")
    whole = path.read_bytes()
    _assert_refused(path, whole)
    _assert_refused(path, whole[:38] + b"\xff" + whole[39:])  # the first byte that is compressed


def test_an_array_whose_header_is_damaged_is_not_read_in_part(fits, tmp_path):
    fits["gibbs"].save(path := tmp_path / "fit.npz")
    whole = path.read_bytes()
    shape = whole.index(b"'shape': (", whole.index(b"users_points")) + len(b"'shape': (")
    assert whole[shape] > ord("1")
    _assert_refused(path, whole[:shape] + b"1" + whole[shape + 1 :])
