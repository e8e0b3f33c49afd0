"""One batch, in any of the forms that data loaders give."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from credibly.errors import InputError, listed

Inputs = Any
"""A tensor, a tuple of the module's positional arguments, or a dict of its keyword arguments."""

_TARGET_KEYS = ("labels", "label", "targets", "target", "y")
_CHANCE_MATCHES = 4
IGNORED = -100
"""The label that PyTorch and Hugging Face leave out of a loss."""


class Batch(NamedTuple):
    inputs: Inputs
    targets: Any
    """A tensor, or `None` where the data have inputs alone."""

    @property
    def rows(self) -> int:
        return len(tensors(self.inputs)[0])

    def take(self, rows: Tensor | slice) -> "Batch":
        def taken(tensor: Tensor) -> Tensor:
            if isinstance(rows, slice):
                return tensor[rows]
            return tensor.index_select(0, rows.to(tensor.device))

        return Batch(*mapped(taken, tuple(self)))

    def split(self, most: int) -> list["Batch"]:
        return [self.take(slice(start, start + most)) for start in range(0, self.rows, most)]


def mapped(function: Callable[[Tensor], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each tensor or array in it."""
    if isinstance(tree, Tensor):
        return function(tree) if tree.ndim else tree
    if isinstance(tree, np.ndarray) and tree.dtype.kind in "biuf":
        return mapped(function, torch.from_numpy(np.require(tree, requirements=["C", "W"])))
    if isinstance(tree, Mapping):
        return {key: mapped(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        return tuple(mapped(function, value) for value in tree)
    return tree


def tensors(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    mapped(found.append, tree)
    return found


def row_weights(inputs: Inputs, like: Tensor) -> Tensor:
    """1 for each observation, or 0 where an attention mask says that it is padding."""
    mask = inputs.get("attention_mask") if isinstance(inputs, dict) else None
    if not isinstance(mask, Tensor) or mask.shape != like.shape[: mask.ndim]:
        return torch.ones_like(like)
    return mask.to(like).view(*mask.shape, *[1] * (like.ndim - mask.ndim)).expand_as(like)


class Reader(NamedTuple):
    """Splits what a loader gives into inputs and targets, which come last or under their key.

    Attributes:
        name: The argument that the data came as, for messages.
        arity: Where targets are optional and left out, how many inputs the module takes.
    """

    name: str
    arity: int | None = None

    def _parts(self, item: Any) -> tuple[Inputs, Any]:
        if isinstance(item, dict):
            key = next((key for key in _TARGET_KEYS if key in item), None)
            # Raw text and row names travel in batches too, and no module takes them.
            return {k: v for k, v in item.items() if k != key and tensors(v)}, item.get(key)
        if not isinstance(item, tuple):
            return item, None
        if len(item) == 2 and isinstance(item[0], tuple | dict) and isinstance(item[1], Tensor):
            return item
        count = len(item) if len(item) in (0, 1, self.arity) else len(item) - 1
        return item[0] if count == 1 else item[:count], item[count] if item[count:] else None

    def __call__(self, item: Any) -> Batch:
        inputs, targets = self._parts(mapped(Tensor.detach, item))
        if not (found := tensors(inputs)):
            raise InputError(
                f"{self.name} gives no tensor of inputs. Give a DataLoader, a Dataset or an (x, y) "
                "pair of tensors; tokenise text first, and convert a DataFrame with .to_numpy()."
            )
        if self.arity is not None:
            targets = None
        elif not isinstance(targets, Tensor) or not targets.ndim:
            raise InputError(
                f"{self.name} has no tensor of targets. Give (x, y) pairs of numbers, or dicts "
                'with the targets under "labels".'
            )
        lengths = [len(tensor) for tensor in (*found, *tensors(targets))]
        if len(set(lengths)) > 1:
            raise InputError(
                f"The tensors of {self.name} have {listed(lengths)} rows. Each needs the same "
                "first axis, with one entry for each row."
            )
        if targets is not None and isinstance(inputs, dict):
            _check_shifted(inputs.get("input_ids"), targets, self.name)
        return Batch(inputs, targets)


def _check_shifted(tokens: Any, labels: Tensor, name: str) -> None:
    """A Hugging Face language model shifts labels in its own loss, which is not used here."""
    if isinstance(tokens, Tensor) and tokens.shape == labels.shape:
        kept = labels != IGNORED
        if kept.sum() > _CHANCE_MATCHES and torch.equal(tokens[kept], labels[kept].to(tokens)):
            raise InputError(
                f"The labels of {name} repeat its input_ids, and each output is scored against the "
                "label in its own place. For a language model, shift the labels one place left and "
                f"end each row with {IGNORED}."
            )
