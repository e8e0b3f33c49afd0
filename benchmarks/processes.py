"""Measure in a fresh process, so that compilation counts."""

import json
import subprocess
import sys


def once(module, *arguments, python=sys.executable):
    """The JSON that `python -m module --once ...` prints."""
    command = [python, "-m", module, "--once", *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
