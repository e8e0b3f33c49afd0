"""Calibration, detection and speed of a trained network's posterior, beside laplace-torch."""

import argparse
import subprocess
import sys
import warnings
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.markdown import header, row
from benchmarks.networks import tasks
from benchmarks.networks.measure import auroc, ece, entropy, fastest, logits, nll, temperature
from credibly import CrediblyWarning, deep


def loaders(task):
    return (DataLoader(TensorDataset(*rows), 128) for rows in (task.train, task.validation))


def peer(python, name, seed, tuning):
    with TemporaryDirectory() as folder:
        path = Path(folder, "out.pt")
        module = "benchmarks.networks.peer_laplace"
        subprocess.run(
            [python, "-W", "ignore", "-m", module, name, str(seed), tuning, path], check=True
        )
        return torch.load(path)


def one_seed(name, seed, options):
    """For each method: probabilities of the test rows, the scores of those and of the unknown."""
    task = tasks.TASKS[name](seed)
    train, validation = loaders(task)
    known, unknown = (logits(task.net, x) for x in (task.test[0], task.unknown))
    plain = known.softmax(1), unknown.softmax(1)
    yield "plain, by maximum softmax probability", plain[0], [-p.amax(1) for p in plain], None
    t = temperature(logits(task.net, task.validation[0]), task.validation[1])
    scaled = (known / t).softmax(1), (unknown / t).softmax(1)
    yield "temperature scaling, by entropy", scaled[0], map(entropy, scaled), None
    for tuning in options.tunings[: 1 if seed else None]:  # the grid takes minutes
        found = peer(options.peers, name, seed, tuning)
        scores = map(entropy, (found["known"], found["unknown"]))
        yield (
            f"laplace-torch, prior by {tuning}",
            found["known"],
            scores,
            [*found["seconds"].values()],
        )
    for label, held in (("credibly, no validation", None), ("**credibly**", validation)):

        def fit(held=held):
            return deep.fit(task.net, train, "categorical", "laplace", validation=held)

        post = fit()
        ours = post.predict(task.test[0]), post.predict(task.unknown)
        seconds = fastest(fit, lambda post=post: post.predict(task.test[0]).epistemic, repeats=1)
        yield label, ours[0].mean, [p.epistemic for p in ours], seconds


def quality(name, options):
    table = defaultdict(list)
    for seed in range(options.seeds):
        y = tasks.TASKS[name](seed).test[1]
        for label, p, scores, seconds in one_seed(name, seed, options):
            table[label].append([nll(p, y), ece(p, y), auroc(*scores), *(seconds or [np.nan] * 2)])
            print(name, seed, label, np.round(table[label][-1], 4), file=sys.stderr, flush=True)
    header(name, "NLL", "ECE", "AUROC", "AUROC by seed", "fit, s", "predict, s")
    for label, runs in table.items():
        means, by_seed = np.mean(runs, 0), ", ".join(f"{run[2]:.3f}" for run in runs)
        times = ("" if np.isnan(x) else f"{x:.3g}" for x in means[3:])
        row(label, *(f"{x:.3f}" for x in means[:3]), by_seed, *times)


class Pipeline(torch.nn.Module):
    def __init__(self, head):
        super().__init__()
        self.encoder, self.head = tasks.Encoder(), head

    def forward(self, input_ids, attention_mask):
        return self.head(self.encoder(input_ids, attention_mask))


def read(prediction):
    return prediction.mean, prediction.aleatoric, prediction.epistemic


def costs():
    """Against the plain network at its best batch size."""

    def show(label, ours, plain, repeats=5):
        seconds, *others = fastest(ours, *plain, repeats=repeats)
        row(label, f"{seconds:.3g}", f"{min(others):.3g}", f"{seconds / min(others):.2f}")

    def passes(net, *inputs):
        return [lambda n=n: [logits(net, x, n) for x in inputs] for n in (128, 512)]

    header("", "credibly, s", "forward pass, s", "ratio")
    task = tasks.fashion()
    train, validation = loaders(task)

    def fit():
        return deep.fit(task.net, train, "categorical", "laplace", validation=validation)

    post = fit()
    show("LeNet: fit and tuning", fit, passes(task.net, task.train[0], task.validation[0]))
    show(
        "LeNet: prediction",
        lambda: read(post.predict(task.test[0])),
        passes(task.net, task.test[0]),
        15,
    )

    task, (texts, _) = tasks.banking(), tasks.queries("test")
    batches, pipeline = tasks.tokenised(texts[:640]), Pipeline(task.net).eval()
    labelled = [{**b, "labels": torch.zeros(64, dtype=torch.long)} for b in batches]
    whole = deep.fit(pipeline, labelled, "categorical", "laplace")
    plain = torch.no_grad()(lambda: [pipeline(**batch) for batch in batches])
    show(
        "Banking77: prediction, with the encoder", lambda: read(whole.predict(batches)), [plain], 3
    )
    post = deep.fit(task.net, task.train, "categorical", "laplace")
    show(
        "Banking77: prediction, head alone",
        lambda: read(post.predict(task.test[0])),
        passes(task.net, task.test[0]),
        15,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", required=True, help="a Python that has peers.txt installed")
    parser.add_argument("--tasks", nargs="*", choices=tasks.TASKS, default=list(tasks.TASKS))
    parser.add_argument("--tunings", nargs="*", default=["evidence", "grid"], help="of the peer")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", CrediblyWarning)
    for name in options.tasks:
        quality(name, options)
    costs()


if __name__ == "__main__":
    main()
