"""Sets and intervals with a stated coverage, by conformal prediction."""

import warnings
from math import ceil, inf

import torch
from torch import Tensor

from credibly.deep.core.predictive import Classes, Normals
from credibly.deep.core.randomness import uniforms
from credibly.errors import CrediblyWarning


def _tail(predictive: Classes) -> Tensor:
    """For each class, the probability of those that are less likely."""
    ordered, order = predictive.log_mean.double().sort(dim=-1, stable=True)
    below = torch.nn.functional.pad(ordered.exp().cumsum(-1)[..., :-1], (1, 0))
    return torch.empty_like(below).scatter_(-1, order, below)


def class_scores(predictive: Classes, keys: Tensor) -> Tensor:
    """The randomised adaptive score of each class (Romano, Sesia and Candès 2020), less 1.

    Without the random share of a class's own probability, the sets would cover too often. Summing
    from the least likely class keeps apart the scores of a network that is very sure.
    """
    share = uniforms(keys, predictive.log_mean.shape[:-1]).to(predictive.log_mean.device)
    return -_tail(predictive) - share[..., None] * predictive.log_mean.double().exp()


def label_scores(predictive: Classes, labels: Tensor, keys: Tensor) -> Tensor:
    """`class_scores` of the labels alone, which needs no sorting."""
    log_mean = predictive.log_mean.double()
    own, classes = log_mean.gather(-1, labels), torch.arange(log_mean.shape[-1]).to(labels)
    is_below = (log_mean < own) | (log_mean == own) & (classes < labels)
    share = uniforms(keys, log_mean.shape[:-1]).to(log_mean.device)
    return -(log_mean.exp() * is_below).sum(-1) - share * own[..., 0].exp()


def credible_sets(predictive: Classes, level: float) -> Tensor:
    """The fewest classes whose probability reaches `level`."""
    return _tail(predictive) + predictive.mean > 1 - level


def residual_scores(predictive: Normals, targets: Tensor) -> Tensor:
    return predictive.residual(targets).abs() / predictive.total.sqrt()


def threshold(scores: Tensor, level: float) -> float:
    """The score that a new observation stays within with probability `level`."""
    rank = ceil((len(scores) + 1) * level - 1e-9)
    if rank <= len(scores):
        return float(scores.kthvalue(max(rank, 1)).values)
    warnings.warn(
        f"A coverage of {level:g} needs {ceil(level / (1 - level) - 1e-9)} validation rows, and "
        f"there are {len(scores)}, so nothing can be ruled out. Give more, or ask for less.",
        CrediblyWarning,
        stacklevel=2,
    )
    return inf
