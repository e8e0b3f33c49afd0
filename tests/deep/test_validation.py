"""What held-out rows tune, guarantee and judge."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from credibly import CrediblyWarning, InputError, deep
from credibly.deep.training import loop
from credibly.deep.trust import conformal, tuning
from credibly.deep.trust.scores import auroc


def test_the_temperature_minimises_the_validation_loss(classifier, simulate):
    data, (x, y) = (simulate(classifier, "categorical", rows, 0.5) for rows in (20, 3000))
    post = deep.fit(classifier, data, "categorical", "temperature", validation=(x, y))
    logits, grid = classifier(x).detach(), torch.linspace(1.5, 2.5, 201)
    best = min(grid, key=lambda t: functional.cross_entropy(logits / t, y))
    assert post.settings["temperature"] == pytest.approx(best.item(), abs=0.01)
    assert_close(post.predict(x).mean, (logits / post.settings["temperature"]).softmax(1))
    assert post.verdict.level == "good"


def test_rows_without_a_mistake_do_not_make_a_network_certain(classifier, fit):
    x = torch.randn(8, 3)
    data = x, classifier(x).argmax(1)
    post = fit(classifier, data, "categorical", "temperature", validation=[data])
    assert post.settings["temperature"] > 0.02


def test_temperature_needs_validation_rows_that_are_not_the_training_rows(classifier, simulate):
    data = simulate(classifier, "categorical", 9)
    with pytest.raises(InputError, match="Give them as validation"):
        deep.fit(classifier, data, "categorical", "temperature")
    with pytest.raises(InputError, match="validation is the training data"):
        deep.fit(classifier, data, "categorical", "temperature", validation=data)


@pytest.mark.parametrize("factor", [0.4, 1, 2])
@pytest.mark.parametrize("likelihood", ["categorical", "bernoulli", "gaussian", "heteroscedastic"])
def test_auto_is_never_worse_than_the_plain_network_and_says_why(
    mlp, simulate, fit, likelihood, factor
):
    net = mlp(2)
    data, held = simulate(net, likelihood, 30), simulate(net, likelihood, 60, factor)
    post = fit(net, data, likelihood, validation=held)
    plain = deep.fit(net, data, likelihood, "map")
    assert post.evaluate(held)["nll"] <= plain.evaluate(held)["nll"] + 1e-6
    assert f'"auto" chose {post.method}, because its validation NLL' in str(post.verdict)


def test_auto_prefers_laplace_and_leaves_it_when_it_is_clearly_worse(classifier, simulate, fit):
    data, held = (simulate(classifier, "categorical", 2000, 0.6) for _ in range(2))
    assert fit(classifier, data, "categorical", validation=held).method == "laplace"
    options = {"validation": held, "prior_precision": 1e-4}
    assert (
        fit(classifier, (data[0][:4], data[1][:4]), "categorical", **options).method
        == "temperature"
    )


@pytest.mark.parametrize(
    ("likelihood", "method"),
    [
        ("categorical", "map"),
        ("categorical", "temperature"),
        ("bernoulli", "map"),
        ("gaussian", "laplace"),
    ],
)
@pytest.mark.slow
def test_a_wrong_model_still_has_the_stated_coverage(
    classifier, mlp, simulate, fit, likelihood, method
):
    """Over validation sets of 39 rows, for which a level of 0.8 is met exactly."""
    net, shares = classifier if likelihood == "categorical" else mlp(1), []
    data = simulate(net, likelihood, 50)
    for seed in range(30):
        held, (x, y) = (simulate(net, likelihood, rows, 3) for rows in (39, 1000))
        post = fit(net, data, likelihood, method, validation=held, seed=seed)
        if likelihood == "gaussian":
            low, high = post.predict(x).interval(0.8)
            is_covered = (low <= y) & (y <= high)
        else:
            is_covered = post.predict(x).sets(0.8).gather(-1, y.long()[..., None])
        shares.append(is_covered.float().mean().item())
        assert post.evaluate((x, y), level=0.8)["coverage"] == pytest.approx(shares[-1], abs=0.002)
    error = (0.8 * 0.2 * (1 / 41 + 1 / 1000) / 30) ** 0.5
    assert sum(shares) / 30 == pytest.approx(0.8, abs=3.5 * error)


def test_the_sets_of_a_sure_network_do_not_cover_too_often(classifier, simulate, fit):
    classifier[-1].weight.data *= 30
    data, held, (x, y) = (simulate(classifier, "categorical", 4000) for _ in range(3))
    prediction = fit(classifier, data, "categorical", "map", validation=held).predict(x)
    error = (0.8 * 0.2 * 2 / 4000) ** 0.5
    assert prediction.sets(0.8)[range(4000), y].float().mean() == pytest.approx(0.8, abs=4 * error)
    assert prediction.sets(0.8, allow_empty=False).any(1).all()


def test_a_row_has_the_same_set_alone_as_in_a_batch(classifier, simulate, fit):
    data, held = (simulate(classifier, "categorical", 200) for _ in range(2))
    post, x = fit(classifier, data, "categorical", "map", validation=held), data[0][:40]
    assert_close(
        torch.cat([post.predict(row[None]).sets(0.5) for row in x]), post.predict(x).sets(0.5)
    )


def test_without_validation_a_set_is_the_fewest_classes_that_reach_the_level():
    x = torch.tensor([[0.5, 0.05, 0.3, 0.15], [0.01, 0.97, 0.01, 0.01]]).log()
    post = deep.fit(nn.Identity(), (x, torch.tensor([0, 1])), "categorical", "map")
    assert post.predict(x).sets(0.9).tolist() == [[1, 0, 1, 1], [0, 1, 0, 0]]
    assert post.verdict.level == "unchecked"


def test_too_few_rows_for_a_level_rule_nothing_out(mlp, simulate, fit):
    net = mlp(1)
    data, held = (simulate(net, "gaussian", 10) for _ in range(2))
    prediction = fit(net, data, "gaussian", "map", validation=held).predict(data[0])
    with pytest.warns(CrediblyWarning, match="needs 19 validation rows, and there are 10"):
        assert prediction.interval(0.95)[1].isinf().all()


@settings(max_examples=40)
@given(st.integers(20, 300), st.floats(0.05, 0.95))
def test_a_threshold_is_the_least_that_keeps_the_level(count, level):
    rank = conformal.threshold(torch.arange(1.0, count + 1), level)
    assert (rank - 1) / (count + 1) < level <= rank / (count + 1) + 1e-9


def test_no_row_is_scored_by_a_choice_that_it_helped_to_make(classifier, simulate, fit):
    data, (x, y) = (simulate(classifier, "categorical", 20) for _ in range(2))
    changed = y.clone()
    changed[7] = classifier(x[7]).argmin()
    first, second = (
        fit(classifier, data, "categorical", validation=(x, labels))._held.scores
        for labels in (y, changed)
    )
    is_same = first.forecast == second.forecast
    assert is_same[first.row == 7].all()
    assert is_same.sum() == 20 // tuning._FOLDS


def test_rows_that_stop_training_judge_nothing(mlp, simulate, fit, monkeypatch):
    stopped, predicted = [], loop.predicted
    monkeypatch.setattr(loop, "predicted", lambda *a: stopped.append(a[3]) or predicted(*a))
    net = mlp(1)
    data, held = (simulate(net, "gaussian", 60) for _ in range(2))
    post = fit(net, data, "gaussian", "map", epochs=2, validation=held)
    errors = ((post.predict(held[0]).mean - held[1]) ** 2)[:, 0]
    rest = ~torch.isin(held[1][:, 0], stopped[0].source.targets)
    assert rest.sum() == 30
    assert_close(post._held.scores.error.sort().values.float(), errors[rest].sort().values)


@pytest.mark.parametrize(
    ("likelihood", "rows", "factor", "level"),
    [
        ("categorical", 3000, 1, "good"),
        ("categorical", 3000, 0.5, "bad"),
        ("categorical", 3000, 3, "bad"),
        ("categorical", 40, 1, "doubtful"),
        ("heteroscedastic", 2000, 1, "good"),
        ("heteroscedastic", 2000, 1.6, "bad"),
        ("heteroscedastic", 2000, 0.6, "bad"),
        ("heteroscedastic", 40, 1, "doubtful"),
    ],
)
def test_the_verdict_follows_the_calibration(
    classifier, mlp, simulate, likelihood, rows, factor, level
):
    net = classifier if likelihood == "categorical" else mlp(2)
    data, held = (simulate(net, likelihood, n, factor) for n in (20, rows))
    if level == "good":
        post = deep.fit(net, data, likelihood, "map", validation=held)
    else:
        with pytest.warns(CrediblyWarning, match=f"The verdict is {level}"):
            post = deep.fit(net, data, likelihood, "map", validation=held)
    assert post.verdict.level == level
    assert "This judges calibration" in post.verdict.reasons[-1]


@pytest.mark.parametrize("rows", [15, 400])
def test_at_the_tolerance_the_verdict_is_seldom_sure(fit, rows):
    """A forecast of 99% that comes true 94% of the time: each limit may fail once in twenty."""
    x, levels = torch.tensor([0.99, 0.005, 0.005]).log().expand(rows, 3), []
    for _ in range(60):
        held = x, torch.rand(rows) > 0.94
        levels.append(
            fit(nn.Identity(), [held], "categorical", "map", validation=held).verdict.level
        )
    assert max(levels.count("good"), levels.count("bad")) <= 7


def test_a_lean_toward_one_class_is_miscalibration(fit):
    x = torch.tensor([0.4, 0.6]).repeat(2000)
    held = x.logit(), torch.rand(4000) < x + 0.1
    assert fit(nn.Identity(), [held], "bernoulli", "map", validation=held).verdict.level == "bad"


def test_the_metrics_of_classes_worked_by_hand():
    p, y = torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.3, 0.7]]), torch.tensor([0, 1, 1])
    post = deep.fit(nn.Identity(), (p.log(), y), "categorical", "map")
    found = post.evaluate((p.log(), y), ood=torch.tensor([[0.2, 0.8]]).log(), level=0.8)
    nll = -torch.tensor(0.9 * 0.1 * 0.7).log().item() / 3
    truth = {"nll": nll, "accuracy": 2 / 3, "ece": 1.1 / 3, "brier": 1.82 / 3, "coverage": 2 / 3}
    assert found == pytest.approx(truth | {"auroc": 2 / 3})


def test_the_metrics_of_a_sequence_leave_out_ignored_labels(tagger, tokens, fit):
    batches = tokens()
    logits = torch.cat([tagger(b["input_ids"])["logits"].flatten(0, 1) for b in batches])
    labels = torch.cat([b["labels"].flatten() for b in batches])
    post = deep.fit(tagger, batches, "categorical", "map")
    assert post.evaluate(batches)["nll"] == pytest.approx(
        functional.cross_entropy(logits, labels).item()
    )
    by_row = functional.cross_entropy(logits[:28], labels[:28], reduction="none").view(7, 4).sum(1)
    assert_close(post.predict(batches[0]).log_prob(batches[0]["labels"]), -by_row)
    tuned = fit(tagger, batches, "categorical", validation=tokens())
    assert "On 21 held-out rows" in tuned.verdict.reasons[0]
    assert tuned.predict(batches[1]).sets(0.5).shape == (6, 6, 5)


@given(*[st.lists(st.integers(0, 5), min_size=1, max_size=12)] * 2)
def test_auroc_counts_pairs(known, unknown):
    wins = sum((b > a) + (b == a) / 2 for a in known for b in unknown)
    found = auroc(torch.tensor(known), torch.tensor(unknown))
    assert found == pytest.approx(wins / len(known) / len(unknown))


def test_inputs_that_repeat_keep_the_coverage(fit):
    def rows():
        x = torch.tensor([[0.0, 1], [2, 0], [0, 0.3]])[torch.randint(3, (5000,))]
        return x, torch.multinomial(x.softmax(1), 1)

    post = fit(nn.Identity(), rows(), "categorical", "temperature", validation=rows())
    for level in (0.6, 0.9):
        error = (2 * level * (1 - level) / 5000) ** 0.5
        assert post.evaluate(rows(), level=level)["coverage"] == pytest.approx(level, abs=4 * error)


def test_each_column_of_a_regression_has_its_own_interval_and_is_judged(fit):
    def rows():
        return torch.zeros(4000, 2), torch.randn(4000, 2) * torch.tensor([1, 1.6])

    post, (x, y) = fit(nn.Identity(), rows(), "gaussian", "temperature", validation=rows()), rows()
    low, high = post.predict(x).interval(0.9)
    shares = ((low < y) & (y < high)).float().mean(0)
    assert_close(shares, torch.full((2,), 0.9), rtol=0, atol=4 * (2 * 0.09 / 4000) ** 0.5)
    assert post.evaluate((x, y), level=0.9)["coverage"] == pytest.approx(shares.mean().item())
    assert post.verdict.level != "good"
    assert "Column 0 of the targets" in str(post.verdict)


@pytest.mark.parametrize(("forecast", "level"), [(0.02, "good"), (0.002, "bad")])
def test_a_rare_class_must_be_forecast_about_as_often_as_it_comes(fit, forecast, level):
    held = torch.full((400, 10), forecast).logit(), torch.rand(400, 10) < 0.02
    assert fit(nn.Identity(), [held], "bernoulli", "map", validation=held).verdict.level == level
