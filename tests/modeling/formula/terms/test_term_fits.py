"""Terms in other families, in batches of rows, in updates, and on real data."""

import os
from pathlib import Path

import jax
import numpy as np
import pytest

import credibly as cb
from credibly.modeling.appending import appended
from credibly.modeling.protocols import total

FOLDER = os.environ.get("CREDIBLY_DATA")


@pytest.fixture
def run(compile_quickly):
    def call(function, position):
        with jax.enable_x64():
            return jax.device_get(compile_quickly(function, position)(position))

    return call


def log_likelihood(model, values):
    draws = {name: np.asarray(value)[None] for name, value in values.items()}
    return model.log_likelihood(draws, np.arange(len(model.observations().values))).sum()


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("I(count % 3)", "ordinal")])
def test_merged_rows_and_batches_have_the_likelihood_of_all(response, family, rows, run, rng):
    repeated = rows.iloc[[*range(30), *range(20)]]
    model = cb.from_formula(f"{response} ~ x + gp(z, k=7) + rw1(t)", repeated, family)

    def three_ways(position):
        terms, values = model.evaluate(position)
        batch = model.evaluate_batch(position, model.columns()).sum()
        return terms[-1].log_density, batch, values

    whole, batch, values = run(three_ways, rng.normal(size=model.layout.size))
    assert model.row_count < 50 or family == "gaussian"
    assert [whole, batch] == pytest.approx([log_likelihood(model, values)] * 2)


def test_rows_at_known_times_extend_the_density(rows, graphs, run, rng):
    formula = "count ~ rw1(t) + icar(r, map) + gp(z, k=7)"
    model = cb.from_formula(formula, rows.head(20), "poisson", graphs=graphs)
    before, after, _ = appended(model, rows.tail(10).assign(r=4))

    def gain(position):
        terms, values = after.evaluate(position)
        return total(terms) - total(before.evaluate(position).terms), values

    found, values = run(gain, rng.normal(size=model.layout.size))
    assert found == pytest.approx(log_likelihood(after, values) - log_likelihood(model, values))


def test_a_new_time_gives_the_model_of_all_rows(rows):
    model = cb.from_formula("y ~ rw2(t)", rows[rows.t < 9], priors={"sigma": "HalfNormal(1)"})
    before, after, _ = appended(model, rows[rows.t >= 9])
    assert before is None
    assert str(after) == str(cb.from_formula("y ~ rw2(t)", rows, priors={"sigma": "HalfNormal(1)"}))


def test_data_without_noise_are_refused_only_if_float64_cannot_hold_the_fit():
    smooth = {"t": range(64), "y": np.sin(np.arange(64) / 9)}
    for priors in ({}, {"ar1(t)_sigma": "Flat(0)"}):
        field = cb.from_formula("y ~ ar1(t)", smooth, priors=priors).latent_field()
        assert 1e-5 < field.given(np.zeros(3)).values["sigma"] < 0.1
    with pytest.raises(cb.InputError, match="exactly"):
        cb.fit(cb.from_formula("y ~ gp(t)", smooth))


def assert_sampled_well(model):
    post = cb.fit(model, "nuts")
    assert post.verdict.level == "good"
    assert not post.to_datatree()["sample_stats"]["diverging"].any()


@pytest.mark.slow
def test_a_walk_that_could_stand_in_for_the_noise_has_no_funnel(rng):
    walk = {"t": range(60), "y": 1e4 + 50 * np.cumsum(rng.normal(size=60))}
    assert_sampled_well(cb.from_formula("y ~ rw1(t)", walk))


@pytest.mark.slow
@pytest.mark.skipif(not FOLDER, reason="CREDIBLY_DATA names no folder")
@pytest.mark.parametrize(
    ("name", "formula", "family"),
    [
        ("scotland", "Counts ~ X + offset(log(E)) + bym2(Region, graph)", "poisson"),
        ("tokyo", "p(y, n) ~ rw2(time, cyclic=True)", "binomial"),
    ],
    ids=["scotland", "tokyo"],
)
def test_the_classic_examples_are_good_and_never_diverge(name, formula, family):
    folder = Path(FOLDER) / "inla"
    graphs = {"graph": folder / "scotland_edges.csv"}
    assert_sampled_well(cb.from_formula(formula, folder / f"{name}.csv", family, graphs=graphs))
