"""The scripts in the manual's page on clusters run, each as two processes on the loopback."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import credibly as cb

PAGE = Path(__file__).parents[1] / "docs" / "clusters.md"
SCRIPT = re.compile(r'^```py title="(.+?)"\n(.*?)^```$', re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.slow


@pytest.fixture
def start(tmp_path):
    """Runs Python with the same arguments once for each set of further variables, all at once."""
    for name, text in SCRIPT.findall(PAGE.read_text(encoding="utf-8")):
        (tmp_path / name).write_text(text, encoding="utf-8")

    def start(arguments, *variables):
        command = [sys.executable, *arguments]
        running = [subprocess.Popen(command, cwd=tmp_path, env=os.environ | v) for v in variables]
        try:
            assert [process.wait(600) for process in running] == [0] * len(running)
        finally:
            for process in running:
                process.kill()

    return start


def test_jax_joins_by_the_variables_that_slurm_sets(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_NTASKS": "2"}
    job |= {"JAX_COORDINATOR_PORT": str(port), "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}"}
    start(["shard.py"], *(job | {"SLURM_PROCID": n, "SLURM_LOCALID": n} for n in "01"))
    post = cb.load(tmp_path / "post.nc")
    assert post.verdict.level == "good"
    assert post.draws["mean"].std() == pytest.approx(2000**-0.5, rel=0.05)  # 4.5 standard errors


def test_torchrun_trains(start, tmp_path):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    launch += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    start([*launch, "train.py"], {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]})
    assert {"post.safetensors", "run.safetensors"} <= {path.name for path in tmp_path.iterdir()}


def test_dask_simulates(start, tmp_path):
    start(["simulate.py"], {})
    rates = cb.load(tmp_path / "post.nc").draws["rate"]
    assert rates.mean() == pytest.approx(121 / 30, abs=0.25 * 11 / 30)  # of Gamma(121, 30)
