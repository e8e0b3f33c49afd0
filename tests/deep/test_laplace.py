"""Each curvature against the exact matrix, and the posterior against linear regression."""

from math import log

import pytest
import torch
from torch import nn
from torch.distributions import MultivariateNormal
from torch.func import functional_call, hessian, jacrev, vmap
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from credibly import InputError, deep
from credibly.deep.methods.laplace import any_weights, curvature, laplace

WIDTHS = {"categorical": 3, "bernoulli": 2, "gaussian": 2, "heteroscedastic": 2}


def fisher(likelihood, output):
    """Of one row, from the second derivative of a KL divergence."""

    def divergence(other):
        if likelihood == "categorical":
            return -(output.softmax(0) * other.log_softmax(0)).sum()
        if likelihood == "bernoulli":
            p = output.sigmoid()
            return -(p * other.sigmoid().log() + (1 - p) * (-other).sigmoid().log()).sum()
        if likelihood == "gaussian":
            return ((other - output) ** 2).sum() / 2
        return (other[1] + (output[1].exp() + (output[0] - other[0]) ** 2) / other[1].exp()) / 2

    return hessian(divergence)(output)


def exact(net, inputs, likelihood, groups, kept=None):
    """The Gauss-Newton matrix and the Jacobian, with each group's weights side by side."""
    weights = {name: w.detach() for name, w in net.named_parameters()}

    def outputs(weights):
        found = functional_call(net, weights, inputs)
        return (found["logits"] if isinstance(found, dict) else found).flatten(0, -2)

    parts = jacrev(outputs)(weights)
    jacobian = torch.cat(
        [
            torch.cat(
                [torch.atleast_3d(parts[n]).reshape(*parts[n].shape[:3], -1) for n in names], 3
            ).flatten(2)
            for names in groups
        ],
        2,
    )
    fishers = vmap(lambda row: fisher(likelihood, row))(outputs(weights))
    if kept is not None:
        fishers = fishers * kept.reshape(-1, 1, 1)
    return torch.einsum("nkp,nkl,nlq->pq", jacobian, fishers, jacobian), jacobian


def blocks_of(post):
    return post._fitted.approximation.blocks


def dense(block):
    height, width = block.eigenvalues.shape
    left = torch.eye(height).double() if block.left is None else block.left
    right = torch.eye(width).double() if block.right is None else block.right
    basis = torch.kron(left.contiguous(), right.contiguous())
    return basis * block.eigenvalues.flatten() @ basis.T


