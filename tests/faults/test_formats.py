"""Every stored format outside `deep`: a truncated, foreign or newer file is refused by name."""

import json
import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import h5netcdf
import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb
from credibly.common import atomic
from credibly.factorization import Factorization
from credibly.factorization import storage as factorisations
from credibly.methods.mcmc import checkpoint as chains
from credibly.methods.mcmc.sampler import Sampler
from credibly.methods.registry import METHODS
from credibly.methods.simulation.running import journal
from credibly.methods.smc import checkpoint as particles
from credibly.online import learner
from credibly.results import storage
from tests.methods.specimens import SPECIMENS

TESTS = Path(__file__).parents[1]


class Format(NamedTuple):
    """`renumber` sets the version of a file, and returns the one that it had."""

    version: int
    samples: str
    open: Callable[[Path], Any]
    renumber: Callable[[Path, int], int]


def resuming(method):
    if method == "abc":
        model = cb.from_simulator(lambda p, rng: rng.normal(), {"x": dist.Normal()}, 0.0)
    else:
        model = cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0})
    return lambda path: cb.fit(model, method, checkpoint=path)


def in_netcdf(path, version):
    with h5netcdf.File(path, "r+") as file:
        old, file.attrs["credibly_format"] = file.attrs["credibly_format"], version
    return old


def in_archive(entry, key):
    def renumber(path, version):
        with np.load(path) as archive:
            arrays = dict(archive)
        header = json.loads(arrays[entry].item())
        with path.open("wb") as file:
            np.savez(file, **arrays | {entry: json.dumps(header | {key: version})})
        return header[key]

    return renumber


def in_text(key):
    def renumber(path, version):
        before, old, after = re.split(rb'"%b": (\d+)' % key, path.read_bytes(), maxsplit=1)
        path.write_bytes(b'%b"%b": %d%b' % (before, key, version, after))
        return int(old)

    return renumber


HEADER = in_archive("header", "version")
FORMATS = {
    "posterior": Format(storage.FORMAT, "**/*.nc", cb.load, in_netcdf),
    "chains": Format(chains.VERSION, "methods/mcmc/checkpoint_*", resuming("nuts"), HEADER),
    "particles": Format(particles.VERSION, "methods/smc/checkpoint_*", resuming("smc"), HEADER),
    "simulations": Format(journal.VERSION, "**/*.checkpoint", resuming("abc"), in_text(b"version")),
    "factorisation": Format(
        factorisations.FORMAT,
        "factorization/*.npz",
        Factorization.load,
        in_archive("manifest", "credibly_factorization"),
    ),
    "learner": Format(learner._FORMAT, "online/*/*.json", cb.online.load, in_text(b"format")),
}
each_format = pytest.mark.parametrize("name", FORMATS)


@cache
def samples(name):
    return sorted(TESTS.glob(FORMATS[name].samples))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "the file"


def refusal(name, path, contents):
    path.write_bytes(contents)
    with pytest.raises(cb.InputError, match=re.escape(str(path))) as caught:
        FORMATS[name].open(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [contents]
    return str(caught.value)


@each_format
def test_the_tests_hold_a_file_of_each_version(name, path):
    found = {FORMATS[name].renumber(shutil.copy(sample, path), 0) for sample in samples(name)}
    assert found == set(range(1, FORMATS[name].version + 1))


@each_format
def test_a_newer_file_is_refused(name, path):
    FORMATS[name].renumber(shutil.copy(samples(name)[-1], path), FORMATS[name].version + 1)
    assert "Upgrade" in refusal(name, path, path.read_bytes())


@pytest.mark.slow
@each_format
def test_a_truncated_file_is_refused(name, path, rng):
    whole = samples(name)[-1].read_bytes()
    if name == "simulations":  # past its first line, it resumes from the records that are whole
        whole = whole[: whole.index(b"\n") + 1]
    size = len(whole.rstrip() if name == "learner" else whole)
    for length in {1, 4, 8, 40, size - 22, size - 1, *rng.integers(1, size, 20)}:
        assert re.search("damaged|cut short|not a NetCDF", refusal(name, path, whole[:length]))


@each_format
def test_a_foreign_file_is_refused(name, path, rng):
    np.save(array := path.with_suffix(".npy"), np.zeros(3))
    np.savez(archive := path.with_suffix(".npz"), header=np.zeros(3), manifest=np.zeros(1))
    foreign = [array.read_bytes(), archive.read_bytes(), b"x,y\n1,2\n", b"[1]", rng.bytes(500)]
    foreign.append((TESTS / "deep/format_1/dropout.safetensors").read_bytes())
    array.unlink(), archive.unlink()
    for contents in foreign:
        refusal(name, path, contents)
    for other in FORMATS.keys() - {name}:
        message = refusal(name, path, samples(other)[-1].read_bytes())
        assert name == "factorisation" or re.search("It begins like|a run with method=", message)


KINDS = {
    "sparse_gibbs": "sparse_regression",
    "cavi": "nodes",
    "inla": "formula_log_concave",
    "pseudo_marginal": "estimator",
    "exchange": "unnormalized",
    "abc": "simulator",
}


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_no_method_passes_over_a_checkpoint(method, path):
    path.write_text("x,y")
    resumes = issubclass(METHODS[method], Sampler | cb.SMC | cb.ABC)
    with pytest.raises(cb.InputError, match="file is not a" if resumes else "takes no checkpoint"):
        cb.fit(SPECIMENS[KINDS.get(method, "likelihood")].build(), method, checkpoint=path)
    assert path.read_text() == "x,y"


def test_a_write_spares_the_scratch_of_a_writer_that_may_be_alive(tmp_path):
    fresh, stale = (tmp_path / f".credibly-00000000-1-0000000{n}.tmp" for n in range(2))
    for folder in (fresh, stale):  # of another machine
        folder.mkdir()
        (folder / "post.nc").touch()
    for entry in (stale / "post.nc", stale, fresh):
        os.utime(entry, (time.time() - 7200,) * 2)
    with atomic.replacing(path := tmp_path / "saved") as outer:
        outer.write_text("outer")
        with atomic.replacing(path) as inner:
            inner.write_text("inner")
    assert path.read_text() == "outer"
    assert set(tmp_path.iterdir()) == {path, fresh}


def test_a_write_spares_a_writer_in_another_container_of_this_host(tmp_path, monkeypatch):
    path = tmp_path / "saved"
    with ExitStack() as writing:
        with monkeypatch.context() as container:
            container.setattr(Path, "readlink", lambda _: Path("pid:[1]"))
            container.setattr(atomic, "_MACHINE", atomic._machine())
            container.setattr(os, "getpid", lambda: 999_999_999)  # no process here has it
            writing.enter_context(atomic.replacing(path)).write_text("theirs")
        with atomic.replacing(path) as ours:
            ours.write_text("ours")
    assert path.read_text() == "theirs"
