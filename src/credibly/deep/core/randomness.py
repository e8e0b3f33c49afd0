"""Seeded randomness that leaves the user's own streams as they were."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import RLock
from zlib import crc32

import numpy as np
import torch
from torch import Tensor

from credibly.deep.core.batches import Inputs, tensors

Label = int | str

_TURN = RLock()  # threads share the global streams, and a draw swaps a network's weights
_GOLDEN, _MIXER, _LOW_BITS = 0x9E3779B1, 0x45D9F3B, 2**32 - 1


def mixed(*labels: Label) -> int:
    """A seed of its own for each seed and purpose."""
    words = [crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    return int(np.random.SeedSequence(words).generate_state(1)[0])


def generator(*labels: Label) -> torch.Generator:
    """On the CPU, so that its draws are the same for any device."""
    return torch.Generator().manual_seed(mixed(*labels))


@contextmanager
def seeded(device: torch.device, *labels: Label) -> Iterator[None]:
    """Seed the global streams, which dropout, initialisers and data loaders draw from."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed := mixed(*labels))
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


@contextmanager
def forked() -> Iterator[None]:
    """Draw from the CPU's global stream and put it back, never in the midst of another's fit."""
    with _TURN, torch.random.fork_rng([]):
        yield


@contextmanager
def isolated(device: torch.device, *labels: Label) -> Iterator[None]:
    """Seeded and without gradients, whatever the caller has set, and one thread at a time."""
    with (
        _TURN,
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast(device.type, enabled=False),
        seeded(device, *labels),
    ):
        yield


def fingerprints(inputs: Inputs, seed: int) -> Tensor:
    """A hash of each row, so that its random number is its own in any batch, or alone."""
    sums = []
    for values in tensors(inputs):
        words = values.float().view(torch.int32) if values.is_floating_point() else values.int()
        words = words.reshape(len(values), -1)
        odd = torch.arange(1, 2 * words.shape[1], 2, dtype=torch.int32, device=words.device)
        sums.append((words * odd).sum(1, dtype=torch.int32).cpu().long())
    return (torch.stack(sums).sum(0) + seed % 2**31) & _LOW_BITS


class RowKeys:
    """A key for each row of one pass. Equal rows differ, or their conformal scores would tie."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._seen: dict[int, int] = {}

    def __call__(self, inputs: Inputs) -> Tensor:
        keys, seen, repeats = fingerprints(inputs, self._seed), self._seen, []
        for key in keys.tolist():
            repeats.append(count := seen.get(key, 0))
            seen[key] = count + 1
        return (keys + _MIXER * torch.tensor(repeats)) & _LOW_BITS


def uniforms(keys: Tensor, shape: torch.Size) -> Tensor:
    """A number in (0, 1) for each observation, from its row's key and its place in the row."""
    mixed = (keys[:, None] + _GOLDEN * torch.arange(shape[1:].numel())) & _LOW_BITS
    for _ in range(3):
        mixed = ((mixed ^ (mixed >> 16)) * _MIXER) & _LOW_BITS
    return ((mixed.double() + 0.5) / 2**32).view(shape)
