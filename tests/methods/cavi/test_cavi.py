from itertools import product

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import special, stats

import credibly as cb
from credibly.methods.cavi.chains import ConjugateChains
from credibly.methods.cavi.passing import at_priors, draw
from credibly.nodes import Categorical, Dirichlet, Gamma, MultivariateNormal, Normal, Wishart


def hierarchy(rng, rows=40):
    design, group = rng.normal(1, 1, (rows, 2)), np.arange(rows) % 4
    spread = Wishart("spread", 4, inverse_scale=Wishart("scale", 4, inverse_scale=np.eye(2)))
    centre = MultivariateNormal("centre", np.zeros(2), precision=Gamma("ridge", 2, rate=2))
    slopes = MultivariateNormal("slopes", centre + 1, precision=spread, size=4)
    mean = design @ slopes[group] - 2 * Normal("shift", 0, precision=1)
    noise = Gamma("noise", 2, rate=Gamma("rate", 2, rate=1), size=4)[group]
    y = design.sum(axis=1) + rng.normal(size=rows)
    return cb.from_nodes(Normal("y", mean, precision=noise * rng.uniform(1, 2, rows), observed=y))


def regressions(rng, rows=40):
    design = rng.normal(size=(rows, 2))
    y = design[:, 0] * rng.choice([-2, 2], rows) + rng.normal(0, 0.3, rows)
    labels = Categorical("labels", Dirichlet("weights", [1, 1]), size=rows)
    slopes = MultivariateNormal("slopes", np.zeros(2), precision=0.1, size=2)
    mean = design @ slopes[labels] + Normal("intercept", 0, precision=1)
    return cb.from_nodes(Normal("y", mean, precision=Gamma("noise", 1, rate=1), observed=y))


def classes(rng, rows=40):
    labels = Categorical("labels", Dirichlet("weights", [1, 1], size=2)[np.arange(rows) % 2])
    odds, rates = Dirichlet("odds", [1, 1, 1], size=2), Gamma("rates", 2, rate=2, size=2)
    return cb.from_nodes(
        Categorical("kind", odds[labels], observed=rng.integers(3, size=rows)),
        Gamma("time", 3, rate=rates[labels], observed=rng.lognormal(size=rows)),
    )


def heavy_tails(rng, rows=40):
    precisions = Gamma("precisions", 2, rate=2, size=rows)
    mean = MultivariateNormal("mean", np.zeros(2), precision=0.1)
    y = rng.standard_t(4, (rows, 2))
    return cb.from_nodes(MultivariateNormal("y", mean, precision=precisions, observed=y))


def mixture(rng, rows=40):
    return cb.models.gaussian_mixture(rng.normal(size=(rows, 2)) ** 3, 3)


def topics(rng, rows=8):
    return cb.models.topics(rng.poisson(rng.gamma(0.5, 4, (rows, 6))), 2)


MODELS = [hierarchy, regressions, classes, heavy_tails, mixture, topics]
SEEDS = st.integers(0, 10_000)


def fitted(model, **options):
    return cb.fit(model, "cavi", check=False, **options)


@pytest.mark.parametrize("build", MODELS)
@settings(max_examples=3)
@given(SEEDS)
@example(2703)  # a change that is tiny beside the density
def test_each_update_is_the_full_conditional(build, seed):
    """So it gives the change in the joint density, whatever its parameter changes to."""
    graph = build(rng := np.random.default_rng(seed)).graph
    one, other = (graph.statistics(draw(graph, at_priors(graph).naturals, 1, rng)) for _ in "ab")
    shares = rng.dirichlet(np.ones(graph.components), (1, graph.rows)).swapaxes(1, 2)

    def joint(moments):
        return graph.total(moments, (shares * graph.logits(moments)).sum(axis=1), {})

    for name in graph.parameters:
        change = np.vdot(graph.natural(name, one, graph.labelling(shares)), other[name] - one[name])
        before, after = joint(one), joint(one | {name: other[name]})
        rounding = 1e-14 * np.abs(before).max()
        np.testing.assert_allclose(change, after - before, 1e-7, rounding)


