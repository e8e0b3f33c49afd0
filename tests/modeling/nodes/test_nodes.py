import numpy as np
import pytest
from scipy import special, stats

import credibly as cb
from credibly.modeling.nodes.families import Gaussian, InvertedGamma, MatrixGamma, Simplex
from credibly.nodes import Categorical, Dirichlet, Gamma, MultivariateNormal, Normal, Wishart

SQUARE = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 1.5]])
MEAN, Y = np.array([1.0, -2.0, 0.5]), np.array([0.3, 1.2, -0.4])


def natural_of(node):
    return node.factor.given({})[0][:, 0]


@pytest.mark.parametrize(
    ("family", "node", "truth"),
    [
        (
            Gaussian(3),
            MultivariateNormal("x", MEAN, precision=SQUARE),
            stats.multivariate_normal(MEAN, np.linalg.inv(SQUARE)),
        ),
        (MatrixGamma(1), Gamma("x", 2.5, rate=4), stats.gamma(2.5, scale=1 / 4)),
        (
            MatrixGamma(3),
            Wishart("x", 6, inverse_scale=SQUARE),
            stats.wishart(6, np.linalg.inv(SQUARE)),
        ),
        (
            InvertedGamma(3),
            Wishart("x", 6, inverse_scale=SQUARE),
            stats.wishart(6, np.linalg.inv(SQUARE)),
        ),
        (Simplex(3), Dirichlet("x", [0.5, 2, 3]), stats.dirichlet([0.5, 2, 3])),
    ],
)
def test_a_family_has_scipys_entropy_and_draws_with_its_own_moments(family, node, truth, rng):
    moments, entropy = family.expected(natural := natural_of(node))
    np.testing.assert_allclose(entropy, truth.entropy())
    drawn = family.statistics(family.draw(natural, 20_000, rng))
    assert (np.abs(drawn.mean(axis=0) - moments) < 4.5 * drawn.std(axis=0) / 20_000**0.5).all()


@pytest.mark.parametrize(
    "node",
    [
        MultivariateNormal("x", MEAN, precision=SQUARE),
        Wishart("x", 5000, inverse_scale=SQUARE),
        Dirichlet("x", [500, 2000, 3000]),
    ],
)
def test_each_move_is_one_standard_deviation_in_a_direction_of_its_own(node):
    natural, family = natural_of(node)[0], node.family
    moves = family.moves(natural)[0]
    slopes = (family.expected(natural + 1e-3 * moves)[0] - family.expected(natural)[0]) / 1e-3
    lengths = np.linalg.eigvalsh(slopes @ moves.T)[-family.freedom :]
    np.testing.assert_allclose(lengths, 1, atol=0.01)


def test_the_density_is_scipys(rng):
    design, group = rng.normal(size=(6, 3)), np.array([0, 1, 1, 0, 2, 2])
    y, kinds, scales = rng.normal(size=6), np.array([0, 1, 1, 0, 0, 1]), rng.uniform(1, 2, 6)
    ridge = Gamma("ridge", 2, rate=Gamma("rate", 3, rate=2))
    slopes = MultivariateNormal("slopes", MEAN, precision=2 * ridge, size=2)
    effects = Normal("effects", 1, precision=4, size=3)
    labels = Categorical("labels", Dirichlet("weights", [1, 3]), size=6)
    mean = design @ slopes[labels] - effects[group] / 2 + 1
    graph = cb.from_nodes(
        Normal("y", mean, precision=scales * Gamma("noise", 2, rate=1), observed=y),
        Categorical("kind", Dirichlet("odds", [2, 2], size=2)[labels], observed=kinds),
    ).graph
    w, u, odds = rng.normal(size=(2, 3)), rng.normal(size=3), np.array([[0.3, 0.7], [0.9, 0.1]])
    values = {"slopes": w, "effects": u[:, None], "odds": odds, "weights": np.array([[0.4, 0.6]])}
    values |= {k: np.full((1, 1, 1), x) for k, x in {"ridge": 0.7, "rate": 1.3, "noise": 2}.items()}
    moments = graph.statistics({name: x[None] for name, x in values.items()})

    rows = stats.norm.logpdf(y, w @ design.T - u[group] / 2 + 1, (2 * scales) ** -0.5)
    rows += np.log(odds[:, kinds] * [[0.4], [0.6]])
    expected = (
        special.logsumexp(rows, axis=0).sum()
        + stats.gamma.logpdf([0.7, 1.3, 2], [2, 3, 2], scale=[1 / 1.3, 1 / 2, 1]).sum()
        + stats.norm.logpdf(w, MEAN, 1.4**-0.5).sum()
        + stats.norm.logpdf(u, 1, 0.5).sum()
        + stats.dirichlet.logpdf(odds.T, [2, 2]).sum()
        + stats.dirichlet.logpdf([0.4, 0.6], [1, 3])
    )
    np.testing.assert_allclose(graph.total(moments, graph.assign(moments)[1], {}), expected)


