"""Metrics from bare probabilities, so that credibly's are not judged by its own code."""

import time

import torch
from scipy.optimize import minimize_scalar
from scipy.stats import mannwhitneyu


def entropy(p):
    return torch.special.entr(p).sum(1)


def auroc(known, unknown):
    return mannwhitneyu(unknown, known).statistic / (len(known) * len(unknown))


def nll(p, y):
    return -p[torch.arange(len(y)), y].log().mean().item()


def ece(p, y):
    confidence, choice = p.max(1)
    bins = (confidence * 15).long().clamp(max=14)
    return torch.bincount(bins, confidence - (choice == y).float()).abs().sum().item() / len(y)


def accuracy(p, y):
    return (p.argmax(1) == y).float().mean().item()


@torch.no_grad()
def logits(net, x, size=512):
    return torch.cat([net(part) for part in x.split(size)])


def temperature(logits, y):
    return minimize_scalar(lambda t: nll((logits / t).softmax(1), y), bounds=(0.5, 10)).x


def fastest(*calls, repeats=5):
    """The least seconds of each call. They take turns, as a machine's speed drifts."""

    def seconds(call):
        began = time.perf_counter()
        call()
        return time.perf_counter() - began

    return [
        min(times) for times in zip(*([*map(seconds, calls)] for _ in range(repeats)), strict=True)
    ]