def kronecker(matrix, height):
    """The product of the partial traces, over the trace."""
    four = matrix.reshape(height, -1, height, len(matrix) // height)
    left, right = torch.einsum("aibi->ab", four), torch.einsum("aiaj->ij", four)
    return torch.kron(left.contiguous(), right.contiguous()) / matrix.trace()


def expected(matrix, structure, height):
    if structure == "kron":
        return kronecker(matrix, height)
    return matrix if structure == "full" else matrix.diag().diag()


@pytest.mark.parametrize("structure", ["diag", "kron", "full"])
@pytest.mark.parametrize("likelihood", WIDTHS)
class TestCurvature:
    @pytest.fixture
    def problem(self, mlp, simulate, likelihood):
        net = mlp(WIDTHS[likelihood], width=4).double()
        return net, simulate(net, likelihood, 25)

    def test_of_the_last_layer(self, problem, likelihood, structure):
        net, data = problem
        loader = DataLoader(TensorDataset(*data), 7, shuffle=True, drop_last=True)
        (block,) = blocks_of(deep.fit(net, loader, likelihood, "laplace", structure=structure))
        matrix, _ = exact(net, data[0], likelihood, [["2.weight", "2.bias"]])
        assert_close(dense(block), expected(matrix, structure, WIDTHS[likelihood]))

    def test_of_all_weights(self, problem, likelihood, structure):
        net, data = problem
        post = deep.fit(net, data, likelihood, "laplace", weights="all", structure=structure)
        assert len(blocks_of(post)) == (1 if structure == "full" else 2)
        for block in blocks_of(post):
            groups = [[name] for name in block.names] if structure == "full" else [block.names]
            matrix, _ = exact(net, data[0], likelihood, groups)
            assert_close(dense(block), expected(matrix, structure, len(block.eigenvalues)))


def test_tied_weights_a_sequence_axis_and_ignored_labels(tagger, tokens):
    net, batches = tagger.double(), tokens()
    post = deep.fit(net, batches, "categorical", "laplace", weights="all", structure="full")
    groups = [["embedding.weight"], ["mix.weight"], ["mix.bias"]]
    parts = (exact(net, b["input_ids"], "categorical", groups, b["labels"] >= 0) for b in batches)
    assert_close(dense(blocks_of(post)[0]), sum(matrix for matrix, _ in parts))


def test_the_last_layer_leaves_out_ignored_labels(tagger, tokens):
    net, batches = tagger.double(), tokens()
    net.head.weight = nn.Parameter(net.head.weight.detach().clone())
    (block,) = blocks_of(deep.fit(net, batches, "categorical", "laplace"))
    groups = [["head.weight"]]
    parts = (exact(net, b["input_ids"], "categorical", groups, b["labels"] >= 0) for b in batches)
    assert_close(dense(block), kronecker(sum(matrix for matrix, _ in parts), 5))


@pytest.mark.parametrize("structure", ["diag", "kron"])
def test_random_probes_estimate_a_convolution_without_bias(structure, monkeypatch):
    monkeypatch.setattr(any_weights, "_EXACT_OUTPUTS", 0)
    net = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Tanh(), nn.Flatten(), nn.Linear(6, 3)).double()
    x, y = torch.randn(1200, 1, 5).double(), torch.randint(3, (1200,))
    post = deep.fit(net, (x, y), "categorical", "laplace", weights=["0"], structure=structure)
    (block,) = blocks_of(post)
    names = ["0.weight", "0.bias"]
    truth = sum(exact(net, part, "categorical", [names])[0] for part in x.split(100))
    truth, probes = expected(truth, structure, 2), 600 if structure == "diag" else 120
    error = (dense(block) - truth).norm() / truth.norm()
    assert 0 < error < 3 * (2 / probes) ** 0.5


@pytest.mark.parametrize("weights", ["last_layer", "all"])
def test_a_long_side_keeps_its_diagonal(mlp, simulate, weights, monkeypatch):
    monkeypatch.setattr(curvature, "_LONGEST_SIDE", 2)
    net = mlp(3, width=4).double()
    data = simulate(net, "categorical", 25)
    post = deep.fit(net, data, "categorical", "laplace", weights=weights)
    matrix, _ = exact(net, data[0], "categorical", [["2.weight", "2.bias"]])
    assert_close(dense(blocks_of(post)[-1]), kronecker(matrix, 3).diag().diag())
    assert post.predict(data[0]).epistemic.min() > 0


class LinearRegression:
    def __init__(self, precision, noise, rows=40):
        self.x = torch.randn(rows, 3).double() @ torch.randn(3, 3).double() + 1
        self.y = self.x @ torch.tensor([1.0, -2, 0.5]).double() + noise * torch.randn(rows)
        self.design = functional.pad(self.x, (0, 1), value=1)
        self.set(precision, noise)

    def set(self, precision, noise):
        gram = self.design.T @ self.design / noise**2
        self.covariance = torch.linalg.inv(gram + precision * torch.eye(4).double())
        self.mean = self.covariance @ self.design.T @ self.y / noise**2
        self.net = nn.Linear(3, 1).double()
        self.net.weight.data[0], self.net.bias.data[0] = self.mean[:3], self.mean[3]

    def log_evidence(self, precision, noise):
        covariance = (
            self.design @ self.design.T / precision + noise**2 * torch.eye(len(self.y)).double()
        )
        return MultivariateNormal(0 * self.y, covariance).log_prob(self.y).item()

    def variances(self, x):
        design = functional.pad(x, (0, 1), value=1)
        return (design @ self.covariance * design).sum(1)


