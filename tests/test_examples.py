"""The scripts in `examples` that no other test runs."""

import os
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.slow


def test_the_epidemic_s_intervals_hold_the_values_that_made_its_data(capsys):
    runpy.run_path(str(EXAMPLES / "epidemic.py"), run_name="__main__")
    rows = {
        words[0]: words[1:]
        for words in map(str.split, capsys.readouterr().out.splitlines())
        if words
    }
    for name, truth in (("reproduction", 2.5), ("days_ill", 5.0)):
        mean, sd, low, high = map(float, rows[name])
        assert low < truth < high
        assert sd < mean / 3  # each prior's is over 0.4 of its mean


@pytest.mark.skipif(not os.environ.get("CREDIBLY_DATA"), reason="CREDIBLY_DATA names no folder")
def test_the_marriages_of_florence_get_a_good_verdict(monkeypatch, capsys):
    ties = Path(os.environ["CREDIBLY_DATA"]) / "florentine" / "marriage.csv"
    monkeypatch.setattr("sys.argv", ["florentine.py", str(ties)])
    runpy.run_path(str(EXAMPLES / "florentine.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "Verdict: good" in printed
    assert "A shared in-law" in printed
