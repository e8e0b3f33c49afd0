"""Priors as text."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import credibly as cb
from credibly.modeling.formula.prior_text import read_prior, spell_prior


@pytest.mark.parametrize(
    ("text", "known"),
    [
        ("Normal(-1, 0.1)", stats.norm(-1, 0.1)),
        (" Normal(scale=2) ", stats.norm(0, 2)),
        ("Gamma(2, 3)", stats.gamma(2, scale=1 / 3)),
        ("StudentT(3, 0, 2.5)", stats.t(3, 0, 2.5)),
        ("TruncatedNormal(1, 2, low=0)", stats.truncnorm(-0.5, np.inf, 1, 2)),
        ("Folded(Normal(1, 2))", stats.foldnorm(0.5, scale=2)),
        ("HalfStudentT(1, 2)", stats.halfcauchy(scale=2)),
    ],
)
def test_a_prior_survives_being_written_and_read(text, known, x64):
    for prior in (read_prior(text), read_prior(spell_prior(read_prior(text)))):
        assert prior.log_prob(0.7) == pytest.approx(known.logpdf(0.7), rel=1e-10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normal(0, 1)", "Did you mean 'Normal'"),
        ("Normal(0, 1", "brackets or commas"),
        ("Normal(mu=0, sigma=1)", "NumPyro's arguments"),
        ("Normal(0, 1, 2)", "Normal takes loc and scale"),
        ("Normal(0, -1, validate_args=0)", "invalid scale"),
        ("Normal(0, 1, sd=2)", "Normal takes loc and scale"),
        ("Normal(loc=0, loc=1)", "given twice"),
        pytest.param("Normal(0, 1)" + " " * 5000 + "* 2", "the limit is 5,000", id="long"),
        ("Normal(0, -1)", "Cannot read the prior"),
        ("3", "no distribution"),
        ("Normal(open('made', 'w'))", "Unknown distribution 'open'"),
        ("Normal(__import__('os').mkdir('made'))", "plain numbers"),
    ],
)
def test_a_wrong_prior_gets_its_fix_and_runs_nothing(text, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cb.InputError, match=message):
        read_prior(text)
    assert list(tmp_path.iterdir()) == []


ARGUMENTS = st.sampled_from(["0", "1", "-2", "1e999", "'a'", "[1, 2]", "low=0", "None", "Normal()"])
NAMES = st.sampled_from(["Normal", "Uniform", "Flat", "LKJ", "Truncated", "Folded", "Gamma"])


@settings(max_examples=120)
@given(NAMES, st.lists(ARGUMENTS, max_size=3))
def test_any_prior_gives_a_model_or_a_clear_error(simulate, name, arguments):
    try:
        priors = {"x": read_prior(f"{name}({', '.join(arguments)})")}
        text = str(cb.from_formula("y ~ x", simulate(), priors=priors))
    except cb.InputError as error:
        text = str(error)
    assert text.endswith(".") or "as given" in text
