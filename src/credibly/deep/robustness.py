"""An attack that averages its gradients over the posterior, as an honest test of it must."""

from collections.abc import Iterator
from itertools import chain, islice, repeat
from typing import Any

import torch
from torch import Tensor

from credibly.common.options import check_integer, check_positive
from credibly.deep.core import pgd
from credibly.deep.core.batches import IGNORED, Batch, Inputs, Reader, mapped, tensors
from credibly.deep.core.predictive import Classes, Predictive
from credibly.deep.core.randomness import isolated
from credibly.deep.posterior import Posterior
from credibly.errors import InputError


def _harm(predictive: Predictive, targets: Tensor) -> Tensor:
    """For classes, the log odds against the label: a sure network's log loss has no gradient."""
    if not isinstance(predictive, Classes):
        return -predictive.log_prob(targets).sum()
    others = predictive.log_mean.scatter(-1, targets.clamp(min=0)[..., None], -torch.inf)
    return ((others.logsumexp(-1) - predictive.log_prob(targets)) * (targets != IGNORED)).sum()


def attack(
    posterior: Posterior,
    x: Any,
    y: Any,
    epsilon: float,
    *,
    steps: int = 20,
    samples: int = 8,
    bounds: tuple[float, float] | None = None,
    seed: int = 0,
) -> Any:
    """Inputs within `epsilon` of `x` in every entry that make the targets `y` unlikely.

    It is projected gradient descent. An attack on one draw of the weights would make a Bayesian
    network look more robust than it is, so each step averages over several.

    Args:
        posterior: What `deep.fit` or `deep.load` returned.
        x: A tensor of inputs, or a dict or tuple of them. Those of floating point are moved, but
            for masks, and come back in at least float32.
        y: The true targets.
        epsilon: The furthest that any entry moves.
        steps: The number of steps.
        samples: The draws behind each step. Later steps use later draws.
        bounds: The range that inputs must stay in, such as `(0, 1)` for pixels.
        seed: For the random start.
    """
    if not isinstance(posterior, Posterior):
        raise InputError(f"attack takes a posterior from deep.fit, not {type(posterior).__name__}.")
    check_positive("epsilon", epsilon, or_zero=True)
    for name, value, least in (("steps", steps, 1), ("samples", samples, 1), ("seed", seed, 0)):
        check_integer(name, value, least)
    pgd.check_bounds(bounds)
    fitted = posterior._fitted
    approximation = fitted.approximation.differentiable()
    network, likelihood = approximation.network, approximation.likelihood
    whole = Reader("x")((Reader("x", fitted.arity)(x).inputs, y))

    def attacked(batch: Batch) -> Inputs:
        targets = batch.targets.to(network.device, copy=True)
        draws = chain.from_iterable(one.draws() for one in repeat(approximation))

        def losses(inputs: Inputs) -> Iterator[Tensor]:
            for draw in islice(draws, min(samples, approximation.count)):
                predictive = draw(inputs)
                paired = likelihood.paired(targets, predictive.raw.shape[:-1], "y")
                yield _harm(predictive, paired)

        return pgd.ascend(losses, batch.inputs, epsilon, steps, bounds)

    with isolated(network.device, seed, "attack"):
        whole = Batch(whole.inputs, likelihood.checked(whole.targets, fitted.shape[-1], "y", 0))
        parts = [tensors(attacked(part)) for part in whole.split(network.batch_size(whole.inputs))]
    joined = (torch.cat(pieces) for pieces in zip(*parts, strict=True))
    return mapped(lambda _: next(joined), whole.inputs)
