import numpy as np
import pytest

import credibly as cb
from credibly.methods.cavi import method
from credibly.methods.cavi.chains import ConjugateChains
from credibly.methods.cavi.labels import matching, relabelled
from credibly.methods.cavi.passing import at_priors, updated
from credibly.nodes import Categorical, Dirichlet, Gamma, MultivariateNormal, Normal
from credibly.trust import conjugate

pytestmark = pytest.mark.filterwarnings("ignore:The verdict is")


def collinear(rows, correlation):
    """Two separate slopes, whose factors have the sd of the conditional and not the marginal."""
    design = np.linalg.qr(np.random.default_rng(0).normal(size=(rows, 2)))[0]
    design = 10 * design @ np.linalg.cholesky([[1, correlation], [correlation, 1]]).T
    a, b = (Normal(name, 0, precision=1e-6) for name in "ab")
    mean = design[:, 0] * a + design[:, 1] * b
    return cb.from_nodes(Normal("y", mean, precision=1, observed=design @ [1, 2]))


@pytest.mark.parametrize(("rows", "source"), [(200, "linear response"), (20, "Gibbs chains")])
@pytest.mark.parametrize(("correlation", "level"), [(0.3, "good"), (0.85, "bad")])
def test_either_check_measures_a_known_error(rows, source, correlation, level):
    verdict = cb.fit(collinear(rows, correlation), "cavi").verdict
    assert verdict.level == level
    assert source in str(verdict)
    tolerance = 0.02 if rows > 20 else 0.15
    assert verdict.error == pytest.approx(-np.log(1 - correlation**2) / 2, abs=tolerance)


def test_linear_response_sees_an_ascent_that_stopped_early(monkeypatch):
    monkeypatch.setattr(method, "ascend", lambda f, x, *_: method.Ascent(f(x), [0.0], 1, True))
    assert "bad: The mean of" in str(cb.fit(collinear(200, 0.3), "cavi").verdict)


def test_linear_response_does_not_vouch_for_few_draws():
    assert "Gibbs chains" in str(cb.fit(collinear(200, 0.0), "cavi", draws=50).verdict)


def two_clusters(rows, gap, rng):
    y = rng.normal(size=rows) + gap * (np.arange(rows) % 2)
    labels = Categorical("labels", [0.5, 0.5], size=rows)
    means = Normal("means", 0, precision=0.01, size=2)
    return y, cb.from_nodes(Normal("y", means[labels], precision=1, observed=y))


def test_the_error_from_overlap_is_that_by_quadrature(rng):
    y, model = two_clusters(1000, 1.2, rng)
    posterior = cb.fit(model, "cavi")
    drawn = np.sort(posterior.draws["means"][0])
    low, high = (np.linspace(-8, 8, 41) * x.std() + x.mean() for x in drawn.T)
    first, second = (np.exp(-((y - grid[:, None]) ** 2) / 2) for grid in (low, high))
    heights = np.log(first[:, None] + second).sum(axis=2)
    shares = np.exp(heights - heights.max()) / np.exp(heights - heights.max()).sum()
    sds = [np.cov(x, aweights=shares.sum(1 - n), ddof=0) ** 0.5 for n, x in enumerate((low, high))]
    assert posterior.verdict.error == pytest.approx(np.log(sds / drawn.std(0)).max(), abs=0.04)
    assert posterior.verdict.level != "good"
    assert "too narrow wherever components overlap" in str(posterior.verdict)
    assert "one labelling is judged" in str(posterior.verdict)


def test_a_poor_optimum_is_found_out_and_left(rng, monkeypatch):
    sizes = [200, 200, 60]
    model = cb.models.gaussian_mixture(rng.normal(np.repeat([0, 40, 60], sizes)), 2)
    best, usual = cb.fit(model, check=False), method.best_start

    def poor_start(graph, starts, *rest):
        shares = np.eye(2)[np.repeat([0, 0, 1], sizes)].T[None]
        poor = updated(graph, at_priors(graph), shares, graph.order).naturals
        return usual(graph, starts, *rest) if starts else poor

    monkeypatch.setattr(method, "best_start", poor_start)
    assert "bad: Other starts found a better optimum" in str(cb.fit(model, "cavi").verdict)
    repaired = cb.fit(model)
    assert repaired.route == ("cavi", "cavi from more starts")
    assert repaired.log_evidence == pytest.approx(best.log_evidence)


def test_two_equal_optima_are_doubtful(rng):
    """Three components for four clusters: either pair can share one."""
    half = rng.normal(np.repeat([70, 130], 100))
    y = np.concatenate([half, -half])
    labels = Categorical("labels", Dirichlet("weights", [1, 1, 1]), size=len(y))
    means = Normal("means", 0, precision=1e-5, size=3)
    model = cb.from_nodes(Normal("y", means[labels], precision=0.05, observed=y))
    assert "doubtful: Other starts found another way" in str(cb.fit(model, "cavi").verdict)


