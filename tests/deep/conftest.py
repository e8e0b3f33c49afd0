"""Small problems whose truth is known."""

import warnings

import pytest
import torch
from torch import nn

from credibly import CrediblyWarning, deep

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def fit():
    """`deep.fit`, for tests with too few validation rows for a good verdict."""

    def quietly(*args, **kwargs):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The verdict is", CrediblyWarning)
            return deep.fit(*args, **kwargs)

    return quietly


@pytest.fixture(scope="session")
def mlp():
    def build(outputs, *middle, width=8):
        return nn.Sequential(nn.Linear(3, width), *middle, nn.Tanh(), nn.Linear(width, outputs))

    return build


@pytest.fixture(scope="session")
def simulate():
    """Rows whose targets come from `net` itself, with its logits or its noise times `factor`."""

    @torch.no_grad()
    def rows(net, likelihood, count, factor=1.0):
        x = 2 * torch.randn(count, 3, dtype=next(net.parameters()).dtype)
        was_training = net.training
        outputs = net.eval()(x)
        net.train(was_training)
        if likelihood == "categorical":
            return x, torch.distributions.Categorical(logits=outputs * factor).sample()
        if likelihood == "bernoulli":
            return x, torch.bernoulli((outputs * factor).sigmoid())
        if likelihood == "gaussian":
            return x, outputs + 0.3 * factor * torch.randn_like(outputs)
        mean, log_variance = outputs.chunk(2, -1)
        return x, mean + factor * (log_variance / 2).exp() * torch.randn_like(mean)

    return rows


@pytest.fixture
def classifier(mlp):
    """It is right about four times in five."""
    net = mlp(4)
    net[-1].weight.data *= 8
    return net


class Tagger(nn.Module):
    """A label for each token, from a head that is tied to the embedding."""

    def __init__(self):
        super().__init__()
        self.embedding, self.mix = nn.Embedding(5, 3), nn.Linear(3, 3)
        self.head = nn.Linear(3, 5, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, input_ids, attention_mask=None):
        return {"logits": self.head(self.mix(self.embedding(input_ids)).tanh())}


@pytest.fixture
def tagger():
    return Tagger()


@pytest.fixture
def tokens():
    """Dict batches of different lengths, padded with ignored labels."""

    def batch(rows, length):
        mask = torch.arange(length) < torch.randint(2, length + 1, (rows, 1))
        ids = torch.randint(5, (rows, length))
        labels = torch.where(mask, (ids + torch.randint(1, 3, ids.shape)) % 5, -100)
        return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}

    return lambda: [batch(7, 4), batch(6, 6), batch(8, 3)]
