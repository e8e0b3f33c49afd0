"""The one training loop."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader

from credibly import InputError, deep
from credibly.deep.training import loop
from credibly.deep.training.learner import Learner


@pytest.mark.parametrize("batch_size", [10, 60])
@pytest.mark.parametrize("precision", [0, 20])
def test_the_prior_weighs_against_the_data_set_and_not_the_batch(precision, batch_size):
    x = torch.randn(60, 2)
    y, design = torch.bernoulli((2 * x[:, :1]).sigmoid()), functional.pad(x, (0, 1), value=1)
    mode = torch.zeros(3)
    for _ in range(20):  # Newton's method
        p = (design @ mode).sigmoid()
        curvature = design.T * p * (1 - p) @ design + precision * torch.eye(3)
        mode += torch.linalg.solve(curvature, design.T @ (y[:, 0] - p) - precision * mode)
    options = {"epochs": 12 * batch_size, "batch_size": batch_size, "prior_precision": precision}
    post = deep.fit(nn.Linear(2, 1), (x, y), "bernoulli", "map", **options)
    assert_close(post.predict(x).mean[:, 0], (design @ mode).sigmoid(), rtol=0, atol=0.01)


@pytest.mark.parametrize("method", ["map", "ensemble"])
def test_targets_in_any_units_give_the_same_fit(mlp, simulate, method):
    net = mlp(2)
    x, y = simulate(mlp(2), "gaussian", 64)
    unit, shift = torch.tensor([1e6, 1e-4]), torch.tensor([-3e7, 1e-3])
    plain, scaled = (
        deep.fit(net, (x, t), "gaussian", method, epochs=20).predict(x)
        for t in (y, y * unit + shift)
    )
    assert_close((scaled.mean - shift) / unit, plain.mean, rtol=0, atol=1e-3)
    assert_close(scaled.total / unit**2, plain.total, rtol=1e-2, atol=0)
    assert_close(
        scaled.log_prob(y * unit + shift) + unit.log().sum(), plain.log_prob(y), rtol=0, atol=1e-2
    )


def test_the_noise_of_a_map_fit_is_that_of_its_residuals(mlp, simulate):
    net = mlp(1)
    x, y = simulate(net, "gaussian", 50)
    post = deep.fit(net, (x, y), "gaussian", "map")
    assert post.settings["noise"] == pytest.approx((net(x) - y).square().mean().sqrt().item())
    assert post.predict(x).epistemic.max() == 0


def test_accumulated_batches_are_one_large_batch(classifier, simulate):
    data = simulate(classifier, "categorical", 64)
    whole, parts = (
        deep.fit(classifier, data, "categorical", "map", epochs=5, batch_size=32 // n, accumulate=n)
        for n in (1, 4)
    )
    assert_close(parts.predict(data[0]).mean, whole.predict(data[0]).mean, rtol=0, atol=1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "float16", "the module's"])
def test_half_precision_learns_what_full_precision_does(classifier, mlp, simulate, precision):
    data, net = simulate(classifier, "categorical", 128), mlp(4)
    full = deep.fit(net, data, "categorical", "map", epochs=30).evaluate(data)["nll"]
    if precision == "the module's":
        half = deep.fit(net.bfloat16(), data, "categorical", "map", epochs=30)
    else:
        half = deep.fit(net, data, "categorical", "map", epochs=30, mixed_precision=precision)
    assert 0 < abs(half.evaluate(data)["nll"] - full) < 0.02


def test_early_stopping_keeps_the_state_before_overfitting(mlp, fit):
    data, held, test = ((torch.randn(n, 3), torch.randint(2, (n,))) for n in (40, 200, 500))
    stopped, overfitted = (
        fit(
            mlp(2, width=64),
            data,
            "categorical",
            "map",
            epochs=120,
            validation=held,
            prior_precision=0,
            early_stopping=stops,
        ).evaluate(test)["nll"]
        for stops in (True, False)
    )
    assert stopped < 0.9 < overfitted


def test_members_trained_together_are_those_trained_apart(classifier, mlp, simulate, monkeypatch):
    data, net = simulate(classifier, "categorical", 32), mlp(4, nn.BatchNorm1d(8))
    net[0].bias.requires_grad_(False)  # before a normalisation, its gradient is rounding error
    sizes, start = [], Learner.__init__
    monkeypatch.setattr(
        Learner, "__init__", lambda s, setup: sizes.append(len(setup.starts)) or start(s, setup)
    )
    together = deep.fit(net, data, "categorical", "ensemble", epochs=20, members=3).predict(data[0])
    assert sizes[-1] == 3
    monkeypatch.setattr(loop, "_WEIGHTS_TOGETHER", 0)
    apart = deep.fit(net, data, "categorical", "ensemble", epochs=20, members=3).predict(data[0])
    assert sizes[-3:] == [1, 1, 1]
    assert_close(together.mean, apart.mean, rtol=0, atol=1e-4)
    assert together.epistemic.min() > 1e-4


def test_a_module_that_cannot_be_vectorised_still_makes_an_ensemble(mlp, simulate):
    net = mlp(1)
    net[0].register_forward_hook(lambda _, x, y: y if y.sum().item() < 1e9 else 0 * y)
    data = simulate(net, "gaussian", 32)
    assert deep.fit(net, data, "gaussian", "ensemble", epochs=2).settings["members"] == 5


def test_frozen_weights_stay_and_only_an_untrained_module_gets_fresh_ones(mlp, simulate):
    net = mlp(1, nn.BatchNorm1d(8))
    net[:2].requires_grad_(False)
    data, options = simulate(net, "gaussian", 32), {"epochs": 1, "learning_rate": 1e-9}
    for trained in (True, False):
        post = deep.fit(net, data, "gaussian", "ensemble", trained=trained, **options)
        assert (post.predict(data[0]).epistemic.max() < 1e-10) == trained
        for member in post._fitted.approximation.members:
            assert "0.weight" not in member.stored
            assert member.stored["1.running_mean"].abs().max() == 0


class Interrupt(nn.Module):
    """Raises as Ctrl-C would, once `left` training batches have passed."""

    left = -1

    def forward(self, x):
        Interrupt.left -= self.training
        if Interrupt.left == 0:
            raise KeyboardInterrupt
        return x


@pytest.mark.parametrize(
    ("method", "options", "together"),
    [
        ("map", {}, True),
        ("swag", {"samples": 3}, True),
        ("ensemble", {"members": 2}, True),
        ("ensemble", {"members": 2}, False),
    ],
)
def test_a_resumed_run_is_the_uninterrupted_one(
    mlp, simulate, fit, tmp_path, monkeypatch, method, options, together
):
    monkeypatch.setattr(loop, "_WEIGHTS_TOGETHER", 2**22 * together)
    net = mlp(1, Interrupt(), nn.BatchNorm1d(8), nn.Dropout(0.2))
    data, held = (simulate(net, "gaussian", 64) for _ in range(2))

    def run(**more):
        return fit(net, data, "gaussian", method, epochs=4, validation=held, **options, **more)

    truth, path = run().predict(data[0]), tmp_path / "run"
    monkeypatch.setattr(Interrupt, "left", 6 if together else 14)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=path)
    Interrupt.left = 7  # too few to start again
    for _ in ("resumed", "finished"):
        found = run(checkpoint=path).predict(data[0])
        assert torch.equal(found.mean, truth.mean)
        assert torch.equal(found.total, truth.total)


def test_the_checkpoint_of_another_run_is_refused(mlp, simulate, tmp_path):
    net, path = mlp(1), tmp_path / "run"
    x, y = simulate(net, "gaussian", 20)
    deep.fit(net, (x, y), "gaussian", "map", epochs=1, checkpoint=path)
    for module, data, epochs, what in (
        (net, (x + 1, y), 1, "data"),
        (net, (x, y), 2, "method or options"),
        (mlp(1), (x, y), 1, "first weights"),
        (nn.Sequential(net[0], nn.ReLU(), net[2]), (x, y), 1, "layers"),
    ):
        with pytest.raises(InputError, match=f"differs in its {what}. "):
            deep.fit(module, data, "gaussian", "map", epochs=epochs, checkpoint=path)
    with pytest.raises(InputError, match="holds a checkpoint, not a posterior"):
        deep.load(path, net)


def test_a_checkpoint_changes_no_draw(mlp, simulate, fit, tmp_path):
    net = mlp(1, nn.Dropout(0.2))
    data, held = (simulate(net, "gaussian", 20) for _ in range(2))
    loader = DataLoader(list(zip(*data, strict=True)), 10)
    plain, kept = (
        fit(net, loader, "gaussian", "dropout", epochs=1, validation=held, samples=3, checkpoint=to)
        for to in (None, tmp_path / "run")
    )
    assert plain.settings == kept.settings


def test_a_mask_of_minus_infinity_is_no_divergence(mlp, simulate):
    data, net = simulate(mlp(2), "categorical", 20), mlp(2)
    plain = deep.fit(net, data, "categorical", "map", epochs=2)
    net.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(4))
    assert deep.fit(net, data, "categorical", "map", epochs=2).evaluate(data) == plain.evaluate(
        data
    )


def test_a_nan_stops_training_and_the_last_good_state_is_kept(classifier, mlp, simulate):
    data, net, steps = simulate(classifier, "categorical", 64), mlp(4), []

    def spoil(layer, x, y):
        steps.extend([0] * layer.training)
        return y * torch.nan if len(steps) == 42 and layer.training else y

    untrained = deep.fit(copy.deepcopy(net), data, "categorical", "map").evaluate(data)["nll"]
    net.register_forward_hook(spoil)
    with pytest.raises(
        deep.TrainingError, match=r"at step 42, in epoch 21.* learning_rate"
    ) as error:
        deep.fit(net, data, "categorical", "map", epochs=30)
    assert error.value.posterior.verdict.level == "bad"
    assert error.value.posterior.evaluate(data)["nll"] < untrained - 0.3


def test_a_nan_among_the_inputs_is_named_as_the_cause(classifier, simulate):
    x, y = simulate(classifier, "categorical", 64)
    x[40, 0] = torch.nan
    with pytest.raises(deep.TrainingError, match="NaN or an infinity in its inputs"):
        deep.fit(classifier, (x, y), "categorical", "map", epochs=1)


@pytest.mark.parametrize("method", ["map", "swag", "vi", "ivon"])
def test_fine_tuning_keeps_the_weights_that_the_data_never_reach(method):
    net = nn.Sequential(nn.Embedding(4, 3), nn.Linear(3, 2))
    data = torch.randint(2, (64,)), torch.randint(2, (64,))
    post = deep.fit(net, data, "categorical", method, trained=True, epochs=60)
    found = post._fitted.approximation
    normal = getattr(found, "normal", None)
    table = normal.mean[:12].view(4, 3) if normal else found.network.state["0.weight"]
    assert_close(table[2:], net[0].weight[2:], rtol=0, atol=0.01)


def test_swag_leaves_the_statistics_of_a_frozen_normalisation(mlp, simulate):
    net = mlp(1, nn.BatchNorm1d(8).requires_grad_(False))
    post = deep.fit(net, simulate(net, "gaussian", 64), "gaussian", "swag", epochs=2, samples=2)
    assert post._fitted.approximation.stored["1.running_mean"].abs().max() == 0
