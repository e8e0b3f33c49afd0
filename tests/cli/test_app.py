"""The command: what it prints, and how it ends."""

import dataclasses
import errno
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import credibly as cb
from credibly.cli.app import app

FIT = ["fit", "data.csv", "y ~ x + colour"]
NAMES = ["Intercept", "x", "colour[red]", "sigma"]


def run(*arguments, **settings):
    return CliRunner(**settings).invoke(app, arguments, catch_exceptions=False)


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    x = rng.normal(size=60)
    frame = pd.DataFrame({"y": rng.normal(1 + 2 * x), "x": x, "colour": ["blue", "red"] * 30})
    frame.to_csv("data.csv", index=False)
    return frame


def test_too_little_memory_gets_a_line(monkeypatch):
    monkeypatch.setattr(cb, "from_formula", lambda *_, **__: np.empty(2**58))
    result = run(*FIT)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: The machine ran out of memory.")


def test_advice_to_refine_is_put_in_the_words_of_the_command():
    assert run(*FIT, "--method", "map").stdout.endswith("without --method, or with nuts.\n")


def test_a_fit_prints_the_model_the_table_and_the_verdict():
    result = run(*FIT, "--strict")
    assert (result.exit_code, result.stderr) == (0, "")
    parts = ("Priors:", "\ncolour[red] ", "Verdict: good", "Critique: nothing found")
    places = [result.stdout.index(part) for part in parts]
    assert places == sorted(places)


def test_the_json_is_the_summary_of_the_saved_posterior():
    result = run(*FIT, "--json", "--out", "post.nc", "--chains", "3", "--draws", "600")
    assert result.exit_code == 0
    document, saved = strict_json(result.stdout), cb.load("post.nc")
    assert document == {
        "method": "nuts",
        "verdict": {
            "level": "good",
            "reasons": list(saved.verdict.reasons),
            "error": saved.verdict.error,
        },
        "critique": [],
        "parameters": saved.summary().to_dict("index"),
    }
    assert list(document["parameters"]) == NAMES
    slope = document["parameters"]["x"]
    assert list(slope) == ["mean", "sd", "q2.5", "q97.5", "ess_bulk", "ess_tail", "r_hat"]
    assert abs(slope["mean"] - 2) < 3 * slope["sd"] < 0.6
    assert saved.draws["x"].shape == (3, 600)


def test_a_prior_that_fights_the_data_is_applied_and_criticised():
    result = run(*FIT, "--prior", "x = Normal(0, 0.1)", "--prior", "sigma=HalfNormal(5)", "--json")
    document = strict_json(result.stdout)
    assert document["parameters"]["x"]["mean"] < 0.5
    assert "The result for x is sensitive to the prior" in " ".join(document["critique"])


def test_the_seed_decides_the_output():
    first, again, other = (run(*FIT, "--draws", "50", "--seed", seed).stdout for seed in "112")
    assert first == again != other


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--strict"], 3)])
def test_a_poor_verdict_fails_only_under_strict(flags, code):
    result = run(*FIT, "--draws", "1", "--json", *flags)
    document = strict_json(result.stdout)
    assert (result.exit_code, result.stderr) == (code, "")
    assert document["verdict"]["level"] != "good"
    assert document["parameters"]["x"]["r_hat"] is None


