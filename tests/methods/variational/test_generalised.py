import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions as dist
from scipy import optimize, special, stats

import credibly as cb

Y = np.array([1.2, 0.3, 2.1, 0.9, 1.6, 0.4, 1.1, 1.9])
SCORES = np.linspace(-7, 7, 1401)
WEIGHTS = special.softmax(-(SCORES**2) / 2)
# The optimiser stops within about 0.004 nats, and 20,000 draws add an error of 0.007.
TOLERANCE, DRAWS = 0.08, 20_000


def location(prior, y=Y):
    return cb.from_likelihood(lambda p, d: -((d["y"] - p["mu"]) ** 2) / 2, {"mu": prior}, {"y": y})


def optimum(divergence, natural=np.positive):
    def objective(both):
        free = both[0] + np.exp(both[1]) * SCORES
        loss = WEIGHTS @ ((Y - natural(free)[:, None]) ** 2).sum(axis=1) / 2
        return loss + divergence(both[0], np.exp(both[1]))

    mean, log_sd = optimize.minimize(objective, [0.5, -2], method="Nelder-Mead").x
    return mean, np.exp(log_sd)


def renyi(alpha, log_prior):
    def divergence(mean, sd):
        x = mean + 3 * sd * SCORES
        logs = alpha * stats.norm.logpdf(x, mean, sd) + (1 - alpha) * log_prior(x)
        return special.logsumexp(logs, b=x[1] - x[0]) / (alpha * (alpha - 1))

    return divergence


def wasserstein(quantiles):
    return lambda mean, sd: WEIGHTS @ (mean + sd * SCORES - quantiles) ** 2


def assert_near(draws, mean, sd):
    assert abs(draws.mean() - mean) < TOLERANCE * sd
    assert abs(np.log(draws.std() / sd)) < TOLERANCE


@pytest.mark.parametrize(
    ("options", "divergence"),
    [
        ({"regularizer": "renyi"}, renyi(0.5, stats.norm(0, 0.7).logpdf)),
        ({"regularizer": "renyi", "alpha": 2}, renyi(2, stats.norm(0, 0.7).logpdf)),
        ({"regularizer": "wasserstein"}, wasserstein(0.7 * SCORES)),
    ],
)
def test_a_regularizer_reaches_its_optimum_and_claims_no_more(options, divergence):
    post = cb.fit(location(dist.Normal(0, 0.7)), "vi", draws=DRAWS, **options)
    assert_near(post.draws["mu"], *optimum(divergence))
    assert (post.verdict.level, post.log_evidence) == ("unchecked", None)
    assert "not the Bayes posterior" in post.verdict.reasons[0]
    np.testing.assert_array_equal(post.refine().draws["mu"], post.draws["mu"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "divergence"),
    [
        ("renyi", renyi(0.5, lambda x: stats.gamma.logpdf(np.exp(x), 2) + x)),
        ("wasserstein", wasserstein(np.log(stats.gamma.ppf(special.ndtr(SCORES), 2)))),
    ],
)
def test_a_positive_parameter_is_regularized_on_the_log_scale(name, divergence):
    def program(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Gamma(2.0, 1.0)), 1), obs=y)

    post = cb.fit(cb.from_numpyro(program, Y), "vi", regularizer=name, draws=DRAWS)
    assert_near(np.log(post.draws["mu"]), *optimum(divergence, np.exp))


@pytest.mark.slow
def test_a_loss_without_a_gradient_is_regularized_too():
    def loss(p, d):
        return (d["y"] - float(p["mu"])) ** 2 / 2

    model = cb.from_loss(loss, {"mu": dist.Normal(0, 0.7)}, {"y": Y})
    post = cb.fit(model, "vi", regularizer="wasserstein", draws=DRAWS)
    assert_near(post.draws["mu"], *optimum(wasserstein(0.7 * SCORES)))


def test_kl_is_the_usual_fit_and_an_early_stop_is_doubted():
    model = location(dist.Normal(0, 0.7))
    usual, *others = (
        cb.fit(model, "vi", check=False, **options)
        for options in ({}, {"regularizer": "kl"}, {"regularizer": "renyi", "alpha": 1})
    )
    for post in others:
        np.testing.assert_array_equal(post.draws["mu"], usual.draws["mu"])
    with pytest.warns(cb.CrediblyWarning, match="doubtful: The optimiser had not converged"):
        cb.fit(model, "vi", regularizer="renyi", max_evaluations=100)


def test_what_needs_the_bayes_posterior_is_refused_or_left_out(tmp_path):
    model = location(dist.Normal(-5, 0.3))
    assert "sensitive to the prior" in cb.fit(model, "vi", check=False).critique()[0]
    cb.fit(model, "vi", regularizer="renyi", check=False).save(tmp_path / "post.nc")
    regularized = cb.load(tmp_path / "post.nc", model)
    assert regularized.critique() == []
    for post in (regularized, cb.fit(location(dist.Normal(0, 3)), "vi", beta=0.5, check=False)):
        with pytest.raises(cb.InputError, match="update needs the Bayes posterior"):
            post.update({"y": Y})
        with pytest.raises(cb.InputError, match="'other' needs the Bayes posterior"):
            cb.compare({"other": post})
        with pytest.raises(cb.InputError, match="'stein_points' needs the Bayes posterior"):
            post.compress(5, "stein_points")


@pytest.mark.slow
def test_discounted_rows_leave_sigma_as_it_was(rng):
    y = rng.normal(size=10_000)
    clean, y[:1000] = y[1000:].std(), 50
    post = cb.fit(cb.from_formula("y ~ 1", {"y": y}), "vi", loss="beta", check=False)
    # Three times the sd of the two estimates' difference. Without the share, it is 0.04.
    assert post.draws["sigma"].mean() == pytest.approx(clean, abs=0.015)
    assert "β-loss has discounted" in post.critique()[0]