def normal(name="mu", **options):
    return Normal(name, 0, precision=1, **options)


def gamma():
    return Gamma("tau", 1, rate=1)


def labels(name="z"):
    return Categorical(name, [0.5, 0.5], size=3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Normal("y", gamma(), precision=1), "mean of 'y' cannot be 'tau'.*conjugate"),
        (lambda: Normal("y", 0, precision=normal()), "precision of 'y' cannot be 'mu'.*Gamma"),
        (lambda: Gamma("y", gamma(), rate=1), "shape of 'y' cannot be 'tau'"),
        (lambda: Dirichlet("y", gamma()), "only a constant is conjugate"),
        (lambda: Categorical("y", normal()), "Dirichlet node is conjugate"),
        (lambda: np.exp(normal()), "np.exp of 'mu' is not conjugate"),
        (lambda: normal() * normal("nu"), "product of 'nu' and 'mu' is not conjugate"),
        (lambda: 1 / gamma(), "Division by 'tau'"),
        (lambda: normal() ** 2, "A power of 'mu'"),
        (lambda: gamma() + 1, "A sum with 'tau'"),
        (lambda: -gamma(), "multiple of 'tau'"),
        (lambda: (mu := normal()) + mu, "'mu' enters one distribution twice"),
        (lambda: normal(size=2)[[0, 2]], "from 0 to 1, and row 1 has 2"),
        (lambda: normal(size=3)[labels()], "needs size=2, not 3"),
        (lambda: normal(size=2)[labels()] + normal("nu", size=2)[labels("w")], "can have one"),
        (lambda: Normal("y", normal(size=2)[labels()], precision=1), "only of an observed node"),
        (lambda: Normal("y", normal(size=2), precision=1, observed=Y), "with 2 and 3 entries"),
        (lambda: Normal("y", normal(observed=Y), precision=1), "'mu' is observed"),
        (lambda: np.ones((3, 2)) @ normal(), r"shape \(rows, 1\)"),
        (lambda: normal(observed=[1, np.nan]), "missing or infinite value in row 1"),
        (lambda: normal(observed=[]), "is empty"),
        (lambda: normal(observed=["a"]), "holds text"),
        (lambda: normal(observed=np.ones((3, 2))), r"shape \(rows,\)"),
        (lambda: normal(observed=Y + 1e9), "Subtract their mean"),
        (lambda: normal(name=0), "first argument is its name"),
        (lambda: Normal("y", 0, precision=0), "must be positive"),
        (lambda: MultivariateNormal("y", 0, precision=1), "a vector as its mean"),
        (lambda: MultivariateNormal("y", MEAN, precision=-SQUARE), "positive definite"),
        (lambda: Wishart("y", 2, inverse_scale=SQUARE), "must be above 2"),
        (lambda: Categorical("y", [0.5, 0.6]), "sum to 1"),
        (lambda: cb.from_nodes(normal()), "takes the observed nodes"),
        (lambda: cb.from_nodes(normal(observed=Y), normal("y", observed=[1, 2])), "same rows"),
        (lambda: cb.from_nodes(Normal("mu", normal(), precision=1, observed=Y)), "named 'mu'"),
        (lambda: cb.fit(cb.from_nodes(normal(observed=Y))), "no parameter to infer"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(build, message):
    with pytest.raises(cb.InputError, match=message):
        build()


@pytest.mark.parametrize("batch_size", [None, 50])
@pytest.mark.parametrize(
    "intercept",
    [
        lambda: Normal("a", 0, precision=1e-4, size=2)[1],
        lambda: np.array([[0, 1]]) @ MultivariateNormal("a", np.zeros(2), precision=1e-4),
    ],
    ids=["index", "design"],
)
def test_one_entry_of_a_node_may_serve_all_rows(intercept, batch_size, rng):
    x, y = np.tile([-1, 1], 100), rng.normal(3, 1, 200)
    mean = intercept() + x * Normal("b", 0, precision=1e-4)
    model = cb.from_nodes(Normal("y", mean, precision=1, observed=y))
    a = cb.fit(model, "cavi", batch_size=batch_size, check=False).draws["a"][0]
    assert a[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)
    np.testing.assert_allclose(a.std(axis=0), [100, 200**-0.5], rtol=0.05)