def test_warnings_stay_out_of_the_json(data):
    data.loc[4, "x"] = np.nan
    data.to_csv("data.csv", index=False)
    result = run(*FIT, "--json", "--draws", "20")
    assert list(strict_json(result.stdout)["parameters"]) == NAMES
    assert result.stderr == (
        "Warning: Dropped 1 of 60 rows for missing values: 1 in 'x'. "
        "The first is row 6 of data.csv.\n"
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", "y ~ x"], "Cannot read absent.csv"),
        (["fit", "data.csv", "y ~ color"], "Did you mean 'colour'"),
        (["fit", "data.csv", "y ~"], "needs a response"),
        (["fit", "y ~ x", "data.csv"], "The file comes first"),
        (["fit", "data.csv"], "Missing argument"),
        ([*FIT, "--family", "gausian"], "Did you mean 'gaussian'"),
        ([*FIT, "--family", "bernoulli"], "needs two outcomes"),
        ([*FIT, "--method", "nutz"], "Did you mean 'nuts'"),
        ([*FIT, "--link", "logit"], "Choose from 'identity' and 'log'"),
        ([*FIT, "--prior", "Normal(0, 1)"], "Cannot read --prior"),
        ([*FIT, "--prior", "x=Norml(0, 1)"], "Did you mean 'Normal'"),
        ([*FIT, "--prior", "xx=Normal(0, 1)"], "Did you mean 'x'"),
        ([*FIT, "--prior", "x=Normal(0, 1)", "--prior", "x=Cauchy(0, 1)"], "two priors"),
        ([*FIT, "--report", "data.csv"], "would overwrite the data"),
        ([*FIT, "--out", "a", "--report", "a"], "would overwrite the file of --out"),
        ([*FIT, "--chains", "0"], "--chains"),
        ([*FIT, "--draws", "many"], "--draws"),
        ([*FIT, "--seed", "-1"], "seed"),
        ([*FIT, "--out", "absent/post.nc"], "does not exist"),
        ([*FIT, "--out", "."], "is a folder"),
        ([*FIT, "--out", "n" * 300], "Cannot write"),
        ([*FIT, "--out", "./data.csv"], "would overwrite the data"),
    ],
)
def test_bad_input_exits_with_2_and_a_plain_message(arguments, message):
    result = run(*arguments, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "Error: " in result.stderr
    assert message in result.stderr


def test_a_full_disk_does_not_cost_the_summary(monkeypatch):
    def save(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cb.Posterior, "save", save)
    result = run(*FIT, "--draws", "20", "--out", "post.nc")
    assert result.exit_code == 2
    assert "Cannot write post.nc: No space left" in result.stderr
    assert "Verdict:" in result.stdout


def test_ctrl_c_before_any_draw(monkeypatch):
    def fit(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(cb, "fit", fit)
    result = run(*FIT)
    assert (result.exit_code, result.stdout) == (130, "")
    assert result.stderr == "Interrupted before there was a result.\n"


def test_ctrl_c_while_sampling_keeps_the_draws(monkeypatch):
    whole_fit = cb.fit

    def fit(*arguments, **options):
        posterior = whole_fit(*arguments, **options)
        record = {**posterior._result.record, "interrupted": True}
        result = dataclasses.replace(posterior._result, record=record)
        return cb.Posterior(result, posterior.verdict)

    monkeypatch.setattr(cb, "fit", fit)
    result = run(*FIT, "--draws", "20", "--out", "post.nc", "--strict")
    assert result.exit_code == 130
    assert "Verdict:" in result.stdout
    assert cb.load("post.nc").draws["x"].shape == (4, 20)


def test_a_terminal_that_lacks_a_letter_still_gets_the_result(data):
    data.replace("red", "röd").to_csv("data.csv", index=False)
    result = run(*FIT, "--draws", "20", charset="ascii")
    assert result.exit_code == 0
    assert "colour[r\\xf6d]" in result.stdout


def test_version():
    assert run("--version").stdout == f"credibly {cb.__version__}\n"


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from credibly.cli.app import app\n"
        "app(['fit', '--help'], standalone_mode=False)\n"
        "print('loaded:', *{'jax', 'numpy', 'pandas'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "--strict" in done.stdout
    assert done.stdout.splitlines()[-1] == "loaded:"


def test_the_election_example_agrees_with_maximum_likelihood(monkeypatch):
    from statsmodels.discrete.discrete_model import Logit

    monkeypatch.setattr(sys, "argv", ["election_data.py", "build/anes96.csv"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "election_data.py"))
    formula = "vote ~ PID + selfLR + age + educ + income"
    result = run("fit", "build/anes96.csv", formula, "--family", "bernoulli", "--json", "--strict")
    assert result.exit_code == 0
    ours = pd.DataFrame(strict_json(result.stdout)["parameters"]).T
    theirs = Logit.from_formula(formula, pd.read_csv("build/anes96.csv")).fit(disp=False)
    # With 944 rows, the posterior's skew and its priors move a mean by under 0.2 sd.
    assert ((ours["mean"] - theirs.params).abs() < 0.35 * theirs.bse).all()
    np.testing.assert_allclose(ours["sd"], theirs.bse, rtol=0.15)