@pytest.mark.parametrize("batch_size", [3, 40])
@pytest.mark.parametrize("structure", ["kron", "full"])
@pytest.mark.parametrize("weights", ["last_layer", "all"])
def test_a_linear_module_is_bayesian_linear_regression(weights, structure, batch_size):
    truth, new = LinearRegression(2.5, 0.7), 3 * torch.randn(9, 3).double()
    batches = [*zip(truth.x.split(batch_size), truth.y.split(batch_size), strict=True)]
    options = {"weights": weights, "structure": structure, "prior_precision": 2.5, "noise": 0.7}
    post = deep.fit(truth.net, batches, "gaussian", "laplace", **options)
    prediction, y = post.predict(new), torch.randn(9).double()
    normal = torch.distributions.Normal(truth.net(new)[:, 0], (truth.variances(new) + 0.49).sqrt())
    assert_close(prediction.mean, normal.mean)
    assert_close(prediction.epistemic, truth.variances(new))
    assert_close(prediction.total, normal.variance)
    assert_close(prediction.log_prob(y), normal.log_prob(y))
    assert_close(prediction.interval(0.8), (*normal.icdf(y.new_tensor([[0.1], [0.9]])),))
    assert post.log_evidence == pytest.approx(truth.log_evidence(2.5, 0.7), abs=1e-5)


@pytest.mark.parametrize("fixed", [{}, {"noise": 0.9}, {"prior_precision": 4.0}], ids=str)
def test_tuning_by_evidence_settles_at_the_greatest_marginal_likelihood(fixed):
    truth = LinearRegression(1, 0.5)
    for _ in range(6):  # the mode moves with the prior
        post = deep.fit(truth.net, (truth.x, truth.y), "gaussian", "laplace", **fixed)
        found = {name: post.settings[name] for name in ("prior_precision", "noise")}
        truth.set(*found.values())
    assert {name: found[name] for name in fixed} == pytest.approx(fixed)
    for name in found.keys() - fixed:
        for factor in (0.98, 1.02):
            other = found | {name: found[name] * factor}
            assert truth.log_evidence(*other.values()) < truth.log_evidence(*found.values())


def test_the_evidence_is_in_the_units_of_the_targets():
    truth = LinearRegression(1, 0.5)
    small, large = (
        deep.fit(truth.net, (truth.x, truth.y * unit + 7), "gaussian", "laplace", epochs=30)
        for unit in (1, 1000)
    )
    assert small.log_evidence - large.log_evidence == pytest.approx(40 * log(1000), abs=1e-3)


def test_the_evidence_of_a_logistic_regression_matches_quadrature():
    x = torch.randn(300, 1).double()
    y, grid = torch.bernoulli(x.sigmoid()), torch.linspace(-1, 3, 4001).double()
    log_joint = functional.logsigmoid((2 * y - 1) * x * grid).sum(0) - grid**2 / 2
    net = nn.Linear(1, 1, bias=False).double()
    net.weight.data[:] = grid[log_joint.argmax()]
    post = deep.fit(net, (x, y), "bernoulli", "laplace", prior_precision=1)
    truth = log_joint.logsumexp(0).item() + log(0.001) - log(2 * torch.pi) / 2
    assert post.log_evidence == pytest.approx(truth, abs=0.01)  # Laplace's error is of order 1 / n


def test_random_projections_estimate_the_predictive_variance(mlp, simulate, monkeypatch):
    net = mlp(1).double()
    data = simulate(net, "gaussian", 50)
    options = {"weights": "all", "samples": 400}
    truth = deep.fit(net, data, "gaussian", "laplace", **options).predict(data[0]).epistemic
    monkeypatch.setattr(laplace, "EXACT_JACOBIAN", 0)
    post = deep.fit(net, data, "gaussian", "laplace", **options)
    assert post.settings["samples"] == 400
    assert_close(post.predict(data[0]).epistemic, truth, rtol=4.5 * (2 / 400) ** 0.5, atol=0)


