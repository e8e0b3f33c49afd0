"""A saved posterior comes back whole, and any other file is refused by name."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray
from hypothesis import HealthCheck, given, settings
from hypothesis import example as also
from hypothesis import strategies as st

from credibly import InputError, Posterior, Verdict, load
from credibly.modeling.protocols import Axes
from credibly.results.result import Result
from credibly.results.storage import FORMAT

AWKWARD = [
    "a/b",
    "a%2Fb",
    "chain",
    "draw",
    "",
    ".",
    "..",
    " x ",
    "_nc4_non_coord_x",
    "é",
    "e\u0301",
]
NAMES = st.sampled_from([*AWKWARD, "x" * 300, "x" * 301]) | st.text(st.characters(), max_size=5)


@pytest.fixture
def saved(example, tmp_path):
    path = tmp_path / "post.nc"
    example.save(path)
    return path


def edit_manifest(path, change):
    with h5py.File(path, "r+") as file:
        manifest = json.loads(file.attrs["credibly_manifest"])
        change(manifest)
        file.attrs["credibly_manifest"] = json.dumps(manifest)


def test_a_posterior_comes_back_whole(example, saved, assert_same):
    assert_same(load(saved), example)


def test_a_file_of_format_1_opens_whole(example, assert_same):
    """Every release must pass this with the file as it is. A new format gets a file of its own."""
    assert_same(load(Path(__file__).with_name("format_1.nc")), example)


def test_a_loaded_posterior_can_be_saved_over_its_own_file(example, saved, assert_same):
    load(str(saved)).save(str(saved))
    assert_same(load(saved), example)


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(names=st.lists(NAMES, min_size=1, max_size=4, unique=True), dim=NAMES, label=NAMES)
@also(names=AWKWARD, dim="a/b", label="\x00\ud800")
def test_any_names_come_back(names, dim, label, tmp_path, assert_same):
    draws = {name: np.full((1, 2, 2), float(n)) for n, name in enumerate(names)}
    axes = Axes({names[0]: [dim]}, {dim: [label, "other"]})
    post = Posterior(Result("nuts", draws, axes), Verdict("unchecked"))
    post.save(tmp_path / "names.nc")
    assert_same(load(tmp_path / "names.nc"), post)


@pytest.mark.parametrize(
    "values",
    [np.ones((1, 2), np.float16), np.full((1, 2), 2**63, np.uint64), np.ones((1, 2, 0, 3))],
    ids=["float16", "uint64", "empty"],
)
def test_unusual_arrays_come_back(values, tmp_path, assert_same):
    post = Posterior(Result("nuts", {"x": values}), Verdict("bad", error=np.inf))
    post.save(tmp_path / "x.nc")
    assert_same(load(tmp_path / "x.nc"), post)


def test_xarray_alone_reads_the_file(example, saved):
    with xarray.open_datatree(saved) as tree:
        assert tree.attrs["credibly_format"] == 1
        for group in ("posterior", "sample_stats"):
            assert tree[group].dataset.equals(example.to_datatree()[group].dataset)


def test_nothing_is_pickled(example, tmp_path, monkeypatch, assert_same):
    example.save(tmp_path / "warm.nc")  # imports may use pickle
    for name in ("dump", "dumps", "load", "loads", "Pickler", "Unpickler"):
        monkeypatch.setattr(pickle, name, None)
    example.save(tmp_path / "post.nc")
    assert_same(load(tmp_path / "post.nc"), example)


def test_a_reader_skips_keys_that_it_does_not_know(example, saved, assert_same):
    edit_manifest(
        saved, lambda manifest: [m.update(new=1) for m in (manifest, manifest["verdict"])]
    )
    assert_same(load(saved), example)


def test_a_newer_format_is_refused(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["credibly_format"] = FORMAT + 1
    with pytest.raises(InputError, match=rf"post\.nc has format {FORMAT + 1}.*Upgrade"):
        load(saved)


@pytest.mark.parametrize("share", [0.001, 0.5, 0.999])
def test_a_truncated_file_is_refused(saved, share):
    whole = saved.read_bytes()
    saved.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=r"post\.nc is cut short"):
        load(saved)


def test_a_changed_number_is_refused(example, saved):
    whole, numbers = saved.read_bytes(), example.draws["1|g"].tobytes()
    assert whole.count(numbers) == 1
    saved.write_bytes(whole.replace(numbers, (2 * example.draws["1|g"]).tobytes()))
    with pytest.raises(InputError, match=r"post\.nc is cut short, damaged"):
        load(saved)


@pytest.mark.parametrize(
    "change",
    [
        lambda manifest: manifest.pop("verdict"),
        lambda manifest: manifest["verdict"].update(level="splendid"),
        lambda manifest: manifest["posterior"][0].update(shape=[2, 9]),
        lambda manifest: manifest["posterior"][0].update(stored_as="gone"),
        lambda manifest: manifest["posterior"].clear(),
        lambda manifest: manifest["dims"].update(sigma=["extra"]),
    ],
)
def test_a_manifest_that_does_not_fit_is_refused(saved, change):
    edit_manifest(saved, change)
    with pytest.raises(InputError, match="damaged or edited"):
        load(saved)


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "is empty"),
        (b"x,y\n1,2\n", "is not a NetCDF-4"),
        (pickle.dumps({}), "is not a NetCDF"),
    ],
)
def test_a_file_of_another_kind_is_refused(contents, cause, tmp_path):
    (tmp_path / "other").write_bytes(contents)
    with pytest.raises(InputError, match=f"other {cause}"):
        load(tmp_path / "other")


def test_the_netcdf_of_another_program_is_refused(example, tmp_path):
    example.to_datatree().to_netcdf(tmp_path / "arviz.nc", engine="h5netcdf")
    with pytest.raises(InputError, match=r"arviz\.nc was not written .*open_datatree"):
        load(tmp_path / "arviz.nc")


def test_a_bad_path_is_refused(example, tmp_path):
    for act, path, message in [
        (load, tmp_path / "absent.nc", r"Cannot read .*absent\.nc"),
        (load, tmp_path, "Cannot read"),
        (load, None, "Give the path of a file"),
        (example.save, tmp_path, "is a folder"),
        (example.save, tmp_path / "absent" / "post.nc", "absent does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            act(path)


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_no_other(example, saved, failure, monkeypatch):
    def write_half(path, data):
        path.write_text("half")
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises(type(failure)):
        example.save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_saving_through_a_link_keeps_the_link(example, tmp_path, assert_same):
    link, target = tmp_path / "latest.nc", tmp_path / "first.nc"
    link.symlink_to(target)
    example.save(link)
    assert link.is_symlink()
    assert_same(load(target), example)
