"""One fit shared by two real processes. One launch runs every check, as starting is slow."""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("two_ranks.py")


@pytest.mark.slow
def test_two_ranks_under_torchrun(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    with subprocess.Popen(
        [*command, SCRIPT, tmp_path], env=environment, stdout=subprocess.PIPE, text=True
    ) as torchrun:
        try:
            printed, _ = torchrun.communicate(timeout=900)
        finally:
            torchrun.terminate()  # and not kill, so that it stops its workers
    checks = re.findall(r"^def (check_\w+)", SCRIPT.read_text(), re.MULTILINE)
    assert Counter(re.findall(r"passed (\w+)", printed)) == dict.fromkeys(checks, 2)
    assert torchrun.returncode == 0
