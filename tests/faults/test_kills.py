"""Real processes, killed at seeded moments and in mid-write, or out of room on the disk."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.faults import victim

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The verdict is")]
KILLED = [-signal.SIGKILL, ""]


@pytest.fixture(scope="module")
def suffer():
    with subprocess.Popen(
        [sys.executable, "-B", "-m", victim.__name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=victim.TESTS.parent,
        text=True,
    ) as process:

        def call(*arguments):
            print(json.dumps(arguments, default=os.fspath), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield call


def out_of_room(path):
    return [0, f"OSError: [Errno 27] File too large (what was saved before is intact): '{path}'"]


@pytest.mark.parametrize("method", list(victim.OPTIONS))
def test_a_run_resumes_through_every_fault_to_the_unbroken_result(method, suffer, tmp_path, rng):
    path, whole, rest = tmp_path / "run", [], []
    unbroken = victim.fit(method, None, lambda: whole.append(None))
    for fault, life in (("mid-write", 0.15), ("kill", 0.45), ("full", 0.05)):
        moment = int(len(whole) * rng.uniform(life, life + 0.05))
        ending = suffer("run", method, path, fault, moment, rng.uniform(0.1, 0.9))
        assert ending == (out_of_room(path) if fault == "full" else KILLED)
    resumed = victim.fit(method, path, lambda: rest.append(None))
    assert resumed.to_datatree().equals(unbroken.to_datatree())
    assert (resumed.verdict, resumed.log_evidence) == (unbroken.verdict, unbroken.log_evidence)
    assert 0 < len(rest) < 0.8 * len(whole)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("kind", ["posterior", "factorisation", "learner"])
def test_a_failed_save_leaves_the_old_file_and_no_pile(kind, suffer, tmp_path, rng):
    (value := victim.stored(kind)).save(path := tmp_path / "saved")
    rooms = np.append(rng.integers(size := path.stat().st_size, size=2), size - 1).tolist()
    path.write_bytes(b"old")
    for room in rooms[:2]:
        assert suffer("save", kind, path, "mid-write", room) == KILLED
        assert len(list(tmp_path.iterdir())) == 2, "each clears away what the last one left"
    for room in rooms[1:]:
        assert suffer("save", kind, path, "full", room) == out_of_room(path)
        assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
    value.save(path)
    assert path.stat().st_size == size
