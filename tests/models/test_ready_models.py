import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats

import credibly as cb

CENTRES = np.array([[0.0, 0.0], [9.0, 0.0], [18.0, 1.0]])
COVARIANCE, WEIGHTS = np.array([[1.0, 0.5], [0.5, 2.0]]), np.array([0.5, 0.3, 0.2])


def clusters(rows, rng):
    labels = rng.choice(3, rows, p=WEIGHTS)
    x = CENTRES[labels] + rng.multivariate_normal([0, 0], COVARIANCE, rows)
    return pd.DataFrame(x, columns=["a", "b"]), labels


@pytest.fixture(scope="module")
def mixture():
    x, labels = clusters(3000, np.random.default_rng(0))
    model = cb.models.gaussian_mixture(x, 3)
    return model, cb.fit(model), labels


def test_a_mixture_recovers_its_clusters(mixture):
    _, posterior, labels = mixture
    assert (posterior.method, posterior.verdict.level) == ("cavi", "good")
    order = posterior.draws["means"][0, 0, :, 0].argsort()
    for name, truth in (("weights", WEIGHTS), ("means", CENTRES), ("covariances", COVARIANCE)):
        drawn = posterior.draws[name][0][:, order]
        assert len(drawn) == 4000
        assert np.abs((drawn.mean(axis=0) - truth) / drawn.std(axis=0)).max() < 4
    assert (posterior.responsibilities()[:, order].argmax(axis=1) == labels).mean() > 0.999
    assert "covariances[2, a, b]" in posterior.summary().index


def test_new_rows_are_scored_by_name_and_from_a_file(mixture, rng, tmp_path):
    model, posterior, _ = mixture
    new = clusters(200, rng)[0]
    parts = [stats.multivariate_normal(centre, COVARIANCE).logpdf(new) for centre in CENTRES]
    truth = special.logsumexp(parts, axis=0, b=WEIGHTS[:, None])
    assert posterior.log_predictive(new).mean() == pytest.approx(truth.mean(), abs=0.03)
    posterior.save(tmp_path / "post.nc")
    loaded = cb.load(tmp_path / "post.nc", model)
    np.testing.assert_allclose(
        loaded.log_predictive(new[["b", "a"]]), posterior.log_predictive(new)
    )
    with pytest.raises(cb.InputError, match="lack the fitted columns 'b'"):
        posterior.responsibilities(new[["a"]])
    with pytest.raises(cb.InputError, match="1 columns, and the fitted had 2"):
        posterior.responsibilities(np.ones(4))
    with pytest.raises(cb.InputError, match="Try responsibilities or log_predictive"):
        posterior.predict(new)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The score of")
def test_a_mixture_has_a_report_and_can_be_compared(mixture, tmp_path):
    model, posterior, _ = mixture
    posterior.report(tmp_path / "page.html")
    assert "covariances" in (tmp_path / "page.html").read_text()
    fits = {
        k: cb.fit(cb.models.gaussian_mixture(model._x, k), check=False, draws=200) for k in (1, 3)
    }
    assert list(cb.compare(fits).index) == [3, 1]


def test_a_change_of_units_changes_nothing_else(rng):
    x = clusters(200, rng)[0]["a"].to_numpy()
    plain, other = (
        cb.fit(cb.models.gaussian_mixture(y, 3), check=False) for y in (x, 1e9 + 1e3 * x)
    )
    assert plain.draws["means"].shape == (1, 4000, 3)
    np.testing.assert_allclose(other.draws["covariances"], 1e6 * plain.draws["covariances"], 1e-6)
    assert other.log_evidence == pytest.approx(plain.log_evidence - 200 * np.log(1e3))


@pytest.mark.parametrize("seed", range(3))
def test_many_unequal_clusters_among_columns_of_noise_are_all_found(seed):
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(8), rng.integers(20, 200, 8))
    x = rng.normal(size=(len(labels), 3))
    x[:, 0] += 10 * labels
    means = cb.fit(cb.models.gaussian_mixture(x, 8), check=False, draws=50).draws["means"]
    np.testing.assert_allclose(np.sort(means[0, :, :, 0].mean(axis=0)), 10 * np.arange(8), atol=1)


@pytest.fixture(scope="module")
def corpus():
    rng = np.random.default_rng(0)
    topics, shares = np.kron(np.eye(3), np.full(5, 0.2)), rng.dirichlet(np.full(3, 0.3), 90)
    counts = rng.multinomial(60, shares @ topics)
    counts[4], shares[4] = 0, 1 / 3
    return counts, topics, shares


@pytest.mark.parametrize("batch_size", [None, 30])
def test_topics_and_each_documents_shares_are_recovered(corpus, batch_size):
    counts, topics, shares = corpus
    model = cb.models.topics(sparse.coo_matrix(counts), 3)
    posterior = cb.fit(model, check=False, draws=200, batch_size=batch_size)
    found = posterior.draws["topics"].mean(axis=(0, 1))
    order = found.argmax(axis=1).argsort()
    np.testing.assert_allclose(found[order], topics, atol=0.04)
    assert np.abs(posterior.responsibilities()[:, order] - shares).mean() < 0.04
    scores = posterior.log_predictive(counts[:20])
    assert scores[4] == 0
    assert 0 < (counts * np.log(shares @ topics))[:20].sum() - scores.sum() < 20 * 5


def test_topics_name_their_words_and_are_not_called_good(corpus):
    table = pd.DataFrame(corpus[0][:30], columns=list("abcdefghijklmno"))
    with pytest.warns(cb.CrediblyWarning, match=r"topics\[\d, [a-o]\].*one labelling is judged"):
        posterior = cb.fit(cb.models.topics(table, 3), "cavi")
    assert list(posterior.draws) == ["topics"]


@pytest.mark.parametrize(
    ("make", "data", "count", "message"),
    [
        ("gaussian_mixture", [1.0, 2.0], 3, "components must be a whole number from 1 to 2"),
        ("gaussian_mixture", [[1, 2], [np.nan, 3]], 1, "missing or infinite value in row 1"),
        ("gaussian_mixture", pd.DataFrame({"a": [1, 2], "b": 3}), 1, "Column 'b' of x has one"),
        ("gaussian_mixture", pd.DataFrame({"a": ["u", "v"]}), 1, "real numbers"),
        ("gaussian_mixture", np.ones((2, 2, 2)), 1, r"\(rows, columns\)"),
        ("gaussian_mixture", np.eye(201), 1, "allow 200 columns"),
        ("gaussian_mixture", [1e200, -1e200], 1, "Rescale it"),
        ("topics", [[1, 2], [0.5, 0]], 2, "row 1, column 0 has 0.5"),
        ("topics", [[1, -2]], 2, "whole numbers from 0 up"),
        ("topics", [[0, 0]], 2, "no word"),
        ("topics", [1, 2], 2, r"\(documents, words\)"),
        ("topics", [[1, 2]], 0, "topics must be"),
        ("topics", [[1, 2]], 10**9, "too many"),
    ],
)
def test_bad_input_is_named(make, data, count, message):
    with pytest.raises(cb.InputError, match=message):
        getattr(cb.models, make)(data, count)


def test_new_rows_may_lie_very_close_together(rng):
    post = cb.fit(cb.models.gaussian_mixture(rng.normal(size=100), 1), "cavi", check=False)
    np.testing.assert_allclose(post.log_predictive([1, 1 + 1e-9]), post.log_predictive([1, 1]))


def test_ragged_rows_are_named():
    with pytest.raises(cb.InputError, match="x has rows of different lengths"):
        cb.models.gaussian_mixture([[1, 2], [3]], 1)
