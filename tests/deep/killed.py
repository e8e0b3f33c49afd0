"""Real kills and a real limit on the disk, for test_faults.py. Forks spare each an import."""

import os
import random
import resource
import signal
import sys
import time
import traceback
import warnings
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch import nn
from torch.utils import data as loading

from credibly import deep
from credibly.deep.training.checkpoint import Checkpoint


def forked(work):
    if child := os.fork():
        return child
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def outcome(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def within(size, work, is_fatal):
    """At that size of a file, the system kills the writer, or else refuses as a full disk does."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_fatal else signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    if is_fatal:
        return work()
    with pytest.raises(OSError, match="Cannot write"):
        work()


def check_a_failed_write_leaves_the_file(work, path):
    old = path.read_bytes()
    for is_fatal, code in ((True, -signal.SIGXFSZ), (False, 0)):
        assert outcome(forked(partial(within, len(old) // 2, work, is_fatal))) == code
        assert path.read_bytes() == old
    assert not [*path.parent.glob(".*")]  # the second write has cleared up after both


def kill_at_random(work, moments):
    """After the second write. It waits after the fourth, so it cannot end on a busy machine."""
    (heard, told), write, writes = os.pipe(), Checkpoint.write, count(1)

    def telling(*arguments):
        write(*arguments)
        os.write(told, b".")
        if next(writes) == 4:
            signal.pause()

    with mock.patch.object(Checkpoint, "write", telling):
        child = forked(work)
    os.close(told)
    first, second = (os.read(heard, 1) and time.monotonic() for _ in range(2))
    time.sleep(moments.uniform(0, 2 * (second - first)))
    os.kill(child, signal.SIGKILL)
    assert outcome(child) == -signal.SIGKILL


class Noisy(loading.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + 0.1 * torch.randn(3), y


def check(folder, method, **options):
    net = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))
    x, y = torch.randn(80, 3), torch.randn(80)
    loader = loading.DataLoader(Noisy(x[:60], y[:60]), 20, shuffle=True)
    options |= {"epochs": 32, "validation": (x[60:], y[60:]), "samples": 3}
    fit = partial(deep.fit, net, loader, "gaussian", method, **options)
    truth, path, moments = fit(), folder / method, random.Random(0)
    for _ in range(5):
        kill_at_random(partial(fit, checkpoint=path), moments)
    check_a_failed_write_leaves_the_file(partial(fit, checkpoint=path), path)
    resumed = fit(checkpoint=path)
    assert resumed.verdict == truth.verdict
    assert all(map(torch.equal, resumed.predict(x).interval(0.5), truth.predict(x).interval(0.5)))
    truth.save(saved := folder / "posterior")
    check_a_failed_write_leaves_the_file(partial(resumed.save, saved), saved)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The verdict is")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    check(Path(sys.argv[1]), "dropout", early_stopping=False)
    check(Path(sys.argv[1]), "sghmc", members=2)
    check(Path(sys.argv[1]), "ivon")
