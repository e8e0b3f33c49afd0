"""The methods that learn a posterior in training, against exact posteriors."""

import pytest
import torch
from torch import nn
from torch.func import grad
from torch.nn import functional
from torch.testing import assert_close

from credibly import InputError, deep
from credibly.deep.methods import estimators
from credibly.deep.training import loop

LEARNED = ["vi", "variational_dropout", "concrete_dropout", "sgld", "sghmc", "ivon", "adversarial"]
ROWS, PRECISION = 48, 8.0


@pytest.fixture
def regression():
    """Correlated predictors and a prior that matters, with the exact posterior at a given noise."""
    x = torch.randn(ROWS, 2) @ torch.tensor([[1.0, 0.5], [0, 0.7]])
    y = x @ torch.tensor([[1.0], [-1.0]]) + torch.randn(ROWS, 1)

    def exact(noise, precision=PRECISION):
        curvature = x.T @ x / noise**2 + precision * torch.eye(2)
        return torch.linalg.solve(curvature, x.T @ y / noise**2)[:, 0], curvature

    return (x, y), exact


def fitted(data, method, **options):
    options = {"trained": True, "prior_precision": PRECISION} | options
    return deep.fit(nn.Linear(2, 1, bias=False), data, "gaussian", method, **options)


@pytest.mark.parametrize(
    ("method", "batch_size", "options"),
    [
        *((method, size, {}) for method in ("vi", "ivon") for size in (12, 48)),
        ("vi", 24, {"estimator": "flipout"}),
        ("vi", 24, {"estimator": "weights"}),
        ("vi", 48, {"temperature": 0.25}),
        ("ivon", 48, {"temperature": 0.25}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_variational_method_finds_the_mean_field_optimum(regression, method, batch_size, options):
    data, exact = regression
    epochs = 1000 * batch_size // ROWS
    post = fitted(data, method, batch_size=batch_size, epochs=epochs, members=8, **options)
    mean, curvature = exact(post.settings["noise"])
    sd = (options.get("temperature", 1) / curvature.diag()).sqrt()
    normals = [member.normal for member in post._fitted.approximation.members]
    for found, truth in (
        (torch.stack([n.mean for n in normals]), mean),
        (torch.stack([n.sd for n in normals]), sd),
    ):
        error = found.std(0) / 8**0.5
        assert error.max() < 0.06 * sd.max()
        assert ((found.mean(0) - truth).abs() < 4.5 * error + 0.03 * sd).all()


@pytest.mark.parametrize(
    ("method", "batch_size", "options"),
    [
        *((method, size, {}) for method in ("sgld", "sghmc") for size in (12, 48)),
        ("sgld", 48, {"schedule": "decaying"}),
        ("sghmc", 48, {"temperature": 0.25}),
        ("sgld", 12, {"preconditioned": False, "learning_rate": 0.04}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_sampler_finds_the_exact_posterior(regression, method, batch_size, options):
    data, exact = regression
    epochs = 800 * batch_size // ROWS
    post = fitted(
        data, method, batch_size=batch_size, epochs=epochs, members=40, samples=20, **options
    )
    mean, curvature = exact(post.settings["noise"])
    draws = torch.stack(
        [member.stored["weight"][:, 0] for member in post._fitted.approximation.members]
    )
    white = (draws - mean) @ torch.linalg.cholesky(curvature / options.get("temperature", 1))
    # The chains are independent. A finite step may inflate the variance by up to a fifth.
    for by_chain, low, high in ((white.mean(1), 0, 0), ((white**2).mean(1), 1, 1.2)):
        error = 4 * by_chain.std(0) / 40**0.5
        assert error.max() < 0.45
        assert ((low - error < by_chain.mean(0)) & (by_chain.mean(0) < high + error)).all()


@pytest.mark.slow
def test_the_scale_mixture_prior_minimises_its_own_divergence(regression):
    (x, y), _ = regression
    post = fitted(
        (x, y), "vi", prior="scale_mixture", batch_size=ROWS, epochs=1000, prior_precision=1
    )
    normal, noise = post._fitted.approximation.normal, post.settings["noise"]
    # Far from zero only the wide normal counts, at half its density.
    curvature = x.T @ x / noise**2 + torch.eye(2)
    assert_close(normal.sd, curvature.diag() ** -0.5, rtol=0.15, atol=0)
    assert_close(
        normal.mean, torch.linalg.solve(curvature, x.T @ y / noise**2)[:, 0], rtol=0, atol=0.05
    )
    idle = fitted(
        (0 * x, y), "vi", prior="scale_mixture", batch_size=ROWS, epochs=300, prior_precision=1
    )
    assert idle._fitted.approximation.normal.sd.max() < 1.2  # the prior's own width, or its spike


@pytest.mark.parametrize("function", [functional.linear, functional.conv1d])
@pytest.mark.slow
def test_the_estimators_agree_in_their_mean_and_differ_in_their_variance(function):
    tail = (4,) if function is functional.conv1d else ()
    x, mean = 1 + torch.randn(32, 3, *tail), torch.randn(2, 3, *(2,) * len(tail))

    def gradients(estimator):
        def loss(sd):
            drawn = mean + sd * torch.randn_like(mean)
            with estimators.estimating(estimator, {id(drawn): estimators.Moments(mean, sd)}, 32):
                return function(x, drawn, None).sum(1).square().mean()

        return torch.func.vmap(grad(loss), randomness="different")(
            torch.full((3000, *mean.shape), 0.5)
        )

    plain = gradients("weights")
    for estimator in ("flipout", "local")[: 1 if tail else 2]:
        found = gradients(estimator)
        error = ((found.var(0) + plain.var(0)) / 3000).sqrt()
        assert ((found.mean(0) - plain.mean(0)).abs() < 4.5 * error).all()
        assert found.var(0).sum() < plain.var(0).sum() / 4


@pytest.mark.slow
def test_variational_dropout_prunes_what_the_data_do_not_need():
    columns = functional.pad(torch.randn(400, 13), (1, 0), value=1)
    columns = 20 * torch.linalg.qr(columns).Q[:, 1:]  # so that no input fits the noise by chance
    x, noise = columns[:, :12], columns[:, 12:]
    y = 500 + 100 * (x[:, :1] - x[:, 1:2]) + 20 * noise
    post = deep.fit(nn.Linear(12, 1), (x, y), "gaussian", "variational_dropout", epochs=80)
    pruned = post.pruned()
    weight = pruned.module.weight[0]
    assert weight[:2].all()
    assert pruned.sparsity == post.settings["sparsity"] == 10 / 12
    assert not weight[2:].any()
    assert (pruned(x) - y).square().mean().sqrt() < 22
    sd = post._fitted.approximation.normal.sd[:2] * y.std()
    assert_close(sd, post.settings["noise"] / x[:, :2].norm(dim=0), rtol=0.2, atol=0)
    with pytest.raises(InputError, match='"variational_dropout"'):
        deep.fit(nn.Linear(12, 1), (x, y), "gaussian", "map").pruned()


@pytest.mark.slow
def test_concrete_dropout_learns_the_rate_that_minimises_its_objective():
    x = torch.randn(100, 6)
    y = x.sum(1, keepdim=True) / 6 + torch.randn(100, 1)
    options = {"trained": True, "epochs": 1200, "batch_size": 100, "samples": 2}
    post = deep.fit(nn.Linear(6, 1, bias=False), (x, y), "gaussian", "concrete_dropout", **options)
    w, p = post._fitted.approximation.weights["weight"].T, torch.linspace(0.02, 0.6, 59)[:, None]
    kept = (-(p.logit() + torch.linspace(0, 1, 20_001)[1:-1].logit()) / 0.1).sigmoid() / (1 - p)
    squares = (y - x @ w * kept.mean(1)).square().sum(0) + kept.var(1) * (x**2 @ w**2).sum()
    p, entropy = p[:, 0], torch.special.entr
    prior = w.square().sum() / (2 * (1 - p)) - 6 * (entropy(p) + entropy(1 - p))
    best = p[(squares / (2 * post.settings["noise"] ** 2) + prior).argmin()]
    assert post.settings["dropout_rates"][""] == pytest.approx(best.item(), abs=0.03)


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.convolution = nn.Embedding(5, 4), nn.Conv1d(3, 3, 1)
        self.norm, self.recurrence = nn.BatchNorm1d(3), nn.GRU(4, 4, batch_first=True)
        self.attention, self.head = nn.MultiheadAttention(4, 2, batch_first=True), nn.Linear(4, 5)
        self.head.weight = self.embedding.weight

    def forward(self, ids, x):
        hidden = self.recurrence(self.norm(self.convolution(self.embedding(ids) + x)))[0]
        return self.head((hidden + self.attention(hidden, hidden, hidden)[0])[:, -1])


@pytest.mark.parametrize(
    ("method", "options"),
    [
        *((method, {}) for method in LEARNED if method != "adversarial"),
        ("vi", {"estimator": "flipout", "mixed_precision": "bfloat16", "accumulate": 2}),
        ("sgld", {"schedule": "cyclical"}),
        ("adversarial", {"attack_steps": 1}),
    ],
    ids=str,
)
def test_every_method_trains_every_kind_of_layer(method, options):
    ids = torch.randint(5, (256, 3))
    data = ids, torch.randn(256, 3, 4) / 10, ids[:, -1]
    post = deep.fit(Everything(), data, "categorical", method, epochs=15, samples=4, **options)
    assert post.evaluate(data)["accuracy"] > 0.7
    assert post.predict(data).epistemic.median() > 1e-6


@pytest.mark.parametrize("method", LEARNED)
def test_members_resume_exactly_and_are_stored_whole(
    mlp, simulate, fit, method, tmp_path, monkeypatch
):
    net = mlp(1, nn.BatchNorm1d(8))
    data, held = (simulate(net, "gaussian", 64) for _ in range(2))

    def run(**more):
        return fit(
            net, data, "gaussian", method, epochs=4, members=2, samples=2, validation=held, **more
        )

    truth, write, written = run(), loop.Checkpoint.write, []

    def write_and_stop(checkpoint, state):
        write(checkpoint, state)
        written.append(0)
        if len(written) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop.Checkpoint, "write", write_and_stop)
    with pytest.raises(KeyboardInterrupt):
        run(checkpoint=tmp_path / "run")
    run(checkpoint=tmp_path / "run").save(tmp_path / "post")
    found = deep.load(tmp_path / "post", net)
    assert len(written) in (4, 8)
    assert found.settings == truth.settings
    assert torch.equal(found.predict(data[0]).total, truth.predict(data[0]).total)


def test_stored_draws_stay_within_their_budget(mlp, simulate):
    net = mlp(1)
    data = simulate(net, "gaussian", 64)
    post = deep.fit(net, data, "gaussian", "sgld", epochs=30, memory=5 * 41 * 4)
    assert post.settings["samples"] == 5
    with pytest.raises(InputError, match="fewer than two draws of 164 bytes"):
        deep.fit(net, data, "gaussian", "sgld", memory=200)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sghmc", "ivon"])
def test_the_two_uncertainties_of_a_curve_with_a_gap(method):
    def fitted_to(rows):
        x = (1 + 2 * torch.rand(rows, 1)) * torch.randn(rows, 1).sign()
        y = x.sin() + (0.25 + 0.06 * x) * torch.randn(rows, 1)
        net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 2))
        return deep.fit(net, (x, y), "heteroscedastic", method, members=4, samples=32)

    few, many = fitted_to(150), fitted_to(2400)
    within, gap, beyond = (
        torch.tensor(x)[:, None] for x in ([-2.5, -1.5, 1.5, 2.5], [0.0], [-6.0, 6])
    )
    assert_close(many.predict(within).aleatoric.sqrt(), 0.25 + 0.06 * within, rtol=0.2, atol=0)
    near = many.predict(within).epistemic.mean()
    assert near < few.predict(within).epistemic.mean() / 2
    assert many.predict(gap).epistemic > near
    assert many.predict(beyond).epistemic.min() > 3 * near


def test_an_attack_on_a_linear_model_reaches_the_worst_corner():
    nets, x = [nn.Linear(4, 1) for _ in range(2)], torch.rand(30, 4)
    nets[0].weight.data[:], nets[1].weight.data[:] = (
        torch.tensor([[-1.0, 1, 1, -4], [4, 4, -4, 1]]) / 50
    )
    y = torch.randint(2, (30,))
    for net in nets:
        net.bias.data.zero_()
    post = deep.fit(nets, (x, y), "bernoulli", "ensemble")
    # Each member alone would lead the attack astray in some input.
    corner = x + 0.1 * (1 - 2 * y[:, None]) * torch.tensor([1, 1, -1, -1])
    assert_close(deep.attack(post, x, y, 0.1, bounds=(0, 1)), corner.clamp(0, 1))
    assert_close(deep.attack(post, x, y, 0), x)


@pytest.mark.parametrize(
    "options", [{"method": "laplace", "weights": "all"}, {"method": "dropout", "samples": 4}]
)
def test_an_attack_lowers_the_likelihood_under_any_posterior(mlp, simulate, options):
    net = mlp(1, nn.Dropout(0.1))
    x, y = simulate(net, "gaussian", 50)
    post = deep.fit(net, (x, y), "gaussian", **options)
    moved = deep.attack(post, x, y, 0.5, steps=5)
    assert (moved - x).abs().max() <= 0.5 + 1e-6
    assert post.evaluate((moved, y))["rmse"] > 1.2 * post.evaluate((x, y))["rmse"]


def test_adversarial_training_gives_up_features_that_an_attack_can_flip(tagger, tokens):
    def rows(count):
        y = torch.randint(2, (count, 1))
        return (2 * y - 1) * torch.tensor([1.0, *[0.2] * 8]) + torch.randn(count, 9) * torch.tensor(
            [0.6, *[0.1] * 8]
        ), y

    data, (x, y) = rows(256), rows(500)
    plain = deep.fit(nn.Linear(9, 1), data, "bernoulli", "vi", epochs=20, samples=8)
    robust = deep.fit(
        nn.Linear(9, 1),
        data,
        "bernoulli",
        "adversarial",
        epochs=60,
        samples=64,
        epsilon=0.4,
        attack_steps=2,
    )
    before, after = (
        p.evaluate((deep.attack(p, x, y, 0.4, steps=5), y))["accuracy"] for p in (plain, robust)
    )
    assert before < 0.4
    assert after == pytest.approx(
        0.841, abs=0.06
    )  # Φ((1 − 0.4) / 0.6), from the first feature alone
    with pytest.raises(InputError, match="floating-point inputs"):
        deep.fit(tagger, tokens(), "categorical", "adversarial")


@pytest.mark.parametrize("name", deep.optim.__all__)
def test_an_optimiser_serves_an_ordinary_loop(name):
    """Copies of the mean of 20 observations at 1, under a prior of precision 5: N(0.8, 0.2²)."""
    weight = nn.Parameter(torch.zeros(4000))
    options = {"lr": 0.02, "betas": (0.9, 0.99)} if name == "IVON" else {"burn_in": 100}
    optimizer = getattr(deep.optim, name)([weight], data_size=20, prior_precision=5, **options)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.3, 800)

    def closure():
        optimizer.zero_grad()
        (loss := ((weight - 1) ** 2).sum() / 2).backward()
        return loss

    for step in range(800):
        optimizer.step(closure)
        schedule.step()
        if step == 400:
            optimizer.load_state_dict(optimizer.state_dict())
    assert weight.mean().item() == pytest.approx(0.8, abs=4.5 * 0.2 / 4000**0.5)
    assert weight.std().item() == pytest.approx(0.2, rel=4.5 / 8000**0.5 + 0.02)
    if name == "IVON":
        with optimizer.at_mean():
            assert weight.std() < 0.03
        assert weight.std() > 0.15


@pytest.mark.parametrize("name", ["SGLD", "SGHMC"])
def test_a_sampler_reaches_a_distant_and_narrow_posterior(name):
    """Copies of the mean of 10,000 observations at 2, in batches of 100; the rate is a group's."""
    weight = nn.Parameter(torch.zeros(2000))
    optimizer = getattr(deep.optim, name)(
        [{"params": [weight], "lr": 0.03}], 1e-4, data_size=10_000
    )
    for _ in range(2500):
        weight.grad = weight.detach() - 2 + torch.randn(2000) / 10
        optimizer.step()
    assert weight.mean().item() == pytest.approx(2, abs=0.002)
    assert 0.93 < weight.std() / 0.01 < 1.07 * 1.2**0.5


@pytest.mark.parametrize("method", ["vi", "ivon"])
@pytest.mark.slow
def test_a_weight_that_the_data_never_reach_keeps_its_prior_despite_early_stopping(fit, method):
    data, held = ((torch.randn(n, 2) * torch.tensor([1, 0]), torch.randn(n)) for n in (4000, 40))
    options = {"validation": held, "prior_precision": 1, "epochs": 40, "samples": 2}
    post = fit(nn.Linear(2, 1), data, "gaussian", method, **options)
    assert post._fitted.approximation.normal.sd[1].item() == pytest.approx(1, abs=0.4)


def test_a_weight_with_a_second_use_keeps_one_draw_for_both():
    class Cancelling(nn.Linear):
        def forward(self, x):
            return super().forward(x) - x @ self.weight.T

    data = torch.randn(64, 2), torch.randn(64)
    post = deep.fit(Cancelling(2, 1, False), data, "gaussian", "vi", prior_precision=1, epochs=300)
    assert_close(post._fitted.approximation.normal.sd, torch.ones(2), rtol=0.05, atol=0)


def test_an_attack_reaches_a_very_sure_network_and_leaves_masks_alone():
    class Sure(nn.Module):
        def forward(self, x, attention_mask):
            return functional.pad(300 * x * attention_mask, (1, 0))

    inputs = {"x": torch.randn(50, 1), "attention_mask": torch.ones(50, 1)}
    y = (inputs["x"][:, 0] > 0).long()
    moved = deep.attack(deep.fit(Sure(), (inputs, y), "categorical", "map"), inputs, y, 1)
    assert_close(moved, inputs | {"x": inputs["x"] - inputs["x"].sign()})
