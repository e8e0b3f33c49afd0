"""Group terms: their density, their posterior, and their cost."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special, stats

import credibly as cb
from credibly.methods.target import Target


@pytest.fixture
def grouped(rng):
    rows = 90
    frame = pd.DataFrame({"x": rng.normal(1, 1, rows), "z": rng.normal(size=rows)})
    frame["a"], frame["b"] = np.resize(["p", "q", "r"], rows), rng.choice([*"uvwt"], rows)
    eta = 0.4 * frame.x + rng.normal(0, 0.6, 4)[pd.factorize(frame.b)[0]]
    return frame.assign(gaussian=rng.normal(eta), poisson=rng.poisson(np.exp(eta)))


# Each run of correlated effects, by its grouping.
TERMS = {
    "(1 | a)": [("a", ["1"])],
    "(0 + x | a)": [("a", ["x"])],
    "(x | b)": [("b", ["1", "x"])],
    "(x || b)": [("b", ["1"]), ("b", ["x"])],
    "(x + z | b)": [("b", ["1", "x", "z"])],
    "(1 | b) + (0 + x + z | b)": [("b", ["1"]), ("b", ["x", "z"])],
    "(1 | a/b)": [("a", ["1"]), ("a:b", ["1"])],
    "(x | a) + (1 | b)": [("a", ["1", "x"]), ("b", ["1"])],
}
LKJ_VOLUMES = {1: 1, 2: 4 / 3, 3: 3 * np.pi**2 / 16}  # the integral of the determinant


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("terms", TERMS)
def test_the_joint_density(terms, family, grouped, assert_density):
    priors = {"Intercept": dist.Normal(0, 3), "x": dist.Normal(0, 3)}
    priors |= {"sigma": dist.HalfNormal(2)} if family == "gaussian" else {}
    for by, effects in TERMS[terms]:
        priors |= {f"{effect}|{by}_sigma": dist.HalfNormal(2) for effect in effects}
        priors |= {f"{by}_corr": dist.LKJ(2, 2.0)} if len(effects) > 1 else {}
    model = cb.from_formula(f"{family} ~ x + {terms}", grouped, family, priors=priors)
    frame = grouped.assign(**{"1": 1.0, "a:b": grouped.a + ":" + grouped.b})

    def reference(p):
        total = stats.norm.logpdf([p["Intercept"], p["x"]], 0, 3).sum()
        total += sum(stats.halfnorm.logpdf(p[n], 0, 2) for n in p if n.endswith("sigma"))
        eta = p["Intercept"] + p["x"] * frame.x.to_numpy()
        for by, effects in TERMS[terms]:
            correlation = np.eye(len(effects))
            if len(effects) > 1:
                pairs = zip(model.axes.coords[f"{by}_pair"], p[f"{by}_corr"], strict=True)
                for pair, value in pairs:
                    i, j = map(effects.index, pair.split(", "))
                    correlation[i, j] = correlation[j, i] = value
            total += np.log(np.linalg.det(correlation) / LKJ_VOLUMES[len(effects)])
            sds = np.array([p[f"{effect}|{by}_sigma"] for effect in effects])
            values = np.column_stack([p[f"{effect}|{by}"] for effect in effects])
            standard = stats.multivariate_normal(cov=correlation).logpdf(values / sds)
            total += np.sum(standard - np.log(sds).sum())
            index = pd.Index(model.axes.coords[by]).get_indexer(frame[by])
            eta = eta + np.sum(values[index] * frame[effects].to_numpy(), axis=1)
        if family == "poisson":
            return total + stats.poisson.logpmf(frame.poisson, np.exp(eta)).sum()
        return total + stats.norm.logpdf(frame.gaussian, eta, p["sigma"]).sum()

    assert_density(model, reference)


@pytest.mark.parametrize(
    ("sizes", "spread"),
    [([2] * 12, 0.1), ([300] * 8, 3.0), ([1] * 6 + [500] * 4, 0.5)],
    ids=["sparse", "rich", "mixed"],
)
@pytest.mark.slow
def test_the_posterior_is_that_by_quadrature(sizes, spread, rng, assert_moments):
    sizes = np.array(sizes)
    g = np.repeat(np.arange(len(sizes)), sizes)
    y = rng.normal(1 + rng.normal(0, spread, len(sizes))[g])
    priors = {"Intercept": dist.Normal(0, 5), "1|g_sigma": dist.HalfNormal(3)}
    priors["sigma"] = dist.HalfNormal(3)
    post = cb.fit(cb.from_formula("y ~ (1 | g)", {"y": y, "g": g}, priors=priors), draws=1000)
    assert post.verdict.level == "good"
    assert not post.to_datatree()["sample_stats"]["diverging"].any()

    # Given the two scales, the group means are normal, and all else has a closed form.
    means = np.bincount(g, y) / sizes
    within, freedom = np.sum((y - means[g]) ** 2), len(y) - len(sizes)
    sigmas = np.sqrt(within / freedom) * np.exp(np.linspace(-5, 5, 150) / np.sqrt(2 * freedom))
    tau, sigma = (a.ravel() for a in np.meshgrid((np.arange(1200) + 0.5) / 100, sigmas))
    weights = 1 / (tau[:, None] ** 2 + sigma[:, None] ** 2 / sizes)
    precision = 1 / 25 + weights.sum(axis=1)
    centre = weights @ means / precision
    twice = np.log(weights).sum(axis=1) - np.log(precision) - weights @ means**2
    twice += precision * centre**2 - within / sigma**2 - (tau**2 + sigma**2) / 9
    mass = special.softmax(twice / 2 - (freedom - 1) * np.log(sigma))  # the grid is in log sigma
    pull = tau**2 * weights[:, 0]
    for draws, mean, variance in [
        (post.draws["1|g_sigma"], tau, 0),
        (post.draws["sigma"], sigma, 0),
        (post.draws["Intercept"], centre, 1 / precision),
        (
            post.draws["1|g"][..., 0],
            pull * (means[0] - centre),
            tau**2 * (1 - pull) + pull**2 / precision,
        ),
    ]:
        overall = mass @ mean
        assert_moments(draws, overall, np.sqrt(mass @ (variance + (mean - overall) ** 2)))


@pytest.mark.slow
@pytest.mark.parametrize(("each", "spread"), [(3, 0.2), (300, 1.0)], ids=["sparse", "rich"])
def test_counts_with_varying_slopes_do_not_diverge(each, spread, rng):
    g, x = np.arange(20).repeat(each), rng.normal(size=20 * each)
    intercepts, slopes = rng.normal(0, spread, (2, 20))[:, g]
    data = {"y": rng.poisson(np.exp(1 + intercepts + (0.3 + slopes / 2) * x)), "x": x, "g": g}
    post = cb.fit(cb.from_formula("y ~ x + (x | g)", data, "poisson"), draws=1000)
    assert post.verdict.level == "good"
    assert not post.to_datatree()["sample_stats"]["diverging"].any()
    assert list(post.summary().index[:6]) == [
        *("Intercept", "x", "1|g_sigma", "x|g_sigma", "g_corr[1, x]", "1|g[0]")
    ]


def test_a_change_of_units_changes_nothing_else(grouped, density_of, values_of, rng):
    other = grouped.assign(gaussian=1e6 * grouped.gaussian, x=1e-3 * grouped.x)
    models = [cb.from_formula("gaussian ~ x + (x | b)", data) for data in (grouped, other)]
    position = rng.normal(size=models[0].layout.size)
    np.testing.assert_allclose(*(density_of(model)(position)[1] for model in models), atol=1e-6)
    before, after = (values_of(model, position)[0] for model in models)
    for name, value in before.items():
        unit = 1 if name == "b_corr" else 1e9 if name.startswith("x") else 1e6
        np.testing.assert_allclose(after[name], unit * value, rtol=1e-6)


def work(family, rows, groups, rng, x=None):
    x = rng.normal(size=rows) if x is None else np.resize(x, rows)
    data = {"y": rng.integers(2, size=rows), "x": x, "g": np.arange(rows) % groups}
    return Target(cb.from_formula("y ~ x + (1 | g)", data, family)).work


def test_work_goes_by_the_rows_and_not_by_rows_times_groups(rng):
    base = work("bernoulli", 2000, 10, rng)
    assert work("bernoulli", 2000, 100, rng) < 1.5 * base
    assert work("bernoulli", 20_000, 10, rng) < 10.5 * base


def test_sufficient_statistics_and_merged_rows_stop_the_work_from_growing(rng):
    assert work("gaussian", 5000, 11, rng) == work("gaussian", 500, 11, rng)
    assert work("bernoulli", 5000, 11, rng, [0, 1]) == work("bernoulli", 1000, 11, rng, [0, 1])


def test_nested_labels_with_colons_stay_apart():
    data = {"y": [1, 2, 4, 3], "a": ["p:q", "p"] * 2, "b": ["r", "q:r"] * 2}
    assert len(cb.from_formula("y ~ (1 | a:b)", data).axes.coords["a:b"]) == 2


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"1|b": dist.Normal()}, r"Set '1\|b_sigma'"),
        ({"b_corr": dist.Uniform(-1, 1)}, "must be an LKJ"),
        ({"x|b_sigma": dist.Normal()}, "allows negative values"),
    ],
)
def test_a_wrong_prior(priors, message, grouped):
    with pytest.raises(cb.InputError, match=message):
        cb.from_formula("gaussian ~ x + (x | b)", grouped, priors=priors)