@pytest.mark.parametrize("build", MODELS)
@settings(max_examples=3)
@given(SEEDS)
def test_the_bound_never_falls(build, seed):
    posterior = fitted(build(np.random.default_rng(seed)), draws=1, starts=1, seed=seed)
    trace = posterior._result.record["elbo"]
    assert np.diff(trace).min() > -1e-9
    assert posterior.log_evidence == trace[-1]


@pytest.mark.parametrize("batch_size", [None, 7, 30])
def test_one_factor_is_exact_at_any_batch_size(batch_size, rng, assert_moments):
    design, y = rng.normal(1, 1, (60, 3)), rng.normal(size=60)
    slopes = MultivariateNormal("slopes", np.ones(3), precision=8)
    model = cb.from_nodes(Normal("y", design @ slopes, precision=0.5, observed=y))
    posterior = fitted(model, batch_size=batch_size)
    covariance = np.linalg.inv(8 * np.eye(3) + 0.5 * design.T @ design)
    mean = covariance @ (8 + 0.5 * design.T @ y)
    assert_moments(posterior.draws["slopes"], mean, np.diag(covariance) ** 0.5)
    marginal = stats.multivariate_normal(design.sum(axis=1), design @ design.T / 8 + 2 * np.eye(60))
    assert posterior.log_evidence == pytest.approx(marginal.logpdf(y))


def test_a_precision_matrix_is_exact(rng, assert_moments):
    x, precision = rng.normal(size=(12, 2)), Wishart("precision", 3, inverse_scale=2 * np.eye(2))
    posterior = fitted(cb.from_nodes(MultivariateNormal("x", 0, precision=precision, observed=x)))
    truth = stats.wishart(15, np.linalg.inv(2 * np.eye(2) + x.T @ x))
    assert_moments(posterior.draws["precision"], truth.mean(), truth.var() ** 0.5)
    at_identity = stats.norm.logpdf(x).sum() + stats.wishart(3, np.eye(2) / 2).logpdf(np.eye(2))
    assert posterior.log_evidence == pytest.approx(at_identity - truth.logpdf(np.eye(2)))


def small_mixture(y):
    """Its two components have different priors, so that their labels cannot swap."""
    labels = Categorical("labels", Dirichlet("weights", [2, 2]), size=len(y))
    means = Normal("means", [-1, 1], precision=1)
    return cb.from_nodes(Normal("y", means[labels], precision=1, observed=y))


def enumerated(y):
    """The log evidence of `small_mixture`, and the mean and sd of its means."""
    members = np.eye(2)[list(product([0, 1], repeat=len(y)))]
    counts, sums = members.sum(axis=1), y @ members + [-1, 1]
    heights = special.betaln(*(2 + counts.T)) - special.betaln(2, 2) + stats.norm.logpdf(y).sum()
    heights += (sums**2 / (1 + counts) - 1 - np.log(1 + counts)).sum(axis=1) / 2
    shares, centres = special.softmax(heights), sums / (1 + counts)
    mean = shares @ centres
    return (
        special.logsumexp(heights),
        mean,
        (shares @ (centres**2 + 1 / (1 + counts)) - mean**2) ** 0.5,
    )


SMALL = np.array([-2.1, -1.2, -0.3, 0.1, 0.4, 1.1, 1.9, 2.6])


def test_the_bound_of_a_mixture_is_below_its_evidence_and_tight_if_labels_are_sure():
    assert 0.1 < enumerated(SMALL)[0] - fitted(small_mixture(SMALL)).log_evidence < 2
    apart = SMALL + 6 * np.sign(SMALL)
    assert 0 < enumerated(apart)[0] - fitted(small_mixture(apart)).log_evidence < 1e-4


