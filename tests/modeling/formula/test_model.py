"""The arguments of `from_formula`: families, links and priors."""

import numpy as np
import numpyro.distributions as dist
import pytest

import credibly as cb


def test_printing_shows_every_prior():
    data = {"y": [1, 2, 4, 9], "x": [0, 0, 4, 4], "z": [-1, 1, 1, -1]}
    model = cb.from_formula("y ~ x  +\n z", data, priors={"z": dist.Laplace(0, 2)})
    sd = np.std(data["y"], ddof=1)
    assert str(model).splitlines() == [
        "y ~ x + z",
        "gaussian family, identity link, 4 rows",
        "Priors:",
        f"  Intercept ~ Normal(4, {2.5 * sd:.4g}), with the predictors at their means",
        f"  x         ~ Normal(0, {2.5 * sd / 2:.4g})",
        "  z         ~ Laplace(loc=0, scale=2), as given",
        f"  sigma     ~ Exponential(rate={1 / sd:.4g})",
    ]


def test_a_prior_for_a_term_is_for_each_of_its_coefficients_that_has_none(frame):
    priors = {"colour[red]": "Normal(1, 2)", "colour": "Normal(0, 3)"}
    words = cb.from_formula("y ~ colour * x", frame, priors=priors).specification.priors.words
    assert {name: text for name, text in words.items() if "given" in text} == {
        "colour[green]": "Normal(loc=0, scale=3), as given",
        "colour[red]": "Normal(loc=1, scale=2), as given",
    }


@pytest.fixture
def slope_of(values_of):
    return lambda model: values_of(model, np.zeros(2))[0]["x"]


@pytest.mark.parametrize(
    ("zeros", "ones"),
    [([False], [True]), (["0.0"], ["1"]), (["no", "No ", "N"], ["YES", "y"]), (["F"], ["TRUE"])],
)
def test_spellings_of_two_outcomes(zeros, ones, frame, slope_of):
    spelt = frame.assign(sold=np.where(frame.sold, np.resize(ones, 48), np.resize(zeros, 48)))
    ours, plain = (cb.from_formula("sold ~ x", data, "bernoulli") for data in (spelt, frame))
    assert slope_of(ours) == slope_of(plain) > 0


def test_two_other_labels_are_coded_aloud(frame, slope_of):
    frame["the end"] = np.where(frame.sold, "alive", "dead")
    advice = "I(`the end` == 'alive')"
    with pytest.warns(cb.CrediblyWarning, match="'dead' counts as 1") as caught:
        guessed = cb.from_formula("`the end` ~ x", frame, "bernoulli")
    assert advice in str(caught[0].message)
    assert "'dead' counts as 1 and 'alive' as 0" in str(guessed)
    chosen = cb.from_formula(f"{advice} ~ x", frame, "bernoulli")
    assert slope_of(chosen) == pytest.approx(-slope_of(guessed))
    assert slope_of(chosen) > 0


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([0, 1, 1, -1], "'-1' in row 3"),
        ([1, 2, 1, 2], "'2' in row 1"),
        ([0, 1, 0.5, 1], "'0.5' in row 2"),
        (["yes", "no", "maybe", "no"], "'maybe' in row 2"),
        (["won", "Won", "won", "won"], "'Won' in row 1"),
    ],
)
def test_an_impossible_outcome_is_quoted_with_its_row(cells, message):
    with pytest.raises(cb.InputError, match=f"needs two outcomes.*'y' has {message}"):
        cb.from_formula("y ~ 1", {"y": cells}, "bernoulli")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x", {"family": "bernouli"}, "Did you mean 'bernoulli'"),
        ("y ~ x", {"link": "probit"}, "Choose from 'identity' and 'log'"),
        ("I(-y) ~ x", {"link": "log"}, "needs a positive mean"),
        ("size ~ x", {}, "choose the family bernoulli"),
    ],
)
def test_a_wrong_family_or_link(formula, options, message, frame):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula(formula, frame, **options)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([dist.Normal()], "must be a dict"),
        ({"x": (0, 1)}, "Give a NumPyro distribution"),
        ({"intercept": dist.Normal()}, "Did you mean 'Intercept'"),
        ({"size[smal]": dist.Normal()}, r"Did you mean 'size\[small\]'"),
        ({"x": dist.Poisson(1)}, "continuous distribution of one number"),
        ({"x": dist.Normal(np.zeros(2))}, r"shape \(2,\)"),
        ({"sigma": dist.Normal(1, 1)}, "allows negative values"),
        ({"x": dist.Normal(0, -1, validate_args=False)}, "positive, finite scale"),
        ({"x": dist.Laplace(0, -1, validate_args=False)}, "no finite density"),
    ],
)
def test_a_wrong_prior(priors, message, frame):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula("y ~ x + size", frame, priors=priors)


@pytest.mark.parametrize("prior", [dist.Normal(5, 1e-9), dist.Uniform(5, 5 + 1e-9)])
def test_a_very_tight_prior_pins_its_coefficient_and_the_rest_follow(prior, frame, values_of):
    values, _ = values_of(cb.from_formula("y ~ x", frame, priors={"x": prior}), np.zeros(3))
    assert values["x"] == pytest.approx(5, abs=1e-8)
    rest = frame.y - 5 * frame.x
    assert values["Intercept"] == pytest.approx(rest.mean(), abs=0.5 * rest.sem())
    assert values["sigma"] == pytest.approx(rest.std(), rel=0.1)
