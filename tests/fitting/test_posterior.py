"""What a user reads off a posterior."""

import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import plate, sample

from credibly import InputError, Posterior, Verdict, from_numpyro, load, models
from credibly.modeling.protocols import Axes
from credibly.results.result import Result

GOOD = Verdict("good", ("The chains agree.",), 0.0512)


def posterior(**draws):
    return Posterior(Result("nuts", draws), GOOD)


@pytest.fixture
def post(rng):
    draws = {"tau": rng.gamma(3, size=(4, 250)), "a": rng.normal(size=(4, 250, 2))}
    axes = Axes({"a": ["school"]}, {"school": ["north", "south"]})
    statistics = {"diverging": np.zeros((4, 250), bool), "energy": rng.normal(size=(4, 250))}
    return Posterior(Result("nuts", draws, axes, statistics), GOOD)


def test_the_draws_are_a_read_only_mapping(post):
    assert (list(post.draws), "a" in post.draws, post.draws.get("b")) == (["tau", "a"], True, None)
    with pytest.raises(ValueError, match="read-only"):
        post.draws["tau"][0, 0] = 0
    with pytest.raises(KeyError, match="Did you mean 'tau'"):
        post.draws["Tau"]


def test_every_axis_has_a_name_and_labels(post):
    assert post.dims == {"tau": ("chain", "draw"), "a": ("chain", "draw", "school")}
    assert {dim: labels.tolist() for dim, labels in post.coords.items()} == {
        "chain": [0, 1, 2, 3],
        "draw": list(range(250)),
        "school": ["north", "south"],
    }


def test_the_summary_agrees_with_numpy_and_arviz(post):
    from arviz_stats.base import array_stats

    table, draws = post.summary(), post.draws["a"][..., 1]
    assert list(table.index) == ["tau", "a[north]", "a[south]"]
    assert table.loc["a[south]"].to_dict() == pytest.approx(
        {
            "mean": draws.mean(),
            "sd": draws.std(ddof=1),
            "q2.5": np.quantile(draws, 0.025),
            "q97.5": np.quantile(draws, 0.975),
            "ess_bulk": float(array_stats.ess(draws, method="bulk")),
            "ess_tail": float(array_stats.ess(draws, method="tail", prob=(0.05, 0.95))),
            "r_hat": float(array_stats.rhat(draws)),
        },
        rel=1e-3,
    )


def test_a_constant_has_exactly_its_value_and_no_diagnostics():
    post = posterior(c=np.full((2, 50), 0.1))
    row = post.summary().loc["c"]
    assert (row["mean"], row["sd"]) == (0.1, 0)
    assert str(post).splitlines()[3].split() == ["c", "0.1", "0", "0.1", "0.1", "-", "-", "-"]


@pytest.mark.parametrize(
    "draws", [np.ones((1, 1)), np.full((2, 9), np.nan), np.full((2, 9), np.inf), np.eye(2, 9) > 0]
)
def test_degenerate_draws_print_without_a_warning(draws):
    assert str(posterior(x=draws)).splitlines()[3].startswith("x ")


def test_printing_gives_the_table_and_then_the_verdict(post):
    lines = str(post).splitlines()
    assert lines[0] == "Posterior by nuts: 4 chains of 250 draws"
    assert lines[2].split() == list(post.summary().columns)
    assert [line.split()[0] for line in lines[3:6]] == list(post.summary().index)
    assert lines[-2:] == ["Verdict: good (estimated error 0.051 sd)", "- The chains agree."]


@pytest.mark.parametrize(("mean", "sd"), [(0, 1), (1e9, 3), (2e-12, 1e-13), (-4e15, 1e11)])
def test_a_printed_mean_is_as_precise_as_its_sd_warrants(mean, sd, rng):
    draws = rng.normal(mean, sd, (2, 100))
    printed = str(posterior(x=draws)).splitlines()[3].split()[1]
    assert abs(float(printed) - draws.mean()) < 0.03 * sd
    assert len(printed) < 15


def test_a_long_vector_hides_no_scalar_after_it(rng):
    text = str(posterior(long=rng.normal(size=(2, 20, 5000)), last=rng.normal(size=(2, 20))))
    assert "\n...\nlast " in text
    assert "6 of 5,001 rows shown" in text


def test_the_datatree_has_arvizs_layout_and_is_a_copy(post):
    tree = post.to_datatree()
    assert set(tree.children) == {"posterior", "sample_stats"}
    np.testing.assert_array_equal(tree.posterior["a"].sel(school="south"), post.draws["a"][..., 1])
    tree.posterior["tau"].values[:] = -1
    assert post.draws["tau"].min() > 0


def test_arviz_plots_the_datatree(post):
    import arviz_plots
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    arviz_plots.plot_trace(post.to_datatree(), backend="matplotlib")
    drawn = [line.get_ydata() for axes in pyplot.gcf().axes for line in axes.lines]
    pyplot.close("all")
    assert any(np.array_equal(line, post.draws["tau"][3]) for line in drawn)


def test_load_accepts_only_the_model_that_was_fitted(post, tmp_path):
    def program(schools):
        with plate("school", schools):
            sample("a", dist.Normal())
        sample("tau", dist.HalfNormal())

    post.save(path := tmp_path / "post.nc")
    assert str(load(path, from_numpyro(program, 2))) == str(post)
    with pytest.raises(InputError, match=r"'a' is \(2,\) in the file and \(3,\) in the model"):
        load(path, from_numpyro(program, 3))
    with pytest.raises(InputError, match="must come from a constructor"):
        load(path, program)


def test_a_mixture_is_told_how_to_be_judged_without_a_critique(rng):
    model = models.gaussian_mixture(rng.normal(size=(20, 1)), 2)
    post = Posterior(Result("cavi", {"weights": rng.dirichlet([1, 1], (1, 400))}), GOOD, model)
    with pytest.raises(InputError, match="compare log_predictive on held-out rows"):
        post.critique()