def test_gibbs_chains_draw_from_the_enumerated_posterior(rng, assert_moments):
    model = small_mixture(SMALL)
    chains = ConjugateChains(model, draw(model.graph, at_priors(model.graph)[0], 100, rng), rng)
    chains.run(1, 30, lambda: None)
    assert_moments(chains.run(150, 1, lambda: None)[0]["means"], *enumerated(SMALL)[1:])


def test_gibbs_chains_give_each_copy_of_a_word_its_own_topic(rng, assert_moments):
    """Of the chance that one topic gives a word twice, which no labelling changes."""
    model = cb.models.topics([[3, 1], [0, 2]], 2)
    documents, words = np.eye(2)[[0, 0, 0, 0, 1, 1]], np.eye(2)[[0, 0, 0, 1, 1, 1]]
    members = np.eye(2)[list(product([0, 1], repeat=6))].swapaxes(1, 2)
    of_words, of_documents = 0.1 + members @ words, 0.5 + members @ documents
    heights = special.betaln(*of_words.T).sum(axis=0) + special.gammaln(of_documents).sum((1, 2))
    first, second = (stats.beta.moment(n, *of_words.T) for n in (1, 2))
    mean, square = special.softmax(heights) @ np.transpose([first.prod(0), second.prod(0)])
    chains = ConjugateChains(model, draw(model.graph, at_priors(model.graph)[0], 200, rng), rng)
    chains.run(1, 100, lambda: None)
    drawn = chains.run(200, 1, lambda: None)[0]["topics"][..., 0].prod(axis=2)
    assert_moments(drawn, mean, (square - mean**2) ** 0.5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "build",
    [
        lambda _: small_mixture(SMALL),
        lambda rng: cb.models.gaussian_mixture(rng.normal(size=(12, 2)), 1),
    ],
)
def test_nuts_on_the_density_agrees_with_gibbs_on_the_messages(build, rng):
    model = build(rng)
    by_nuts = cb.fit(model, "nuts", draws=500, check=False)
    chains = ConjugateChains(model, model.recover(by_nuts._result.pooled(100)), rng)
    chains.run(1, 200, lambda: None)
    for name, drawn in chains.run(100, 2, lambda: None)[0].items():
        medians = np.median(by_nuts.draws[name], axis=(0, 1))
        shares = ((drawn < medians) + (drawn == medians) / 2).mean(axis=(0, 1))
        assert np.abs(shares - 0.5).max() < 0.08, name


def test_a_mixture_of_regressions_finds_both_lines_also_by_batches(rng):
    model = regressions(rng, 400)
    whole, by_batches = fitted(model), fitted(model, batch_size=50)
    np.testing.assert_allclose(np.sort(whole.draws["slopes"].mean((0, 1))[:, 0]), [-2, 2], atol=0.1)
    assert 0 < whole.log_evidence - by_batches.log_evidence < 0.1
    assert whole.responsibilities(regressions(rng, 7)).shape == (7, 2)


def test_the_seed_decides_the_draws(rng):
    model = mixture(rng)
    first, again, other = (fitted(model, seed=s, starts=1, draws=5).draws for s in (1, 1, 2))
    np.testing.assert_array_equal(first["covariances"], again["covariances"])
    assert (first["covariances"] != other["covariances"]).all()


@pytest.mark.parametrize("options", [{}, {"batch_size": 10}])
def test_an_ascent_that_is_cut_short_says_so(options, rng):
    with pytest.warns(cb.CrediblyWarning, match="still rising after 2 passes. Raise max_passes"):
        assert fitted(hierarchy(rng), max_passes=2, **options).verdict.level == "bad"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size must be"),
        ({"starts": 10**6}, "starts must be"),
        ({"draws": 10**12}, "the limit is 64 GB"),
        ({"checkpoint": "run"}, "takes no checkpoint"),
        ({"chains": 2}, "Unknown cavi option 'chains'"),
        ({"method": "inla"}, "These can: 'nuts'.*'cavi'"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(small_mixture(SMALL), **options)