@pytest.mark.parametrize("structure", ["diag", "kron", "full"])
@pytest.mark.parametrize("likelihood", WIDTHS)
def test_closed_forms_predict_as_jacobians_do(mlp, simulate, likelihood, structure):
    net = mlp(WIDTHS[likelihood]).double()
    data = simulate(net, likelihood, 30)
    closed, general = (
        deep.fit(net, data, likelihood, "laplace", weights=w, structure=structure).predict(data[0])
        for w in ("last_layer", ["2.weight", "2.bias"])
    )
    assert_close(closed.mean, general.mean, rtol=1e-4, atol=0)
    assert_close(closed.epistemic, general.epistemic, rtol=1e-3, atol=0)


@pytest.mark.parametrize(("rows", "tolerance"), [(2000, 0.05), (60, 0.25)])
@pytest.mark.parametrize("likelihood", ["categorical", "bernoulli"])
def test_the_class_predictive_follows_monte_carlo(simulate, likelihood, rows, tolerance):
    """The closed forms are exact for a narrow posterior, and close for a wide one."""
    net = nn.Linear(3, 3 if likelihood == "categorical" else 1).double()
    data = simulate(net, likelihood, rows)
    post = deep.fit(net, data, likelihood, "laplace", structure="full", prior_precision=1)
    matrix = sum(exact(net, x, likelihood, [["weight", "bias"]])[0] for x in data[0].split(100))
    new = 2 * torch.randn(12, 3).double()
    jacobian = exact(net, new, likelihood, [["weight", "bias"]])[1]
    normal = MultivariateNormal(0 * matrix[0], precision_matrix=matrix + torch.eye(len(matrix)))
    noise = normal.sample((20_000,))
    logits = net(new).detach() + vmap(jacobian.matmul)(torch.cat([noise, -noise]))
    p = (logits if likelihood == "categorical" else functional.pad(logits, (1, 0))).softmax(-1)
    entropy = torch.special.entr
    information = entropy(p.mean(0)).sum(1) - entropy(p).sum(2).mean(0)
    prediction = post.predict(new)
    assert_close(prediction.epistemic.flatten(), information, rtol=tolerance, atol=0)
    assert_close(prediction.mean, p.mean(0)[:, -net.out_features :], rtol=0, atol=tolerance / 8)


def test_the_backbone_sees_each_row_once_and_nothing_is_differentiated(classifier, simulate, fit):
    data, held = (simulate(classifier, "categorical", rows) for rows in (500, 200))
    seen = []
    classifier[0].register_forward_hook(lambda _, x, y: seen.append((len(y), y.requires_grad)))
    fit(classifier, data, "categorical", "laplace", validation=held)
    assert 700 <= sum(rows for rows, _ in seen) <= 715  # and a few to learn its shapes
    assert not any(is_tracked for _, is_tracked in seen)


class Reordered(nn.Module):
    def __init__(self, finish):
        super().__init__()
        self.head, self.body, self.unused = nn.Linear(4, 3), nn.Linear(3, 4), nn.Linear(4, 3)
        self.finish = finish

    def forward(self, x):
        return self.finish(self.head(self.body(x).tanh()))


@pytest.mark.parametrize(
    ("finish", "layer"), [(nn.Identity(), "head"), (nn.LogSoftmax(1), "head"), (torch.neg, None)]
)
def test_the_last_layer_is_the_one_whose_result_is_returned(simulate, finish, layer):
    net = Reordered(finish).double()
    data = simulate(net, "categorical", 30)
    post = deep.fit(net, data, "categorical", "laplace")
    assert post._fitted.approximation.layer == layer
    matrix, _ = exact(net, data[0], "categorical", [["head.weight", "head.bias"]])
    assert_close(dense(blocks_of(post)[0]), kronecker(matrix, 3))


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.mean, self.spread = nn.Linear(3, 4), nn.Linear(4, 1), nn.Linear(4, 1)

    def forward(self, x):
        hidden = self.body(x).tanh()
        return self.mean(hidden)[:, 0], self.spread(hidden)[:, 0]