@pytest.mark.slow
def test_the_beta_loss_agrees_with_quadrature_and_refine_keeps_to_it(assert_moments, tmp_path):
    y, grid = np.r_[Y, Y + 0.2, Y - 0.1, 30, 31], np.linspace(-3, 5, 2001)
    # The rate is (2 pi)**(beta / 2) ((1 + 2 beta) / (1 + beta))**1.5, and the integral is constant.
    gains = (2 / 1.5) ** 1.5 * np.exp(-0.5 * (y - grid[:, None]) ** 2 / 2).sum(axis=1) / 0.5
    weights = special.softmax(gains + stats.norm.logpdf(grid, 0, 3))
    mean = weights @ grid
    sd, model = np.sqrt(weights @ (grid - mean) ** 2), location(dist.Normal(0, 3), y)
    post = cb.fit(model, "vi", beta=0.5, draws=DRAWS)
    assert_near(post.draws["mu"], mean, sd)
    assert (post.verdict.level, post.log_evidence) == ("good", None)
    cb.fit(model, "vi", beta=0.5, check=False).save(tmp_path / "post.nc")
    exact = cb.load(tmp_path / "post.nc", model).refine()
    assert_moments(exact.draws["mu"], mean, sd)
    assert exact.method == "nuts"
    with pytest.raises(cb.InputError, match="needs the Bayes posterior"):
        exact.update({"y": Y})
    assert "β-loss with beta=0.5" in exact.verdict.reasons[-1]


@pytest.mark.slow
def test_outliers_with_leverage_move_nothing_in_any_units(rng):
    x = rng.normal(size=100)
    y = 1 + 2 * x + rng.normal(size=100)
    clean = stats.linregress(x[10:], y[10:])
    x[:10], y[:10] = rng.normal(12, 0.3, 10), rng.normal(-40, 1, 10)
    slopes = []
    for unit in (1e-6, 1e6):
        model = cb.from_formula("y ~ x", {"x": x, "y": unit * y})
        slopes.append(cb.fit(model, "vi", loss="beta", check=False).draws["x"] / unit)
    assert abs(slopes[0].mean() - clean.slope) < clean.stderr
    assert slopes[0].std() == pytest.approx(clean.stderr, rel=0.25)
    assert_near(slopes[1], slopes[0].mean(), slopes[0].std())


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))  # rounding decides how each search ends
def test_a_beta_loss_without_a_minimum_is_refused(seed):
    data = {"y": np.r_[np.zeros(40), np.random.default_rng(seed).normal(size=20)]}
    prior = {"mu": dist.Normal(0, 10), "s": dist.HalfNormal(5)}
    bare = cb.from_likelihood(
        lambda p, d: dist.Normal(p["mu"], p["s"]).log_prob(d["y"]), prior, data
    )
    for model in (cb.from_formula("y ~ 1", data), bare):
        with pytest.raises(cb.InputError, match="no minimum"):
            cb.fit(model, "vi", loss="beta")


@pytest.mark.slow
def test_only_a_flat_prior_makes_the_level_tails_of_the_beta_loss_improper():
    y = np.tile(Y, 5)
    assert cb.fit(location(dist.Normal(1e5, 1e6), y), "vi", loss="beta").verdict.level == "good"
    flat = dist.ImproperUniform(dist.constraints.real, (), ())
    with pytest.warns(cb.CrediblyWarning, match="improper"):
        cb.fit(location(flat, y), "vi", loss="beta")


def hierarchy():
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    numpyro.sample("y", dist.Gumbel(numpyro.sample("z", dist.Normal(mu, 1)), 1), obs=Y)


def by_function(function, name="y", maker=cb.from_likelihood):
    return lambda: maker(function, {"mu": dist.Normal(0, 1)}, {name: Y, "x": Y})


def distance(p, d):
    return -jnp.abs(d["y"] - p["mu"])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (None, {"regularizer": "reny"}, "Did you mean 'renyi'"),
        (None, {"regularizer": "renyi", "alpha": -1}, "alpha must be from"),
        (None, {"regularizer": "wasserstein", "alpha": 2}, "only for regularizer='renyi'"),
        (None, {"regularizer": "wasserstein", "family": "fullrank"}, "must be 'meanfield'"),
        (None, {"regularizer": "renyi", "divergence": "chi2"}, "takes no divergence"),
        (None, {"beta": 2}, "must be from"),
        (None, {"beta": 0.5, "loss": "log"}, "only for loss='beta'"),
        (None, {"beta": 0.5, "batch_size": 4}, "Leave batch_size out"),
        (
            lambda: cb.from_density(lambda p: -(p["x"] ** 2), {"x": 0.0}),
            {"regularizer": "renyi"},
            "prior apart",
        ),
        (by_function(distance, maker=cb.from_loss), {"loss": "beta"}, "density of each row"),
        (by_function(distance, "z"), {"loss": "beta"}, "needs a column 'y'"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (by_function(distance), {"loss": "beta"}, "normal or a Bernoulli"),
                (lambda: location(dist.Cauchy(0, 1)), {"regularizer": "wasserstein"}, "variance"),
                (
                    lambda: cb.from_numpyro(hierarchy),
                    {"regularizer": "wasserstein"},
                    "'z'.*depends",
                ),
                (lambda: cb.from_numpyro(hierarchy), {"loss": "beta"}, "Gumbel"),
            ]
        ),
    ],
)
def test_what_cannot_be_done_is_refused(make, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.fit(make and make(), "vi", check=False, **options)