def test_swapped_labels_are_put_back(rng):
    graph = cb.models.gaussian_mixture(rng.normal(size=30), 3).graph
    pivot, order = np.eye(3)[np.arange(30) % 3].T, [2, 0, 1]
    means, weights = rng.normal(size=(1, 3, 1)), np.array([[[0.2, 0.3, 0.5]]])
    swapped = {"means": means[:, order], "weights": weights[..., order]}
    found = relabelled(graph, swapped, matching(graph, pivot[None, order], pivot))
    np.testing.assert_array_equal(found["means"], means)
    np.testing.assert_array_equal(found["weights"], weights)


def test_auto_and_refine_go_on_to_gibbs_sampling(assert_moments, tmp_path):
    model = collinear(200, 0.8)
    cb.fit(model, "cavi").save(tmp_path / "rough.nc")
    for posterior in (cb.fit(model), cb.load(tmp_path / "rough.nc", model).refine()):
        assert (posterior.route, posterior.verdict.level) == (("cavi", "gibbs"), "good")
        assert_moments(posterior.draws["b"], 2, 0.1 / 0.6)


def test_a_spent_budget_still_gives_the_ascent():
    posterior = cb.fit(collinear(200, 0.8), budget=1e-9)
    assert (posterior.method, posterior.verdict.level) == ("cavi", "doubtful")


def test_data_too_large_for_chains_are_doubtful(monkeypatch):
    monkeypatch.setattr(conjugate, "_MOST_HELD", 100)
    assert "doubtful: The data are too large" in str(cb.fit(collinear(20, 0), "cavi").verdict)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "columns", "gap", "share"),
    [
        (60, 3, 9.0, 0.5),
        (200, 1, 5.0, 0.5),
        (200, 1, 4.0, 0.5),
        (1000, 2, 4.0, 0.5),
        (1000, 2, 3.0, 0.5),
        (2000, 2, 4.8, 0.06),
        (1500, 5, 5.0, 0.3),
    ],
)
def test_the_verdict_on_a_mixture_agrees_with_long_chains(rows, columns, gap, share, rng):
    x = rng.normal(size=(rows, columns))
    x[rng.uniform(size=rows) < share, 0] += gap
    posterior = cb.fit(model := cb.models.gaussian_mixture(x, 2), "cavi")
    chains = ConjugateChains(model, model.recover(posterior._result.pooled(16)), rng)
    chains.run(1, 50, lambda: None)
    errors = []
    for name, exact in chains.run(300, 1, lambda: None)[0].items():
        drawn, sd = posterior.draws[name], exact.std(axis=(0, 1))
        errors += [(drawn.mean((0, 1)) - exact.mean((0, 1))) / sd, np.log(drawn.std((0, 1)) / sd)]
    error = max(np.abs(x).max() for x in errors)
    assert error < 0.3 if posterior.verdict.level == "good" else error > 0.1


@pytest.mark.parametrize(("centres", "is_alike"), [([0, 0], True), ([0, 0.1], False)])
def test_equal_priors_let_labels_swap_however_they_are_written(centres, is_alike, rng):
    y = rng.normal(size=400) + np.repeat([-4, 4], 200)
    labels = Categorical("z", Dirichlet("w", [1, 1]), size=400)
    mean = Normal("mu", centres, precision=0.01)[labels]
    model = cb.from_nodes(Normal("y", mean, precision=1, observed=y))
    assert model.graph.is_exchangeable == is_alike
    if is_alike:
        assert cb.fit(model, "cavi").verdict.level == "good"


@pytest.mark.parametrize("kind", ["slope", "offset", "column"])
def test_noise_that_rounding_would_hide_is_refused_and_any_other_is_found(kind, rng):
    x, noise = rng.normal(size=(2, 400))

    def fit(size):
        design = np.column_stack([np.ones(400), x + (size / 10 if kind == "column" else 0)])
        mean = design @ MultivariateNormal("beta", np.zeros(2), precision=1e-22)
        mean += size * x if kind == "offset" else 0
        y = noise + x * (1 if kind == "column" else size)
        precision = Gamma("tau", 1, rate=1)
        return cb.fit(cb.from_nodes(Normal("y", mean, precision=precision, observed=y)))

    assert fit(1e6).draws["tau"].mean() == pytest.approx(1 / noise.var(), rel=0.015)
    with pytest.raises(cb.InputError, match="rounding hides the noise"):
        fit(5e7)
