"""Discrete sites against enumeration, and blocks against closed forms."""

import warnings
from itertools import product

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import special, stats

import credibly as cb


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def test_a_mixture_matches_quadrature(rng, assert_moments):
    y = np.concatenate([rng.normal(0, 1, 40), rng.normal(2.5, 1, 20)])

    def model(y):
        share = numpyro.sample("share", dist.Beta(2, 2))
        with numpyro.plate("row", len(y)):
            label = numpyro.sample("label", dist.Categorical(jnp.stack([1 - share, share])))
            numpyro.sample("y", dist.Normal(jnp.array([0, 2.5])[label], 1), obs=y)

    grid = np.linspace(0.001, 0.999, 999)[:, None]
    parts = (1 - grid) * stats.norm.pdf(y), grid * stats.norm.pdf(y, 2.5)
    log_weights = np.log(sum(parts)).sum(axis=1) + stats.beta.logpdf(grid[:, 0], 2, 2)
    chances = moments(parts[1] / sum(parts), log_weights)[0]

    posterior = cb.fit(cb.from_numpyro(model, y))
    assert (posterior.method, posterior.verdict.level) == ("gibbs", "good")
    assert posterior.draws["label"].dtype.kind == "i"
    assert_moments(posterior.draws["share"], *moments(grid[:, 0], log_weights))
    chances = chances[unsure := np.abs(chances - 0.5) < 0.4]
    assert_moments(posterior.draws["label"][..., unsure], chances, np.sqrt(chances * (1 - chances)))
    assert posterior.to_datatree()["sample_stats"]["n_steps"].mean() < len(y) / 2
    assert posterior.predict().shape[2:] == y.shape


@pytest.mark.parametrize(
    ("length", "method"),
    [(40, "gibbs"), (40, "metropolis"), pytest.param(400, "gibbs", marks=pytest.mark.slow)],
)
def test_a_change_point_matches_enumeration(rng, assert_moments, length, method):
    counts = rng.poisson(np.where(np.arange(length) < 0.4 * length, 4, 1.5))

    def model(counts):
        change = numpyro.sample("change", dist.DiscreteUniform(1, length - 1))
        rates = numpyro.sample("rates", dist.Gamma(2, 1).expand([2]))
        rate = jnp.where(jnp.arange(length) < change, rates[0], rates[1])
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)

    changes = np.arange(1, length)
    before = counts.cumsum()[:-1]
    sides = (before, changes), (counts.sum() - before, length - changes)
    log_weights = sum(special.gammaln(2 + s) - (2 + s) * np.log(1 + n) for s, n in sides)
    posterior = cb.fit(cb.from_numpyro(model, counts), method)
    assert posterior.verdict.level == "good"
    assert_moments(posterior.draws["change"], *moments(changes, log_weights))


def test_spike_and_slab_matches_enumeration(rng, assert_moments):
    x = rng.normal(size=(60, 4))
    x[:, 1] += x[:, 0]
    y = x @ [0.3, 0.15, 0.3, 0] + rng.normal(size=60)

    def model(x, y):
        included = numpyro.sample("included", dist.Bernoulli(0.4).expand([4]).to_event())
        slab = numpyro.sample("slab", dist.Normal(0, 1).expand([4]))
        numpyro.sample("y", dist.Normal(x @ (included * slab), 1), obs=y)

    subsets = np.array(list(product([0, 1], repeat=4)))
    log_weights = [
        stats.multivariate_normal.logpdf(y, cov=np.eye(60) + (x * s) @ x.T)
        + stats.bernoulli.logpmf(s, 0.4).sum()
        for s in subsets
    ]
    posterior = cb.fit(cb.from_numpyro(model, x, y), "gibbs")
    assert posterior.verdict.level == "good"
    assert_moments(posterior.draws["included"], *moments(subsets, log_weights))


@pytest.mark.slow
def test_states_in_a_scan_match_enumeration(assert_moments):
    y, stay = np.array([0.1, 0.9, 0.4, 1.3, 0.2]), np.array([[0.8, 0.2], [0.3, 0.7]])

    def model(y):
        def step(state, value):
            state = numpyro.sample("state", dist.Categorical(jnp.asarray(stay)[state]))
            numpyro.sample("y", dist.Normal(state, 0.7), obs=value)
            return state, None

        scan(step, jnp.int64(0), y)

    paths = np.array(list(product([0, 1], repeat=5)))
    moves = np.log(stay[np.pad(paths, ((0, 0), (1, 0)))[:, :-1], paths])
    log_weights = (moves + stats.norm.logpdf(y, paths, 0.7)).sum(axis=1)
    assert_moments(cb.fit(cb.from_numpyro(model, y)).draws["state"], *moments(paths, log_weights))


@pytest.mark.slow
def test_a_count_whose_limit_is_a_parameter(assert_moments):
    def model():
        eggs = numpyro.sample("eggs", dist.Poisson(6.0))
        numpyro.sample("hatched", dist.Binomial(eggs, 0.5))

    assert_moments(cb.fit(cb.from_numpyro(model)).draws["hatched"], 3, 3**0.5)


Y = np.array([1.2, -0.4, 2.9, 0.3, 1.7, 0.8, 2.2, -1.1, 1.4, 0.6])


def conjugate(y):
    precision = numpyro.sample("precision", dist.Gamma(3, 2))
    mu = numpyro.sample("mu", dist.Normal(0, precision**-0.5))
    numpyro.sample("y", dist.Normal(mu, precision**-0.5), obs=y)


