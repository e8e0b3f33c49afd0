"""Models from NumPyro, PyMC and nodes, with their likelihoods raised to a power."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import credibly as cb
from credibly.methods.cavi.chains import ConjugateChains
from credibly.methods.cavi.response import respond
from credibly.methods.cavi.rivals import optimum_near

Y = np.array([0.8, 2.1, 1.4, -0.3, 1.9, 1.1])
SEEN = np.array([True, False, True, True, False, True])
normal = stats.norm.logpdf


def plain(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal()), 1), obs=y)


def test_each_kind_of_numpyro_site_is_in_the_prior_or_the_likelihood(density_of, rng):
    def program():
        mu, sd = numpyro.sample("mu", dist.Normal()), numpyro.sample("sd", dist.LogNormal())
        with numpyro.handlers.scale(scale=3.0), numpyro.handlers.mask(mask=SEEN):
            numpyro.sample("scaled", dist.Normal(mu, sd), obs=Y)
        with numpyro.plate("row", 6):
            numpyro.sample("part", dist.Normal(mu, 2), obs=Y, obs_mask=SEEN)
        numpyro.factor("own", -(mu**4))
        numpyro.handlers.substitute(numpyro.sample, {"fixed": 0.5})("fixed", dist.Normal(mu))

        def step(last, y):
            state = numpyro.sample("state", dist.Normal(last))
            return state, numpyro.sample("series", dist.Normal(state), obs=y)

        scan(step, mu, Y)

    model = cb.from_numpyro(program)
    position = rng.normal(size=model.layout.size)
    mu, log_sd, unseen, states = np.split(position, [1, 2, 8])
    priors = [normal(mu), normal(log_sd), normal(unseen, mu, 2)[~SEEN], normal(0.5, mu)]
    priors.append(normal(states, np.append(mu, states[:-1])))
    priors.append(normal(unseen)[SEEN])  # the spare entries of obs_mask
    likelihoods = [3 * normal(Y, mu, np.exp(log_sd))[SEEN], normal(Y, mu, 2)[SEEN], -(mu**4)]
    likelihoods.append(normal(Y, states))
    prior, likelihood = np.concatenate(priors).sum(), np.concatenate(likelihoods).sum()
    tempered = model.tempered(0.6).tempered(0.5)
    assert density_of(tempered)(position)[0] == pytest.approx(prior + 0.3 * likelihood)
    assert "power 0.3" in str(tempered)
    assert model.power == 1


@pytest.mark.slow
def test_an_update_of_a_numpyro_model_keeps_the_power():
    post = cb.fit(cb.from_numpyro(plain, Y[:2]).tempered(0.3)).update({"y": Y[2:]})
    assert post.draws["mu"].mean() == pytest.approx(0.3 * Y.sum() / 2.8, abs=0.06)
    assert post.draws["mu"].std() == pytest.approx(2.8**-0.5, rel=0.07)


@pytest.mark.slow
def test_pymc_tempers_observations_and_potentials(density_of):
    pm = pytest.importorskip("pymc")
    with pm.Model() as program:
        mu, sd = pm.Normal("mu"), pm.LogNormal("sd")
        pm.Normal("y", mu, sd, observed=Y)
        pm.Potential("own", -(mu**4))
    likelihood = normal(Y, 0.7, np.exp(-0.2)).sum() - 0.7**4
    found = density_of(cb.from_pymc(program).tempered(0.3))([0.7, -0.2])[0]
    assert found == pytest.approx(normal([0.7, -0.2]).sum() + 0.3 * likelihood)


def test_a_model_with_no_likelihood_apart_says_so():
    with pytest.raises(cb.InputError, match="no likelihood apart from its prior"):
        cb.from_density(lambda params: -(params["x"] ** 2), {"x": 0.0}).tempered(0.5)
    with pytest.raises(cb.InputError, match="nothing to temper"):
        cb.from_numpyro(plain, None).tempered(0.5)


@pytest.mark.parametrize("options", [{}, {"batch_size": 3}])
def test_conjugate_nodes_have_the_closed_form(options):
    mu = cb.nodes.Normal("mu", 0.0, precision=1.0)
    model = cb.from_nodes(cb.nodes.Normal("y", mu, precision=1.0, observed=Y)).tempered(0.3)
    post = cb.fit(model, "cavi", **options)
    mean = 0.3 * Y.sum() / 2.8
    evidence = 0.3 * normal(Y, mean).sum() + normal(mean) - normal(0, 0, 2.8**-0.5)
    assert post.log_evidence == pytest.approx(evidence)
    assert post.draws["mu"].std() == pytest.approx(2.8**-0.5, rel=0.05)
    assert post.verdict.level == "good"
    assert "power 0.3" in str(model)


def test_compare_leaves_out_a_row_as_often_as_it_counted(rng):
    y = rng.normal(size=20)
    mu = cb.nodes.Normal("mu", 0.0, precision=1.0)
    model = cb.from_nodes(cb.nodes.Normal("y", mu, precision=1.0, observed=y)).tempered(0.3)
    precision = 1 + 0.3 * 19
    exact = normal(y, 0.3 * (y.sum() - y) / precision, np.sqrt(1 + 1 / precision)).sum()
    found = cb.compare({"tempered": cb.fit(model, "cavi", check=False)})["elpd"].item()
    assert found == pytest.approx(exact, abs=0.15)


def two_components(y):
    means = cb.nodes.Normal("means", np.array([-1.0, 1.0]), precision=0.5)
    labels = cb.nodes.Categorical("labels", np.array([0.3, 0.7]), size=len(y))
    return cb.from_nodes(cb.nodes.Normal("y", means[labels], precision=2.0, observed=y))


@pytest.mark.parametrize("power", [0.3, 1.5, 2.0])
def test_chains_over_labels_are_exact_at_any_power(power, rng, assert_moments, density_of):
    grid = np.stack(np.meshgrid(*[np.linspace(-8, 8, 161)] * 2), axis=-1).reshape(-1, 2)
    rows = special.logsumexp(normal(Y[:, None, None], grid, 0.5**0.5), axis=2, b=[0.3, 0.7])
    heights = power * rows.sum(axis=0) + normal(grid, [-1, 1], 2**0.5).sum(axis=1)
    shares, model = special.softmax(heights), two_components(Y).tempered(power)
    mean = shares @ grid
    starts = {"means": grid[rng.choice(len(grid), 200, p=shares)][..., None]}
    draws = ConjugateChains(model, starts, rng).run(200, 1, lambda: None)[0]["means"]
    assert_moments(draws, mean, np.sqrt(shares @ (grid - mean) ** 2))
    if power < 1:
        assert density_of(model)(grid[13_000])[0] == pytest.approx(heights[13_000])


def test_a_mixture_to_the_power_2_is_its_rows_twice(rng):
    y = rng.normal(rng.choice([-1.0, 1.0], 600, p=[0.3, 0.7]), 0.5**0.5)
    models = two_components(y).tempered(2), two_components(np.tile(y, 2))
    once, twice = (cb.fit(model, "cavi", check=False) for model in models)
    assert once.log_evidence == pytest.approx(twice.log_evidence, abs=0.01)
    optima = (optimum_near(model.graph, model.recover(once._result.pooled(1))) for model in models)
    first, second = (respond(*pair, rng).widenings for pair in zip(models, optima, strict=True))
    assert first == pytest.approx(second, rel=0.01)
    assert once.log_predictive() == pytest.approx(twice.log_predictive()[:600], abs=0.01)


def test_ready_models_score_rows_without_the_power(rng):
    x = 50 * rng.normal(rng.choice([-4.0, 4.0], 200))
    post = cb.fit(cb.models.gaussian_mixture(x, 2).tempered(0.5))
    assert post.verdict.level == "good"
    assert post.draws["means"].std(axis=(0, 1)) == pytest.approx(50 / 50**0.5, rel=0.25)
    truth = special.logsumexp(normal(x[:, None], [-200, 200], 50), axis=1, b=0.5)
    assert post.log_predictive().mean() == pytest.approx(truth.mean(), abs=0.05)


def test_a_file_refuses_a_model_of_another_power(tmp_path):
    model = two_components(Y)
    cb.fit(model.tempered(0.3), "cavi", check=False).save(path := tmp_path / "post.nc")
    cb.load(path).save(path)
    assert cb.load(path, model.tempered(0.1).tempered(3)).method == "cavi"
    with pytest.raises(cb.InputError, match=r"another power or learning rate, 0\.3"):
        cb.load(path, model)


@pytest.mark.parametrize("alpha", [1e-200, 1e200])
def test_powers_that_vanish_or_overflow_together_are_refused(alpha):
    prior, y = {"mu": dist.Normal()}, np.zeros(3)
    for model in (
        cb.from_likelihood(lambda p, d: -((d["y"] - p["mu"]) ** 2), prior, {"y": y}),
        cb.from_state_space(
            lambda p: cb.statespace.LinearGaussian(1, 1, 1, 1, p["mu"], 1), prior, y
        ),
    ):
        once = model.tempered(alpha)
        with pytest.raises(cb.InputError, match="alpha must be a positive number"):
            once.tempered(alpha)
