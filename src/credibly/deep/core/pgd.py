"""Projected gradient ascent on the inputs, within a box around them (Madry et al. 2018)."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from credibly.deep.core.batches import Inputs, mapped
from credibly.errors import InputError

Bounds = tuple[float, float] | None

_TRAVEL = 2.5  # the steps' total length, in radii: enough to cross the box


def check_bounds(bounds: Any) -> None:
    is_pair = (
        isinstance(bounds, tuple | list) and [isinstance(x, Real) for x in bounds] == [True] * 2
    )
    if bounds is not None and not (is_pair and bounds[0] < bounds[1]):
        raise InputError(f"bounds must be the inputs' range, such as (0, 1), not {bounds!r}.")


def _moved(function: Callable[[Tensor], Any], inputs: Inputs) -> Inputs:
    """With `function` applied to each floating-point tensor that is not a mask."""
    if isinstance(inputs, dict):
        return {k: v if str(k).endswith("mask") else _moved(function, v) for k, v in inputs.items()}
    return mapped(lambda x: function(x) if x.is_floating_point() else x, inputs)


def continuous(inputs: Inputs) -> list[Tensor]:
    """The tensors that an attack moves, wide enough that rounding loses no step."""
    found: list[Tensor] = []
    _moved(found.append, inputs)
    if found:
        return [x.to(torch.promote_types(x.dtype, torch.float32)) for x in found]
    raise InputError("An attack moves floating-point inputs, and these have none, as with tokens.")


def ascend(
    losses: Callable[[Inputs], Iterable[Tensor]],
    inputs: Inputs,
    epsilon: float,
    steps: int,
    bounds: Bounds,
) -> Inputs:
    """Each step follows the sign of the summed gradients of `losses`, which come one at a time."""
    boxes = [(x - epsilon, x + epsilon) for x in continuous(inputs)]
    if bounds:
        if any(x.min() < bounds[0] or x.max() > bounds[1] for x in continuous(inputs)):
            raise InputError(f"Some inputs lie outside bounds={bounds}. Give their true range.")
        boxes = [(low.clamp(*bounds), high.clamp(*bounds)) for low, high in boxes]
    points = [torch.lerp(low, high, torch.rand_like(low)).requires_grad_() for low, high in boxes]

    def at(values: list[Tensor]) -> Inputs:
        remaining = iter(values)
        return _moved(lambda _: next(remaining), inputs)

    for _ in range(steps):
        with torch.enable_grad():
            for loss in losses(at(points)):
                loss.backward(inputs=points)
        with torch.no_grad():
            for point, (low, high) in zip(points, boxes, strict=True):
                if point.grad is not None:
                    point.add_(point.grad.sign(), alpha=_TRAVEL * epsilon / steps).clamp_(low, high)
                point.grad = None
    return at([point.detach() for point in points])
