"""`factorize`, `predict` and `recommend` as a user meets them."""

import os
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import credibly as cb
from credibly.factorization import entry, moments, runs
from credibly.factorization.ids import Ids

SMALL = pd.DataFrame(
    {
        "user": [1, 1, 2, 2, 10, 10, 3],
        "item": [5, 6, 5, 7, 6, 7, 5],
        "rating": [1, 2, 2, 5, 3, 4, 1.5],
    }
)


def quick(table, rank=1, **options):
    return cb.factorize(table, rank, check=False, **options)


def scores(fit, held_out):
    found = fit.predict(held_out)
    gaps = found["mean"] - held_out["rating"]
    return np.sqrt(np.mean(gaps**2)), np.mean(abs(gaps) < 1.645 * found["sd"])


def test_held_out_ratings_are_predicted_and_covered(fit, ratings):
    rmse, coverage = scores(fit, ratings[1])
    assert rmse < 0.6  # the noise alone gives 0.5
    assert abs(coverage - 0.9) < 4 * (0.9 * 0.1 / len(ratings[1])) ** 0.5


def test_a_newcomer_is_as_uncertain_as_its_population(fit, ratings):
    found = fit.predict({"user": [0, "new", 0, "new"], "item": [0, 0, "new", "new"]})
    assert (found["sd"][1:] > found["sd"][0]).all()
    assert found["mean"][3] == pytest.approx(ratings[0]["rating"].mean(), abs=0.5)
    assert found["sd"][3] == pytest.approx(ratings[0]["rating"].std(), rel=0.2)


def test_predictions_keep_the_index(fit, ratings):
    table = ratings[1][:3].set_axis(["c", "a", "a"])
    assert list(fit.predict(table).index) == ["c", "a", "a"]
    assert list(fit.predict(table[:0]).columns) == ["mean", "sd"]


@pytest.mark.parametrize("user", [0, 79, 9, "new"])
def test_recommendations_are_the_best_predictions_among_unrated_items(fit, ratings, user):
    every = pd.DataFrame({"user": user, "item": np.arange(50)})
    ranked = every[["item"]].join(fit.predict(every)).sort_values("mean", ascending=False)
    unrated = ranked[~ranked["item"].isin(ratings[0].query("user == @user")["item"])]
    assert_frame_equal(fit.recommend(user, 5), unrated[:5].reset_index(drop=True))
    assert_frame_equal(fit.recommend(user, 99, include_rated=True), ranked.reset_index(drop=True))


def test_one_who_rated_everything_gets_no_recommendation():
    assert quick(SMALL[SMALL["item"] == 5]).recommend(1).empty


def test_the_repr_gives_the_sizes_the_noise_and_the_verdict(fit):
    text = repr(fit)
    assert f"rank 2 by {fit.method}: 1,800 ratings, 80 users, 50 items" in text
    assert float(text.splitlines()[4].split()[-1]) == pytest.approx(0.5, abs=0.04)
    assert "Verdict: good" in text


@settings(max_examples=6)
@given(st.sampled_from([1e-200, 0.01, 1e200]), st.floats(-1e4, 1e4), st.integers(0, 99))
def test_units_and_the_order_of_rows_do_not_matter(unit, origin, seed):
    table = SMALL.assign(rating=(SMALL["rating"] + origin) * unit).sample(frac=1, random_state=seed)
    found, plain = quick(table).predict(SMALL) / unit, quick(SMALL).predict(SMALL)
    assert_allclose(found - [origin, 0], plain, rtol=1e-6)


def test_ids_may_be_integers_floats_text_or_categories_or_come_from_a_file(tmp_path):
    SMALL.astype(float).to_csv(path := tmp_path / "ratings.csv", index=False)
    forms = [SMALL.astype(kind) for kind in (float, str, "category", object, "Float64")]
    expected = quick(SMALL).predict(SMALL)
    for form in [*forms, SMALL.to_dict("list"), path]:
        fit = quick(form)
        assert_frame_equal(fit.predict(SMALL), expected)
        assert_frame_equal(fit.predict(form), expected)
    assert quick(path).recommend("1")["item"].tolist() == [7]
    assert quick(SMALL.astype(str)).recommend(1)["item"].tolist() == ["7"]


@pytest.mark.parametrize("ids", [["007", "7", "7.10"], [2**62, 2**62 + 1, 2**63 - 1], list("äb字")])
def test_ids_that_differ_stay_apart_and_come_back_as_given(ids):
    fit = quick(SMALL.assign(item=SMALL["item"].map(dict(zip([5, 6, 7], ids, strict=True)))))
    assert sorted(fit.recommend("new")["item"]) == sorted(ids)


@pytest.mark.parametrize("ending", [".", ".00"])
def test_a_whole_id_is_the_same_however_a_float_is_printed(ending):
    printed = SMALL.assign(item=SMALL["item"].astype(str) + ending)
    expected = quick(SMALL).predict(SMALL)
    assert quick(SMALL).predict(printed).equals(expected)
    assert quick(printed).predict(SMALL).equals(expected)
    stored_before = Ids(["7", f"7{ending}"], False)
    assert stored_before.find(pd.Series([f"7{ending}", "7.0", "8"])).tolist() == [1, 0, 2]


def test_ids_that_differ_only_in_case_get_a_warning():
    with pytest.warns(cb.CrediblyWarning, match="'ANN' and 'ann' of 'user' differ only in case"):
        quick(SMALL.assign(user=["ann", "ANN", *"bbccd"]))