def test_two_heads_are_both_the_last_layer():
    net, x = TwoHeads(), torch.randn(40, 3)
    post = deep.fit(net, (x, x[:, 0]), "heteroscedastic", "laplace")
    assert [block.names[0] for block in blocks_of(post)] == ["mean.weight", "spread.weight"]
    assert_close(post.predict(x).aleatoric, net(x)[1].exp())


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(3, 3).requires_grad_(False)
        self.lora_a, self.lora_b = nn.Linear(3, 1, bias=False), nn.Linear(1, 3, bias=False)

    def forward(self, x):
        return self.base(x) + self.lora_b(self.lora_a(x))


@pytest.mark.parametrize("weights", ["all", ["lora_a.weight", "lora_b"]])
def test_an_adapter_on_frozen_weights(simulate, weights):
    net = Adapted().double()
    data = simulate(net, "categorical", 30)
    post = deep.fit(net, data, "categorical", "laplace", weights=weights, structure="full")
    matrix, _ = exact(net, data[0], "categorical", [["lora_a.weight"], ["lora_b.weight"]])
    assert_close(dense(blocks_of(post)[0]), matrix)


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 4, batch_first=True), nn.Linear(4, 1)
        self.attention = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)

    def forward(self, x):
        return self.head(self.attention(self.lstm(x)[0]).mean(1))


def test_recurrent_and_attention_layers_by_either_route(monkeypatch):
    net, data = Sequences(), (torch.randn(20, 4, 3), torch.randn(20))
    options = {"weights": "all", "samples": 60}
    truth = deep.fit(net, data, "gaussian", "laplace", **options).predict(data[0]).epistemic
    monkeypatch.setattr(laplace, "EXACT_JACOBIAN", 0)
    found = deep.fit(net, data, "gaussian", "laplace", **options).predict(data[0]).epistemic
    assert (found / truth).log().abs().max() < 4.5 * (2 / 60) ** 0.5


def test_a_thousand_classes_take_no_backward_pass_for_each(mlp, monkeypatch):
    calls, grad = [], torch.autograd.grad
    monkeypatch.setattr(torch.autograd, "grad", lambda *a, **k: calls.append(k) or grad(*a, **k))
    data = torch.randn(200, 3), torch.randint(1000, (200,))
    post = deep.fit(
        mlp(1000), data, "categorical", "laplace", weights="all", structure="diag", samples=4
    )
    assert post.predict(data[0]).epistemic.min() > 0
    assert len(calls) <= 4 * 200
    assert not any(call["is_grads_batched"] for call in calls)


def test_validation_rows_set_the_noise_that_training_rows_understate(mlp, simulate):
    net = mlp(1)
    data, held = simulate(net, "gaussian", 200, 0.2), simulate(net, "gaussian", 2000)
    post = deep.fit(net, data, "gaussian", "laplace", validation=held)
    assert post.settings["noise"] == pytest.approx(0.3, rel=4 / (2 * 2000) ** 0.5 + 0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": ["2.wieght"]}, "Did you mean '2.weight'"),
        ({"weights": "last"}, "list of parameter names"),
        ({"structure": "kfac"}, "Unknown structure"),
        ({"prior_precision": 0}, "positive"),
        ({"noise": 1.0}, 'noise is for the "gaussian"'),
        ({"structure": "full"}, "up to 8,192 weights, and these are 9,003"),
    ],
)
def test_bad_options_are_named(mlp, options, message):
    data = torch.randn(9, 3), torch.randint(3, (9,))
    with pytest.raises(InputError, match=message):
        deep.fit(mlp(3, width=3000), data, "categorical", "laplace", **options)


def test_a_layer_without_forward_derivatives(monkeypatch):
    net = nn.Sequential(nn.EmbeddingBag(9, 3), nn.Linear(3, 1))
    data, options = (torch.randint(9, (30, 4)), torch.randn(30)), {"weights": "all", "samples": 200}
    truth = deep.fit(net, data, "gaussian", "laplace", **options).predict(data[0]).epistemic
    monkeypatch.setattr(laplace, "EXACT_JACOBIAN", 0)
    found = deep.fit(net, data, "gaussian", "laplace", **options).predict(data[0]).epistemic
    assert_close(found, truth, rtol=4.5 * (2 / 200) ** 0.5, atol=0)
