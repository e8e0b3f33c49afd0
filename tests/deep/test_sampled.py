"""The methods that predict by Monte Carlo, each against a closed form."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal
from torch.nn import functional
from torch.testing import assert_close

from credibly import InputError, deep
from credibly.deep.core import approximation
from credibly.deep.core.likelihoods import Categorical, Heteroscedastic
from credibly.deep.core.predictive import Pool
from credibly.deep.methods.swag import Swag

DRAWS = 1500
VARIANCE_ERROR = 4.5 * (2 / DRAWS) ** 0.5


class Masked(nn.Module):
    """Dropout at a rate of a quarter, spelt in some way, and then a linear layer."""

    def __init__(self, drop):
        super().__init__()
        self.drop, self.layer, self.linear = drop, nn.Dropout(0.25), nn.Linear(12, 1)

    def forward(self, x):
        return self.linear(self.drop(self, x))


SPELLINGS = {
    "layer": lambda m, x: m.layer(x) + 100 * m.training,
    "functional": lambda m, x: functional.dropout(x, 0.25, m.training) + 100 * m.training,
    "builtin": lambda m, x: torch.dropout(x, 0.25, m.training),
    "guarded": lambda m, x: functional.dropout(x, 0.25) if m.training else x,
    "rate": lambda m, x: functional.dropout(x, 0.25 * m.training),
    "by hand": lambda m, x: x * torch.bernoulli(0 * x + 0.75) / 0.75 if m.training else x,
    "beside one that is off": lambda m, x: functional.dropout(m.layer(x), 0.9, False),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dropout_has_the_variance_of_its_masks(spelling):
    net, x = Masked(SPELLINGS[spelling]).eval(), torch.randn(6, 12)
    prediction = deep.fit(net, (x, x[:, :1]), "gaussian", "dropout", samples=DRAWS).predict(x)
    variance = (x**2 @ net.linear.weight.T**2).detach() / 3
    assert_close(prediction.epistemic, variance, rtol=VARIANCE_ERROR, atol=0)
    assert ((prediction.mean - net(x)).abs() < 4.5 * (variance / DRAWS).sqrt()).all()


def test_rows_of_a_batch_get_their_own_masks():
    x = torch.ones(200, 12)
    post = deep.fit(Masked(SPELLINGS["layer"]), (x, x[:, 0]), "gaussian", "dropout", samples=2)
    assert len(post.predict(x).mean.unique()) > 150


def test_dropout_leaves_batch_normalisation_in_evaluation_mode():
    net = nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(1e-9), nn.Linear(12, 1))
    x = 5 + torch.randn(30, 12)
    post = deep.fit(net, (x, x[:, :1]), "gaussian", "dropout", samples=4)
    assert_close(post.predict(x).mean, net.eval()(x))


class Pooled(nn.Module):
    def __init__(self, body, run):
        super().__init__()
        self.body, self.run, self.head = body, run, nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.run(self, x)[:, 0])


def encoder(rate, attention):
    layer = nn.TransformerEncoderLayer(4, 2, 8, rate, batch_first=True)
    layer.self_attn.dropout = attention
    return nn.TransformerEncoder(layer, 1), lambda m, x: m.body(x)


def attend(module, x):
    return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.3 * module.training)


HIDDEN = {
    "encoder": lambda: encoder(0.2, 0.2),
    "its attention alone": lambda: encoder(0, 0.3),
    "fused attention": lambda: (None, attend),
    "recurrent": lambda: (
        nn.LSTM(4, 4, 2, dropout=0.3, batch_first=True),
        lambda m, x: m.body(x)[0],
    ),
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_dropout_within_attention_and_recurrence_is_as_in_training(kind):
    net, x = Pooled(*HIDDEN[kind]()), torch.randn(1, 5, 4).expand(40, 5, 4)
    found = deep.fit(net, (x, torch.randn(40)), "gaussian", "dropout", samples=100).predict(x)
    draws = net.train()(x.repeat(100, 1, 1)).detach()
    error = ((draws - draws.mean()) ** 2).std() * (2 / 4000) ** 0.5
    assert abs(found.epistemic.mean() / 0.99 - draws.var()) < 4.5 * error < draws.var() / 2


@pytest.mark.parametrize("middle", [[], [nn.Dropout(0.0)]])
@pytest.mark.parametrize(("method", "lack"), [("dropout", "dropout"), ("batchnorm", "batch norm")])
def test_a_module_without_the_layer_is_refused(mlp, middle, method, lack):
    with pytest.raises(InputError, match=f"has no {lack}"):
        deep.fit(mlp(1, *middle), (torch.randn(99, 3), torch.randn(99)), "gaussian", method)


def test_batch_normalisation_varies_as_a_training_batch_does():
    net = nn.Sequential(nn.BatchNorm1d(1, affine=False), nn.Dropout(0.5))
    x, new = 3 + 2 * torch.randn(4000, 1), torch.tensor([[3.0], [9.0]])
    post = deep.fit(net, (x, x), "gaussian", "batchnorm", batch_size=40, samples=DRAWS)
    batches = x[torch.randint(4000, (50_000, 40)), 0]
    draws = (new - batches.mean(1)) / batches.std(1, correction=0)
    prediction = post.predict(new)
    assert_close(prediction.epistemic[:, 0], draws.var(1), rtol=1.2 * VARIANCE_ERROR, atol=0)
    assert ((prediction.mean[:, 0] - draws.mean(1)).abs() < 4.5 * draws.std(1) / DRAWS**0.5).all()
    assert_close(post.predict(new[1:]).mean, prediction.mean[1:])


def test_a_list_of_modules_is_their_mixture(mlp, simulate):
    nets = [mlp(4), mlp(4, width=5), mlp(4)]
    x, y = simulate(nets[0], "categorical", 20)
    prediction = deep.fit(nets, (x, y), "categorical", "ensemble").predict(x)
    p = torch.stack([net(x).softmax(1) for net in nets])
    assert_close(prediction.mean, p.mean(0))
    assert_close(prediction.aleatoric, torch.special.entr(p).sum(2).mean(0))
    assert_close(prediction.total, torch.special.entr(p.mean(0)).sum(1))
    assert_close(prediction.log_prob(y), p.mean(0)[range(20), y].log())


def test_a_regression_ensemble_is_a_mixture_of_normals(mlp, simulate):
    nets = [mlp(2) for _ in range(3)]
    x, y = simulate(nets[0], "heteroscedastic", 20)
    prediction = deep.fit(nets, (x, y), "heteroscedastic", "ensemble").predict(x)
    means, log_variances = torch.stack([net(x) for net in nets]).chunk(2, -1)
    normals = Normal(means, (log_variances / 2).exp())
    assert_close(prediction.epistemic, means.var(0, correction=0))
    assert_close(prediction.aleatoric, normals.variance.mean(0))
    assert_close(prediction.log_prob(y), normals.log_prob(y).exp().mean(0).log()[:, 0])
    for end, share in zip(prediction.interval(0.9), (0.05, 0.95), strict=True):
        assert_close(normals.cdf(end).mean(0), torch.full_like(y, share))


def test_a_list_that_is_no_ensemble_is_refused(mlp):
    net, data = mlp(2), (torch.randn(9, 3), torch.randint(2, (9,)))
    for nets, method, message in (
        ([net, net], "ensemble", "same weights"),
        ([net, mlp(3)], "ensemble", "outputs of one shape"),
        ([net, mlp(2)], "laplace", 'method="ensemble"'),
    ):
        with pytest.raises(InputError, match=message):
            deep.fit(nets, data, "categorical", method)


@settings(max_examples=25)
@given(st.integers(1, 100), st.floats(0.01, 30))
def test_a_pool_of_any_size_keeps_the_moments_in_bounded_memory(count, scale):
    outputs = scale * torch.randn(count, 5, 2, generator=torch.Generator().manual_seed(count))
    numbers, classes = Pool(count), Pool(count)
    for draw in outputs.double():
        numbers.add(Heteroscedastic().predictive(draw))
        classes.add(Categorical().predictive(draw))
    means, log_variances = outputs.double().chunk(2, -1)
    mixture = numbers.mixture()
    assert mixture.means.shape[-1] == min(count, 32)
    assert_close(mixture.mean, means.mean(0))
    assert_close(mixture.epistemic, means.var(0, correction=0))
    assert_close(mixture.aleatoric, log_variances.exp().mean(0))
    assert_close(classes.mixture().mean, outputs.double().softmax(-1).mean(0))


def test_draws_serve_one_chunk_of_batches_at_a_time(mlp, simulate, monkeypatch):
    net = mlp(3)
    x, y = simulate(net, "categorical", 60)
    post = deep.fit(net, (x, y), "categorical", "swag", epochs=20, samples=5)
    whole, fetched = post.predict(x).mean, []
    monkeypatch.setattr(approximation, "_CHUNK", 100)
    assert_close(post.predict([(part,) for part in x.split(10)]).mean, whole)
    batches = (fetched.append(0) or SimpleNamespace(inputs=part, rows=10) for part in x.split(10))
    next(post._fitted.approximation.stream(batches, 3))
    assert len(fetched) == 2


@pytest.mark.parametrize("rank", [0, 20])
def test_swag_has_the_moments_of_the_weights_that_it_passed(simulate, rank, monkeypatch):
    passed, after = [], Swag.learner.after

    def note(learner, step):
        passed.append(learner.weights.detach()[0].clone())
        after(learner, step)

    monkeypatch.setattr(Swag.learner, "after", note)
    net = nn.Linear(3, 1)
    x, y = simulate(net, "gaussian", 160)
    post = deep.fit(net, (x, y), "gaussian", "swag", epochs=20, rank=rank, samples=DRAWS)
    iterates, design = torch.stack(passed), functional.pad(x[:8], (0, 1), value=1)
    assert len(iterates) == 100
    deviations = iterates[4::5] - iterates.mean(0)
    covariance = iterates.var(0).diag()
    covariance = (covariance + deviations.T @ deviations / 19) / 2 if rank else covariance
    prediction, variance = post.predict(x[:8]), (design @ covariance * design).sum(1)
    assert_close(prediction.epistemic[:, 0], variance, rtol=VARIANCE_ERROR, atol=0)
    error = prediction.mean[:, 0] - design @ iterates.mean(0)
    assert (error.abs() < 4.5 * (variance / DRAWS).sqrt()).all()


def test_swag_refreshes_the_batch_statistics_of_each_draw():
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 1))
    x = 4 + torch.randn(128, 3)
    post = deep.fit(net, (x, x[:, 0]), "gaussian", "swag", epochs=20, samples=6)
    draws = list(post._fitted.approximation.weights())
    for weights in draws:
        hidden = functional.linear(x, weights["0.weight"], weights["0.bias"])
        assert_close(weights["1.running_mean"], hidden.mean(0))
        assert_close(weights["1.running_var"], hidden.var(0, correction=0))
    assert not torch.allclose(draws[0]["1.running_mean"], draws[1]["1.running_mean"])


def test_a_list_of_batches_is_cut_to_the_batch_size():
    net, x = nn.BatchNorm1d(1, affine=False), torch.randn(2000, 1)
    post = deep.fit(net, [(x, x)], "gaussian", "batchnorm", batch_size=50, samples=400)
    assert post.predict(torch.zeros(1, 1)).epistemic.item() == pytest.approx(1 / 47, rel=0.3)
    with pytest.raises(InputError, match="cannot be joined"):
        deep.fit(net, [(x[:9], x[:9])] * 9, "gaussian", "batchnorm", batch_size=50)


def test_swag_gives_a_variance_to_weights_that_decay_to_nothing():
    net, x = nn.Linear(200, 1), functional.pad(torch.randn(64, 1), (0, 199))
    post = deep.fit(net, (x, x[:, 0]), "gaussian", "swag", trained=False, epochs=300, samples=4)
    assert post.predict(x[:2]).epistemic.isfinite().all()
