"""A private copy of the user's module, which can be called with other weights."""

import copy
import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.parameter import is_lazy

from credibly.deep.core.batches import Inputs, mapped, tensors
from credibly.deep.core.intercept import hooked
from credibly.errors import InputError

Weights = dict[str, Tensor]

_ACTIVATIONS = {"cpu": 2**21}  # numbers in a batch's largest activation: a CPU likes them cached
_ACTIVATIONS_ELSEWHERE = 2**26
_FEWEST_ROWS, _MOST_ROWS = 8, 4096
_LARGEST_STATISTIC = 2**16
_PARALLEL, _COMPILED_WITHIN = "module.", "module._orig_mod."


def _is_expanded(buffer: Tensor) -> bool:
    """Whether entries share their memory, so that nothing could be assigned to them."""
    return not is_lazy(buffer) and buffer.layout == torch.strided and 0 in buffer.stride()


class _Wrapper(nn.Module):
    """Keeps the names that PyTorch's wrappers give, without their exchanges or their compiling."""

    def __init__(self, inner: nn.Module, name: str) -> None:
        super().__init__()
        self.add_module(name, inner)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return next(self.children())(*args, **kwargs)


def _peeled(module: Any) -> tuple[nn.Module, str]:
    """The module within its wrappers, and what they put before the names in a posterior."""
    if not isinstance(module, nn.Module):
        raise InputError(f"module must be a torch.nn.Module, not {type(module).__name__}.")
    module = getattr(module, "_orig_mod", module)  # torch.compile's wrapper hides layers from hooks
    prefix = ""
    if isinstance(module, nn.parallel.DistributedDataParallel):
        prefix = _COMPILED_WITHIN if hasattr(module.module, "_orig_mod") else _PARALLEL
        module = getattr(module.module, "_orig_mod", module.module)
    if isinstance(module, torch.jit.ScriptModule):
        raise InputError("A TorchScript module hides its layers. Give the nn.Module it came from.")
    return module, prefix


def _wrapped(module: nn.Module, prefix: str) -> nn.Module:
    for name in reversed(prefix.split(".")[:-1]):
        module = _Wrapper(module, name)
    return module


def _named_as(module: Any, stored: Mapping[str, Any]) -> nn.Module:
    """With the wrappers that it was fitted in: a network is seldom served with them."""
    bare, prefix = _peeled(module)
    if not all(name.startswith(_PARALLEL) for name in bare.state_dict()):  # else names cannot tell
        known = (_COMPILED_WITHIN, _PARALLEL, "")
        prefix = next(p for p in known if all(name.startswith(p) for name in stored))
    return _wrapped(bare, prefix)


def _copied(given: Any) -> nn.Module:
    module = _wrapped(*_peeled(given))
    # deepcopy refuses a computed tensor, such as the weight that weight_norm leaves on a layer.
    computed = {
        id(value): value.detach()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    expanded = {id(b): b.detach().clone() for b in module.buffers() if _is_expanded(b)}
    try:
        return copy.deepcopy(module, computed | expanded)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"credibly works on a copy of the module, and copy.deepcopy failed: {error}. Remove "
            "that attribute from the module."
        ) from error


def like(values: Tensor, own: Tensor) -> Tensor:
    """With the dtype of `own`, and its order in memory, on which a convolution's speed depends."""
    if own.ndim > 3 and own.stride(1) == 1 != values.stride(1):
        moved = values.movedim(1, -1)  # as vmap has no memory_format=torch.channels_last
        values = moved.flatten().view(moved.shape).movedim(-1, 1)
    return values if values.dtype == own.dtype else values.to(own.dtype)


def outputs_of(returned: Any, paired: bool) -> Tensor:
    """One tensor with at least two axes, from whatever a module returns."""
    if paired and isinstance(returned, tuple | list) and len(returned) == 2:
        return torch.cat(
            [outputs_of(part, False) for part in torch.broadcast_tensors(*returned)], -1
        )
    outputs = _tensor_of(returned)
    return outputs if outputs.ndim > 1 else outputs.reshape(-1, 1)


def _tensor_of(returned: Any) -> Tensor:
    if isinstance(returned, Mapping) and "logits" in returned:
        returned = returned["logits"]
    if isinstance(returned, Tensor):
        return returned
    if isinstance(returned, tuple | list) and returned and isinstance(returned[0], Tensor):
        return returned[0]
    raise InputError(
        f'The module returns {type(returned).__name__}. It must return a tensor, or have "logits" '
        "as a Hugging Face model with a head does."
    )