def draw_mu(params, rng):
    return rng.normal(Y.sum() / 11, (11 * params["precision"]) ** -0.5)


def draw_precision(params, rng):
    squares = params["mu"] ** 2 + np.sum((Y - params["mu"]) ** 2)
    return rng.gamma(3 + 11 / 2, 1 / (2 + squares / 2))


def draw_both(params, rng):
    precision = draw_precision(params, rng)
    return {"precision": precision, "mu": draw_mu({"precision": precision}, rng)}


@pytest.mark.parametrize(
    "blocks",
    [
        {"mu": draw_mu, "precision": draw_precision},
        {"precision": draw_precision},
        pytest.param({("mu", "precision"): draw_both}, marks=pytest.mark.slow),
        pytest.param({"mu": "metropolis", "precision": cb.HMC(steps=3)}, marks=pytest.mark.slow),
    ],
)
def test_blocks_match_the_normal_gamma(blocks, assert_moments, tmp_path):
    shape, rate = 3 + 5, 2 + (Y @ Y - Y.sum() ** 2 / 11) / 2
    posterior = cb.fit(cb.from_numpyro(conjugate, Y), "gibbs", blocks=blocks)
    assert posterior.verdict.level == "good"
    assert_moments(posterior.draws["precision"], shape / rate, shape**0.5 / rate)
    assert_moments(posterior.draws["mu"], Y.sum() / 11, np.sqrt(rate / (11 * (shape - 1))))
    posterior.save(tmp_path / "post.nc")


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        (["mu"], "blocks must be a dict"),
        ({3: "nuts"}, "has the key 3"),
        ({"mu": "nut"}, "Did you mean 'nuts'"),
        ({"mu": cb.NUTS}, "has the value"),
        ({"mu": cb.NUTS(target_accept=0.9)}, "tunes its own step size"),
        ({"muu": "nuts"}, "Did you mean 'mu'"),
        ({"mu": "nuts", ("mu", "precision"): "mala"}, "in two blocks"),
        ({("mu", "precision"): draw_mu}, "a dict with 'mu' and 'precision'"),
        ({"mu": draw_mu, "precision": lambda params, rng: -1.0}, "not strictly inside"),
    ],
)
def test_wrong_blocks_are_named(blocks, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(cb.from_numpyro(conjugate, Y), "gibbs", blocks=blocks)


def switch(trials):
    numpyro.sample("y", dist.Normal(numpyro.sample("switch", dist.Binomial(trials, 0.5))), obs=Y)


@pytest.mark.parametrize("method", ["nuts", "chees", "laplace", "vi"])
def test_a_method_that_cannot_move_a_discrete_site_names_those_that_can(method):
    with pytest.raises(cb.InputError, match=r"'switch' is discrete\. These can: 'metropolis'"):
        cb.fit(cb.from_numpyro(switch, 2), method)


def test_a_gradient_kernel_is_refused_for_a_discrete_block():
    with pytest.raises(cb.InputError, match="'nuts' cannot move 'switch'"):
        cb.fit(cb.from_numpyro(switch, 2), "gibbs", blocks={"switch": "nuts"})


def test_a_range_that_changed_in_place_is_refused():
    model = cb.from_numpyro(switch, trials := np.array(2))
    trials += 1
    with pytest.raises(cb.InputError, match="its range"):
        cb.fit(model)


@pytest.mark.parametrize("spike", [1e-6, pytest.param(1e-3, marks=pytest.mark.slow)])
def test_an_indicator_that_is_stuck_is_never_good(spike):
    def model():
        is_slab = numpyro.sample("is_slab", dist.Bernoulli(0.5))
        effect = numpyro.sample("effect", dist.Normal(0, jnp.where(is_slab, 3, spike)))
        numpyro.sample("y", dist.Normal(effect, 0.3), obs=0.3)

    odds = stats.norm.pdf(0.3, 0, np.hypot(3, 0.3)) / stats.norm.pdf(0.3, 0, 0.3)
    chance = odds / (1 + odds)
    for seed in range(3):
        with warnings.catch_warnings(action="ignore"):
            posterior = cb.fit(cb.from_numpyro(model), seed=seed, draws=1000)
        error = abs(posterior.draws["is_slab"].mean() - chance) / np.sqrt(chance * (1 - chance))
        assert posterior.verdict.level != "good" or error < 0.25


@pytest.mark.slow
def test_a_state_that_no_single_change_reaches_is_found():
    def model():
        first = numpyro.sample("first", dist.Bernoulli(0.5))
        numpyro.sample("second", dist.Bernoulli(logits=30.0 * (2 * first - 1)))
        numpyro.sample("x", dist.Normal())

    for seed in range(4):
        with pytest.warns(cb.CrediblyWarning, match="never visit"):
            cb.fit(cb.from_numpyro(model), seed=seed, chains=1)


def test_a_certain_value_between_limits_from_the_data_is_good():
    def model(years):
        year = numpyro.sample("year", dist.DiscreteUniform(jnp.min(years), jnp.max(years)))
        numpyro.sample("y", dist.Normal(year, 0.05), obs=1890.0)

    model = cb.from_numpyro(model, np.arange(1851, 1900))
    posterior = cb.fit(model)
    assert (posterior.verdict.level, set(posterior.draws["year"].flat)) == ("good", {1890})
    with pytest.warns(cb.CrediblyWarning, match="budget"):
        assert cb.fit(model, budget=1e-6).method == "gibbs"