def test_rows_that_miss_a_value_are_dropped_with_a_warning():
    extra = pd.DataFrame({"user": [1, None], "item": [7, 7], "rating": [np.nan, 2]})
    with pytest.warns(cb.CrediblyWarning, match="Dropped 2 of 9 rows"):
        fit = quick(pd.concat([SMALL, extra]))
    assert_frame_equal(fit.predict(SMALL), quick(SMALL).predict(SMALL))
    with pytest.raises(cb.InputError, match="missing in row 1 "):
        fit.predict(extra)


def test_each_repeat_of_a_pair_counts():
    repeats = pd.DataFrame({"user": 1, "item": 7, "rating": [2, 4] * 200})
    with pytest.warns(cb.CrediblyWarning, match="399 of 407 rows repeat.* row 1 "):
        fit = quick(pd.concat([SMALL, repeats]))
    assert_allclose(fit.predict(repeats[:1]), [[3, 1]], atol=0.03)


@pytest.mark.parametrize("options", [{}, {"method": "gibbs", "draws": 20}], ids=["cavi", "gibbs"])
def test_users_with_one_rating_each_learn_from_one_another(rng, options):
    items = np.arange(400) % 2
    table = {"user": np.arange(400), "item": items, "rating": rng.normal(4.0 * items)}
    found = quick(table, **options).predict({"user": ["new", "new"], "item": [0, 1]})
    assert_allclose(found, [[0, 1], [4, 1]], atol=0.3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ratings": SMALL.assign(rating=3)}, "Every rating is 3"),
        ({"ratings": SMALL[:0]}, "no rows"),
        ({"ratings": SMALL.rename(columns={"user": "userId"})}, "Did you mean 'userId'"),
        ({"ratings": SMALL.replace({"rating": {5: np.inf}})}, "'inf' in row 3"),
        ({"ratings": SMALL.assign(rating=[*"123456", "4,5"])}, "'4,5' in row 6"),
        ({"ratings": SMALL.assign(rating=pd.Timestamp(0))}, "not a finite number"),
        ({"ratings": np.ones((3, 3))}, "must be a pandas DataFrame"),
        ({"rank": 101}, "rank must be a whole number from 0 to 100"),
        ({"rank": 2.5}, "rank must be"),
        ({"method": "gibs"}, "Did you mean 'gibbs'"),
        ({"seed": -1}, "seed must be"),
        ({"check": "no"}, "check must be"),
        ({"draws": 100}, "applies to method='gibbs'"),
        ({"method": "gibbs", "draws": 2}, "at least 8"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(cb.InputError, match=message):
        cb.factorize(**{"ratings": SMALL, "rank": 1} | arguments)


@pytest.mark.parametrize("arguments", [([1, 2], 3), (None, 3), (1, 0)])
def test_a_bad_request_for_recommendations_is_refused(fits, arguments):
    with pytest.raises(cb.InputError, match="must be"):
        fits["cavi"].recommend(*arguments)


def test_a_rank_too_high_for_so_many_users_is_refused_at_once():
    table = {"user": np.arange(100_000), "item": 0, "rating": np.arange(100_000)}
    with pytest.raises(cb.InputError, match="Rank 100 allows 95,183 users and items"):
        cb.factorize(table, 100)


@pytest.mark.parametrize("options", [{}, {"method": "gibbs", "draws": 8}], ids=["cavi", "gibbs"])
def test_the_seed_fixes_the_result_whatever_the_threads_and_blocks(ratings, monkeypatch, options):
    def run(threads, seed=0):
        monkeypatch.setattr(entry, "cores", lambda: threads)
        return quick(ratings[0], 2, seed=seed, **options).predict(ratings[1])

    in_one_block = run(1)
    assert not run(1, seed=1).equals(in_one_block)
    monkeypatch.setattr(moments, "_BLOCK_NUMBERS", 1)
    monkeypatch.setattr(moments, "_FEWEST_ROWS", 45)
    found = run(1)
    assert found.equals(run(3))
    assert_allclose(found, in_one_block, atol=1e-5)


def test_draws_are_thinned_to_fit_in_memory(monkeypatch):
    monkeypatch.setattr(runs, "_MOST_KEPT_NUMBERS", 4 * 9 * 7 * 2)
    assert len(quick(SMALL, method="gibbs", draws=20)._components) == 4 * 9


def test_the_bar_names_the_stages(capsys):
    quick(SMALL, progress=True)
    assert "Fitting" in capsys.readouterr().err


@pytest.mark.slow
def test_no_array_has_a_row_of_factors_for_each_rating(simulate):
    table, rank = simulate(500, 400, 200_000, rank=1), 20
    tracemalloc.start()
    quick(table, rank)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(table) * rank * 8


@pytest.mark.slow
@pytest.mark.skipif("CREDIBLY_DATA" not in os.environ, reason="CREDIBLY_DATA names no folder")
def test_movielens(rng):
    table = pd.read_csv(Path(os.environ["CREDIBLY_DATA"]) / "movielens" / "ratings.csv.gz")
    is_held_out = rng.random(len(table)) < 0.1
    rmse, coverage = scores(quick(table[~is_held_out], 10), table[is_held_out])
    assert rmse < 0.87
    assert 0.87 < coverage < 0.93


@pytest.mark.parametrize(
    ("table", "to_fit", "to_predict"),
    [
        ({}, "It needs 'user', 'item' and 'rating'", "It needs 'user' and 'item'"),
        (
            {"user": [None], "item": [1], "rating": [2]},
            r"missing, 1 in 'user'\. Fill them in\.$",
            "missing in row 0",
        ),
    ],
)
def test_a_table_with_nothing_to_use_gets_advice_for_ratings(fits, table, to_fit, to_predict):
    with pytest.raises(cb.InputError, match=to_fit):
        cb.factorize(table, 1)
    with pytest.raises(cb.InputError, match=to_predict):
        fits["cavi"].predict(table)
