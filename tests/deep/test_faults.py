"""Kills, a full disk, threads, and many fits in one process."""

import gc
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils import data as loading

from credibly import deep


@pytest.mark.slow
def test_kills_and_a_full_disk_lose_nothing(tmp_path):
    script = Path(__file__).with_name("killed.py")
    done = subprocess.run(
        [sys.executable, "-B", script, tmp_path], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr


def test_two_threads_get_what_each_gets_alone(mlp, simulate):
    net = mlp(1, nn.Dropout(0.2))
    x, y = simulate(net, "gaussian", 40)

    def run(method):
        post = deep.fit(net, (x, y), "gaussian", method, epochs=5, samples=3)
        return post.predict(x).total

    methods = ["dropout", "vi", "sgld", "ivon"]
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(run, methods))
    assert all(map(torch.equal, together, map(run, methods)))


def test_reading_a_loader_in_one_thread_leaves_the_draws_of_a_fit_in_another(mlp, simulate):
    net, is_reading, may_end = mlp(1), threading.Event(), threading.Event()
    x, y = simulate(net, "gaussian", 40)
    other = deep.fit(net, (x, y), "gaussian")

    class Slow(loading.Sampler):
        def __iter__(self):
            is_reading.set()
            may_end.wait(0.5)  # in vain, if the fit has to take its turn
            return iter(range(4))

    def run():
        return deep.fit(net, (x, y), "gaussian", "vi", epochs=3, samples=3).predict(x).total

    def let_it_end(layer, args):
        if layer.training and not may_end.is_set():
            may_end.set()
            time.sleep(0.2)

    alone = run()
    net.register_forward_pre_hook(let_it_end)
    with ThreadPoolExecutor(1) as pool:
        loader = loading.DataLoader(loading.TensorDataset(x), sampler=Slow())
        reading = pool.submit(other.predict, loader)
        is_reading.wait()
        assert torch.equal(run(), alone)
    assert len(reading.result().mean) == 4


@pytest.mark.slow
def test_many_fits_leave_nothing_behind(mlp, simulate, fit, tmp_path):
    def alive():
        gc.collect()
        return sum(issubclass(type(one), torch.Tensor | nn.Module) for one in gc.get_objects())

    def fits(rounds):
        for _ in range(rounds):
            for method in ("auto", "dropout", "ensemble", "vi", "ivon"):
                net = mlp(2, nn.Dropout(0.1))
                data, held = (simulate(net, "categorical", 12) for _ in range(2))
                options = {} if method in ("auto", "ensemble") else {"samples": 2}
                post = fit(net, data, "categorical", method, epochs=1, validation=held, **options)
                post.save(tmp_path / "post")
                deep.load(tmp_path / "post", net).predict(held[0])

    fits(1)
    before = alive()
    fits(5)
    assert alive() <= before
