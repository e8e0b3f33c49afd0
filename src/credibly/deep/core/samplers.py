"""Which rows of its data set a loader visits."""

from typing import Any

import torch
from torch import Tensor
from torch.utils import data as loading

from credibly.deep.core.randomness import forked


def divided_size(loader: "loading.DataLoader[Any]", ranks: int) -> int | None:
    """The batch size of a loader whose DistributedSampler divides its data set among `ranks`."""
    batches: Any = loader.batch_sampler
    sampler: Any = batches.sampler if type(batches) is loading.BatchSampler else None
    is_divided = type(sampler) is loading.DistributedSampler and sampler.num_replicas == ranks
    return batches.batch_size if is_divided else None


def rows_once(loader: "loading.DataLoader[Any]") -> Tensor | None:
    """The rows of a loader that visits each of them once in a pass."""
    sampler: Any = loader.sampler
    if loader.batch_size is None:
        return None
    if type(sampler) is loading.SubsetRandomSampler:
        return torch.as_tensor(sampler.indices)
    is_whole = type(sampler) is loading.SequentialSampler or (
        type(sampler) is loading.RandomSampler
        and not sampler.replacement
        and len(sampler) == len(sampler.data_source)
    )
    return torch.arange(len(sampler)) if is_whole else None


def rows_reached(loader: "loading.DataLoader[Any]") -> tuple[Tensor | None, int | None]:
    """In order, the distinct rows that any other sampler chooses from; and its batch size."""
    sampler = loader.sampler
    if isinstance(loader.dataset, loading.IterableDataset) or loader.batch_sampler is None:
        return None, loader.batch_size
    if isinstance(sampler, loading.WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0], loader.batch_size
    if isinstance(sampler, loading.RandomSampler):
        return torch.arange(len(sampler.data_source)), loader.batch_size
    with forked():
        groups = [torch.as_tensor(group) for group in loader.batch_sampler]
    return torch.cat([torch.arange(0), *groups]).unique(), max(map(len, groups), default=1)