class Network:
    """The module in evaluation mode, with its outputs as one tensor of at least 2 axes and 32 bits.

    Attributes:
        paired: Whether a tuple that it returns is a mean and a log variance, to be joined.
        growth: Its largest activation over the size of its inputs, once that is measured.
    """

    def __init__(self, module: Any, paired: bool) -> None:
        self.module, self.paired = _copied(module), paired
        self.module.eval()
        weights = list(self.module.parameters())
        if any(is_lazy(weight) for weight in weights):
            raise InputError("The module has lazy layers. Call it once, so that they take shape.")
        first = next((w for w in weights if w.is_floating_point()), torch.empty(0))
        self.device, self.dtype = first.device, first.dtype
        self.precise = torch.promote_types(self.dtype, torch.float32)
        self.size = sum(weight.numel() for weight in weights)
        named = dict(self.module.named_parameters())
        # A wholly frozen module is one set up for inference, not a choice of weights.
        self.trainable = [name for name, w in named.items() if w.requires_grad] or [
            name for name, w in named.items() if w.is_floating_point()
        ]
        self.module.requires_grad_(False)
        self.growth: float | None = None

    @cached_property
    def state(self) -> Weights:
        """The weights and stored buffers, each once however it is tied."""
        stored = self.module.state_dict().keys()
        buffers = {name: b for name, b in self.module.named_buffers() if name in stored}
        return {**dict(self.module.named_parameters()), **buffers}

    @property
    def statistics(self) -> Weights:
        """The buffers that training may change. A large one is a table or a mask."""
        buffers = {name: b for name, b in self.module.named_buffers() if name in self.state}
        return {name: b for name, b in buffers.items() if b.numel() <= _LARGEST_STATISTIC}

    def frozen_norms(self) -> list[nn.Module]:
        """The normalisations whose weights the user froze, and whose statistics stay too."""
        return [
            layer
            for name, layer in self.module.named_modules()
            if hasattr(layer, "running_mean")
            and (own := dict(layer.named_parameters(name, recurse=False)))
            and own.keys().isdisjoint(self.trainable)
        ]

    def description(self) -> dict[str, Any]:
        """What a file holds of it."""
        return {
            "state": self.state,
            "layers": self.layers(),
            "growth": self.growth,
            "paired": self.paired,
        }

    def layers(self) -> dict[str, str]:
        """PyTorch's own layers alone, as other libraries rename theirs."""
        return {
            name: f"{type(m).__name__}({m.p})" if isinstance(m, nn.Dropout) else type(m).__name__
            for name, m in self.module.named_modules()
            if type(m).__module__.startswith("torch.nn.") and not [*m.children()]
        }

    @classmethod
    def restored(cls, module: Any, description: Mapping[str, Any], origin: str) -> Self:
        """The described network, if `module` has its architecture."""
        network = cls(_named_as(module, description["state"]), description["paired"])
        if differences := network._differences(description):
            raise InputError(
                f"{origin} holds a posterior of another architecture: "
                f"{'; '.join(differences[:3])}. Give a module built as the fitted one was."
            )
        network.assign(description["state"])
        network.growth = description["growth"]
        return network

    def _differences(self, description: Mapping[str, Any]) -> list[str]:
        ours, theirs = (
            {name: str(tuple(values.shape)) for name, values in state.items()}
            for state in (self.state, description["state"])
        )
        for name, layer in self.layers().items():
            ours[name], theirs[name] = layer, description["layers"].get(name, layer)
        return [
            f"{name!r} is {theirs.get(name, 'absent')} in the file and "
            f"{ours.get(name, 'absent')} in the module"
            for name in theirs | ours
            if theirs.get(name) != ours.get(name)
        ]

    def assign(self, weights: Mapping[str, Tensor]) -> None:
        with torch.no_grad():
            for name, values in weights.items():
                self.state[name].copy_(values)

    def placed(self, inputs: Inputs) -> Inputs:
        """Always a copy, as a module may change its inputs in place."""
        return mapped(
            lambda x: x.to(self.device, self.dtype if x.is_floating_point() else None, copy=True),
            inputs,
        )

    @cached_property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        inner = next(m for m in self.module.modules() if not isinstance(m, _Wrapper))
        return inspect.signature(inner.forward).parameters

    def _arguments(self, inputs: Inputs) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not isinstance(inputs, dict):
            return inputs if isinstance(inputs, tuple) else (inputs,), {}
        if any(p.kind is p.VAR_KEYWORD for p in self._parameters.values()):
            return (), inputs
        if wanted := {key: value for key, value in inputs.items() if key in self._parameters}:
            return (), wanted
        takes_the_dict = len(inputs) > 1 or {"batch", "data"} & self._parameters.keys()
        return (inputs,) if takes_the_dict else tuple(inputs.values()), {}

    def __call__(self, inputs: Inputs, weights: Weights | None = None) -> Tensor:
        args, kwargs = self._arguments(self.placed(inputs))
        if weights:
            returned = functional_call(self.module, self.cast(weights), args, kwargs)
        else:
            returned = self.module(*args, **kwargs)
        outputs = outputs_of(returned, self.paired).to(self.precise)
        # A module that ends in squeeze() loses the axis of a single row.
        is_lone = outputs.shape[1:] == (1,) and len(tensors(inputs)[0]) == 1
        return outputs.reshape(1, -1) if is_lone else outputs

    def cast(self, weights: Weights) -> Weights:
        return {name: like(values, self.state[name]) for name, values in weights.items()}

    def batch_size(self, inputs: Inputs) -> int:
        """How many rows like `inputs` make a batch that is quick and small."""
        found = tensors(inputs)
        width = max(sum(x.numel() for x in found) / len(found[0]), 1)
        if self.growth is None:
            sizes = [width]

            def note(layer: nn.Module, args: Any, output: Any) -> None:
                sizes.extend(x.numel() / len(found[0]) for x in tensors(output))

            with hooked(self.module.modules(), after=note), torch.no_grad():
                self(inputs)
            self.growth = max(sizes) / width
        room = _ACTIVATIONS.get(self.device.type, _ACTIVATIONS_ELSEWHERE)
        return min(max(int(room / (self.growth * width)), _FEWEST_ROWS), _MOST_ROWS)
