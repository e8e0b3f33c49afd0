"""The trained networks and their data. It needs only PyTorch, so the peers use it too."""

import csv
import gzip
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

DATA = Path(os.environ.get("CREDIBLY_DATA", "../shared/data"))
FASHION = Path(os.environ.get("CREDIBLY_FASHION", "/usr/share/datasets/fashion-mnist"))
CACHE = Path("build/benchmarks")
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
KNOWN_INTENTS = 60


class Task(NamedTuple):
    net: nn.Module
    train: tuple
    validation: tuple
    test: tuple
    unknown: torch.Tensor


def cached(name, make):
    if not (path := CACHE / f"{name}.pt").exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        torch.save(make(), path)
    return torch.load(path)


def train(net, x, y, epochs):
    """Plain training: Adam at 0.001, in batches of 128."""
    optimizer = torch.optim.Adam(net.parameters(), 1e-3)
    for _ in range(epochs):
        for rows in torch.randperm(len(x)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x[rows]), y[rows]).backward()
            optimizer.step()
    return net


def split(x, y, seed):
    """Training rows, and a tenth held out."""
    order = torch.randperm(len(x), generator=torch.Generator().manual_seed(seed))
    held, kept = order[: len(x) // 10], order[len(x) // 10 :]
    return (x[kept], y[kept]), (x[held], y[held])


def trained(name, net, rows, epochs):
    net.load_state_dict(cached(name, lambda: train(net, *rows, epochs).state_dict()))
    return net.eval()


def lenet(dropout=0.0):
    def dense(inputs, outputs):
        return [*([nn.Dropout(dropout)] if dropout else []), nn.Linear(inputs, outputs)]

    net = nn.Sequential(
        *(nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()),
        *(*dense(400, 120), nn.ReLU(), *dense(120, 84), nn.ReLU(), *dense(84, 10)),
    )
    return net.to(memory_format=torch.channels_last)  # twice as fast on a CPU


def images(pixels):
    return torch.tensor(pixels.reshape(-1, 1, 28, 28)) / 255


def fashion_rows(seed=0):
    def read(name, header):
        return np.frombuffer(
            gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes()), np.uint8
        )[header:]

    def part(name):
        labels = torch.tensor(read(f"{name}-labels-idx1", 8)).long()
        return images(read(f"{name}-images-idx3", 16)), labels

    return *split(*part("train"), seed), part("t10k"), images(np.load(DATA / "mnist/test.npz")["x"])


def fashion(seed=0):
    rows = fashion_rows(seed)
    torch.manual_seed(seed)
    return Task(trained(f"lenet-{seed}", lenet(), rows[0], 30), *rows)


class Encoder(nn.Module):
    """Sentence embeddings, as the model's card makes them: the mean token, at unit length."""

    def __init__(self):
        from transformers import AutoModel

        super().__init__()
        self.model = AutoModel.from_pretrained(ENCODER).eval()

    def forward(self, input_ids, attention_mask):
        tokens = self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return nn.functional.normalize((tokens * attention_mask[..., None]).sum(1), dim=1)


def queries(part):
    with (DATA / f"banking77/{part}.csv").open(encoding="utf-8", newline="") as file:
        return tuple(zip(*((r["text"], r["category"]) for r in csv.DictReader(file)), strict=True))


def tokenised(texts):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    options = {"padding": True, "return_tensors": "pt", "return_token_type_ids": False}
    return [tokenizer(texts[at : at + 64], **options) for at in range(0, len(texts), 64)]


@torch.no_grad()
def embedded(texts):
    order, encoder = np.argsort([len(text) for text in texts]), Encoder()
    batches = tokenised([texts[row] for row in order])
    return torch.cat([encoder(**batch) for batch in batches])[np.argsort(order)]


def banking(seed=0):
    intents = np.random.default_rng(seed).permutation(sorted(set(queries("train")[1]))).tolist()

    def part(name):
        texts, labels = queries(name)
        x = cached(f"banking-{name}", lambda: embedded(texts))
        y = torch.tensor([intents.index(label) for label in labels])
        return (x[y < KNOWN_INTENTS], y[y < KNOWN_INTENTS]), x[y >= KNOWN_INTENTS]

    rows, validation = split(*part("train")[0], seed)
    torch.manual_seed(seed)
    head = nn.Sequential(nn.Linear(384, 256), nn.ReLU(), nn.Linear(256, KNOWN_INTENTS))
    return Task(trained(f"head-{seed}", head, rows, 60), rows, validation, *part("test"))


TASKS = {"banking": banking, "fashion": fashion}
