"""Less noisy gradients for Gaussian weights, by giving each row of a batch its own noise.

The module runs with one draw of all its weights. Where a linear or convolutional function is then
called with one of them, the call is replaced; every other use keeps the draw, and stays unbiased.
"""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from credibly.deep.core.batches import tensors
from credibly.deep.core.intercept import Intercept
from credibly.deep.core.network import like
from credibly.deep.core.problem import Problem

ESTIMATORS = ("local", "flipout", "weights")

_CONVOLUTIONS = (functional.conv1d, functional.conv2d, functional.conv3d)
_TINY = 1e-16


class Moments(NamedTuple):
    mean: Tensor
    sd: Tensor


def used_once(problem: Problem) -> set[str]:
    """The weights with a single use. Noise that is drawn for each use would miss their sharing."""
    module, uses = problem.network.module, Counter[int]()

    def note(function: Any, *args: Any, **kwargs: Any) -> Any:
        if tensors(result := function(*args, **kwargs)):  # reading a shape is no use
            uses.update(map(id, tensors((args, kwargs))))
        return result

    with Intercept({}, note), torch.no_grad():
        problem.network(problem.sample.inputs)
    return {name for name, weight in module.named_parameters() if uses[id(weight)] == 1}


def _signs(values: Tensor, axis: int) -> Tensor:
    """±1 for each row and each entry of `axis`."""
    shape = [n if place in (0, axis % values.ndim) else 1 for place, n in enumerate(values.shape)]
    return (torch.rand(shape, device=values.device) < 0.5).to(values.dtype) * 2 - 1


def estimating(estimator: str, known: dict[int, Moments], rows: int) -> Intercept:
    """`known` has the moments behind each drawn tensor, by its `id`."""

    def local(function: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Kingma, Salimans and Welling (2015). It is exact only if a row meets a weight once."""
        if len(args) < 2 or kwargs or id(args[1]) not in known or args[0].shape[:-1] != (rows,):
            return function(*args, **kwargs)
        x, weight, bias = args[0], known[id(args[1])], args[2] if args[2:] else None
        shift, spread = known.get(id(bias), (bias, None))
        variance = function(x.square(), weight.sd.square(), None if spread is None else spread**2)
        mean = function(x, weight.mean, shift)
        return mean + (variance.float() + _TINY).sqrt().to(mean.dtype) * torch.randn_like(mean)

    def flipout(function: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Wen et al. (2018): each row flips the signs of one shared perturbation."""
        if len(args) < 3 or id(args[1]) not in known or len(args[0]) != rows or args[0].ndim < 2:
            return function(*args, **kwargs)
        x, drawn, bias, *rest = args
        mean = like(known[id(drawn)].mean, drawn)
        axis = -1 if function is functional.linear else 1
        change = function(x * _signs(x, axis), drawn - mean, None, *rest, **kwargs)
        return function(x, mean, bias, *rest, **kwargs) + change * _signs(change, axis)

    if estimator == "flipout":
        return Intercept(dict.fromkeys((functional.linear, *_CONVOLUTIONS), flipout))
    return Intercept({functional.linear: local} if estimator == "local" else {})
