"""Every method on LeNet-5 and Fashion-MNIST, one to a core, with MNIST as the unknown inputs."""

import argparse
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
from torch.nn import functional

from benchmarks.markdown import header, row
from benchmarks.networks import tasks
from benchmarks.networks.measure import accuracy, auroc, ece, entropy, nll
from credibly import CrediblyWarning, deep

EPSILON, ATTACKED_ROWS = 0.1, 500
ATTACK = {"epsilon": EPSILON, "bounds": (0, 1)}
METHODS = {
    "adversarial": ("adversarial", {"attack_steps": 3, **ATTACK}),
    "ensemble": ("ensemble", {}),
    "adversarially trained, plain": (None, {}),
    **{name: (name, {}) for name in ("vi", "ivon", "variational_dropout", "concrete_dropout")},
    **{name: (name, {}) for name in ("sgld", "sghmc", "dropout", "map")},
    "swag": ("swag", {"trained": False}),
    "laplace": ("laplace", {}),
    "vi, temperature 0.1": ("vi", {"temperature": 0.1}),
}


def train_against_attack(net, x, y, epochs, steps=3):
    """Madry et al. (2018), on the schedule that `adversarial` has."""
    total, optimizer = epochs * len(x.split(128)), torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total, pct_start=0.03)
    batches = (rows for _ in range(epochs) for rows in torch.randperm(len(x)).split(128))
    for step, rows in enumerate(batches):
        reach = EPSILON * min((step + 1) / (0.2 * total), 1)
        low, high = (x[rows] - reach).clamp(0, 1), (x[rows] + reach).clamp(0, 1)
        moved = torch.lerp(low, high, torch.rand_like(low))
        for _ in range(steps):
            loss = functional.cross_entropy(net(moved.requires_grad_()), y[rows])
            moved = (
                moved.detach() + 2.5 * reach / steps * torch.autograd.grad(loss, moved)[0].sign()
            )
            moved = moved.clamp(low, high)
        optimizer.zero_grad()
        functional.cross_entropy(net(moved), y[rows]).backward()
        optimizer.step()
        schedule.step()
    return net


def measure(label, epochs):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    warnings.simplefilter("ignore", CrediblyWarning)
    (method, options), (train, held, (x, y), unknown) = METHODS[label], tasks.fashion_rows()
    net, began = tasks.lenet(0.2 * (method == "dropout")), time.process_time()
    if method is None:
        post = deep.fit(train_against_attack(net, *train, epochs), train, "categorical", "map")
    else:
        options |= {"validation": held, "early_stopping": False} if method == "laplace" else {}
        post = deep.fit(net, train, "categorical", method, epochs=epochs, **options)
    fitted = time.process_time()
    known = post.predict(x)
    predicted = time.process_time()
    p, unknown = known.mean, post.predict(unknown[:2000])
    scores = (
        (known.epistemic, unknown.epistemic)
        if post.method != "map"
        else map(entropy, (p, unknown.mean))
    )
    robust = ""
    if "adversarial" in label or label in ("map", "vi"):
        x, y_few = x[:ATTACKED_ROWS], y[:ATTACKED_ROWS]
        robust = f"{accuracy(post.predict(deep.attack(post, x, y_few, **ATTACK)).mean, y_few):.1%}"
    figures = (
        f"{nll(p, y):.3f}",
        f"{accuracy(p, y):.1%}",
        f"{ece(p, y):.3f}",
        f"{auroc(*scores):.2f}",
    )
    row(label, *figures, robust, f"{fitted - began:.0f}", f"{predicted - fitted:.1f}")
    if "sparsity" in post.settings:
        pruned = post.pruned()
        p = pruned(x).detach().softmax(1)
        row(
            f"the same, {pruned.sparsity:.0%} pruned",
            f"{nll(p, y):.3f}",
            f"{accuracy(p, y):.1%}",
            f"{ece(p, y):.3f}",
            *[""] * 4,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    header("method", "NLL", "accuracy", "ECE", "AUROC", "under attack", "fit, s", "predict, s")
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(measure, epochs=options.epochs), options.methods))


if __name__ == "__main__":
    main()
