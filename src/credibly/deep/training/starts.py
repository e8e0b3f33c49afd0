"""Fresh weights for the members of an ensemble."""

import torch
from torch import Tensor

from credibly.deep.core.drawn import Layout
from credibly.deep.core.network import Network

_ENOUGH = 16  # weights to tell a scale from


def fresh(network: Network, layout: Layout) -> Tensor:
    """From each layer's own initialiser, at the given scale. The network is left as it was."""
    before = {name: values.clone() for name, values in network.state.items()}
    for layer in network.module.modules():
        for name in ("reset_parameters", "_reset_parameters"):
            if callable(reset := getattr(layer, name, None)):
                reset()
    weights = {}
    for name in layout.names:
        old, new = before[name], network.state[name]
        if old.numel() > 1 and old.min() == old.max():
            weights[name] = old  # a constant start, such as an adapter's zeros, is deliberate
        elif torch.equal(old, new):  # it has no initialiser
            weights[name] = old.flatten()[torch.randperm(old.numel())]
        elif old.numel() >= _ENOUGH and new.std() > 0:  # the module may set its own scale
            weights[name] = new * (old.std() / new.std())
        else:
            weights[name] = new
    flat = layout.flat(weights)
    network.assign(before)
    return flat
