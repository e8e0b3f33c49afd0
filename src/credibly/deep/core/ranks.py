"""The processes that share one fit. Alone, nothing here communicates."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from credibly.errors import InputError

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Ranks:
    """PyTorch's default process group. Every rank must make the same calls, in the same order."""

    rank: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def are_many(self) -> bool:
        return self.count > 1

    @property
    def own(self) -> tuple[str, ...]:
        """The label of a random stream that no other rank shares."""
        return (f"rank {self.rank}",) * self.are_many

    def gathered(self, value: _Value) -> list[_Value]:
        """Each rank's value. Any tensors in it must be on the CPU."""
        found = [value] * self.count
        if self.are_many:
            distributed.all_gather_object(found, value)
        return found

    def totals(self, *numbers: Any) -> list[Any]:
        return [sum(column) for column in zip(*self.gathered(numbers), strict=True)]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace tensors of one dtype by their sums over the ranks, in one exchange."""
        if self.are_many and tensors:
            flat = torch.cat([values.detach().flatten() for values in tensors])
            distributed.all_reduce(flat)
            for values, sums in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                values.detach().copy_(sums.view(values.shape))

    def copy_first(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by the first rank's."""
        for values in tensors if self.are_many else ():
            distributed.broadcast(first := values.detach().contiguous(), 0)
            values.detach().copy_(first)

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """An error on any rank is raised on all, so that none waits. Exchange nothing within it."""
        try:
            yield
        except Exception as error:
            kind = next((k for k in (InputError, OSError) if isinstance(error, k)), RuntimeError)
            self.gathered((kind, str(error) if kind is InputError else repr(error)))
            raise
        failures: list[Any] = self.gathered(None)
        for rank, failure in enumerate(failures):
            if failure:
                raise failure[0](f"On rank {rank}: {failure[1]}")

    def from_first(self, work: Callable[[], _Value]) -> _Value:
        """The result of `work`, which the first rank alone does."""
        with self.failing_together():
            found: list[Any] = [work() if self.is_first else None]
        if self.are_many:
            distributed.broadcast_object_list(found, 0)
        return found[0]


ALONE = Ranks()


def has_others() -> bool:
    """Whether this process is one of several, in a group or under torchrun."""
    if not distributed.is_available():
        return False
    if distributed.is_initialized():
        return distributed.get_world_size() > 1
    return distributed.is_torchelastic_launched() and os.environ["WORLD_SIZE"] != "1"


@contextmanager
def joined(device: torch.device) -> Iterator[Ranks]:
    """The group that exists, or the one that torchrun has prepared for, which then stays."""
    if not distributed.is_initialized():
        distributed.init_process_group(distributed.get_default_backend_for_device(device))
        atexit.register(_leave)
    # NCCL sends objects through the current GPU, which must be this rank's own.
    with torch.cuda.device(device if device.type == "cuda" else -1):
        yield Ranks(distributed.get_rank(), distributed.get_world_size())


def _leave() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
